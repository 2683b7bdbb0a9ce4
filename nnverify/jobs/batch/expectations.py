"""Known verdicts, matched to the instances of a list."""

import posixpath
from collections import defaultdict

from nnverify.ir.errors import InputError
from nnverify.ir.result import Verdict
from nnverify.jobs.batch.instances import Instance
from nnverify.jobs.batch.table import Row, read_table

_LAYOUTS: dict[int, tuple[str, ...]] = {
    3: ("model", "property", "verdict"),
    4: ("model", "property", "timeout", "verdict"),
    6: ("category", "model", "property", "", "verdict", ""),  # VNN-COMP's results.csv
}
_VERDICTS = {"sat": Verdict.SAT, "violated": Verdict.SAT, "unsat": Verdict.UNSAT, "holds": Verdict.UNSAT}
# How the words for an undecided instance begin, those of VNN-COMP's harness among them.
_UNDECIDED = ("unknown", "open", "time", "error", "run_instance", "prepare_instance", "no_result", "-", "?")

_Parts = list[str]
"""Of a path, the last first."""


def read_expectations(path: str, instances: list[Instance], category: str) -> dict[int, Verdict]:
    """By the instance's position. Two paths match if one ends with the other."""
    rows = list(read_table(path, _LAYOUTS))
    known: dict[tuple[str, str], list[tuple[_Parts, _Parts, Verdict, int]]] = defaultdict(list)
    for row in [row for row in rows if row.cells.get("category") == category] or rows:
        if verdict := _verdict(path, row):
            model, prop = (_parts(row.cells.get(column, "")) for column in ("model", "property"))
            known[model[0], prop[0]].append((model, prop, verdict, row.line))
    expected = {}
    for number, instance in enumerate(instances):
        model, prop = _parts(instance.model), _parts(instance.property)
        near = known.get((model[0], prop[0]), [])
        exact = {verdict: line for m, p, verdict, line in near if (m, p) == (model, prop)}
        lines = exact or {verdict: line for m, p, verdict, line in near if _agree(m, model) and _agree(p, prop)}
        if len(lines) > 1:
            place = "lines {} and {}".format(*sorted(lines.values()))
            raise InputError(path, f"both sat and unsat are given for {instance.model}, {instance.property}", place)
        if lines:
            (expected[number],) = lines
    if not expected:
        raise InputError(path, "has no verdict for any instance of the list; a row reads model.onnx,p.vnnlib,unsat")
    return expected


def _verdict(path: str, row: Row) -> Verdict | None:
    word = row.cells.get("verdict", "").lower()
    if word and word not in _VERDICTS and not word.startswith(_UNDECIDED):
        raise InputError(path, f"the verdict is {word[:40]!r}; expected sat, unsat or unknown", f"line {row.line}")
    return _VERDICTS.get(word)


def _parts(path: str) -> _Parts:
    """The apostrophe is the one that keeps a cell of results.csv from being a formula."""
    plain = path.removeprefix("'").replace("\\", "/").removesuffix(".gz")
    return posixpath.normpath(plain).split("/")[::-1]


def _agree(first: _Parts, second: _Parts) -> bool:
    return all(a == b for a, b in zip(first, second, strict=False))
