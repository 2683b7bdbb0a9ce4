"""Every certificate must check, and none may once its property is violated, however it is doctored to fit."""

import traceback
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from fuzzing import oracles
from fuzzing.dice import Dice
from fuzzing.execution import RUNTIMES, emulated
from fuzzing.finding import Fault, Finding
from fuzzing.formulas import Atom, margin, with_atoms
from fuzzing.problems import Problem, random_problem
from fuzzing.queries import Files, Query, put, random_options
from nnverify.certificate.file import Certificate, decode, encode
from nnverify.certificate.statement import digests, state
from nnverify.ir.errors import InputError
from nnverify.ir.rounding import FLOAT32, REAL
from nnverify.ir.steps import Steps

ENGINES = ("auto", "input-bab", "relu-bab", "planet", "reluplex", "lp")
_FAMILIES = ("piecewise",) * 4 + ("needle", "float32", "wide")
_LIMIT, _DOCTORINGS = 0.03, 2


def examine(dice: Dice, folder: Path, limit: float = 0.0) -> Finding:
    problem = random_problem(dice, dice.pick(_FAMILIES), is_likely_safe=True)
    options = random_options(dice, dice.pick(ENGINES), problem) | {"certificate": True}
    options = {name: value for name, value in options.items() if name not in ("tighten", "bound")}
    query = Query(options, limit=max(limit, _LIMIT))
    files = Files.of(problem, folder)
    if not _can_be_certified(files):
        return Finding()
    finding, results = put(problem, [query], files)
    if finding.fault or results[0].verdict != "unsat":
        return finding
    for label, subject, content, is_true in _claims(dice, problem, files, results[0].certificate):
        (folder / "certificate").write_bytes(content)
        kind, detail = objection(subject, folder / "certificate", is_true)
        finding.counts[f"checked: {label}"] += 1
        if kind:
            recipe = query._asdict() if is_true else {"forged": True}
            kept = subject.contents | ({} if is_true else {"certificate": content})
            finding.fault = Fault(kind, f"{query.options}: {detail}", kept, recipe)
            break
    return finding


def objection(files: Files, certificate: Path, is_true: bool) -> tuple[str, str]:
    """The kind of fault and its detail, if the check does not end as it should."""
    try:
        result = files.check(certificate)
    except InputError as error:
        return ("proof refused", str(error)) if is_true else ("", "")
    except Exception as error:
        return f"crash: {type(error).__name__}", traceback.format_exc(-4)
    if (result.verdict == "unsat") == is_true:
        return "", ""
    return ("proof refused", result.reason) if is_true else ("forgery accepted", "the property is violated")


def _can_be_certified(files: Files) -> bool:
    """Not if intervals cannot rule out overflow."""
    try:
        return bool(state(files.loaded[0], FLOAT32))
    except InputError:
        return False


def _claims(dice: Dice, problem: Problem, files: Files, genuine: bytes) -> Iterator[tuple[str, Files, bytes, bool]]:
    """Certificates, each with its files and whether it is true of them."""
    yield "genuine", files, genuine, True
    arithmetic, _, steps = decode("", genuine)
    if violated := _barely_violated(dice, problem, arithmetic):
        files = Files.of(violated, Path(files.paths[0]).parent)
        loaded, _ = files.loaded
        hashes = digests(loaded, state(loaded, REAL if arithmetic == "real" else FLOAT32))
        yield "hashed anew for a violated property", files, encode(Certificate(arithmetic, hashes, steps)), False
        for _ in range(_DOCTORINGS):
            yield "doctored too", files, encode(Certificate(arithmetic, hashes, _doctored(dice, steps))), False


def _barely_violated(dice: Dice, problem: Problem, arithmetic: str) -> Problem | None:
    """The limits on outputs are raised just until the problem's point is a counterexample."""
    point, inputs = problem.point, len(problem.point)
    graph, is_real = problem.graph, arithmetic == "real"
    outputs = graph.values(point[None]) if is_real else emulated(graph, point[None], dice.pick(RUNTIMES))
    ports = np.append(point, outputs)

    def excess(atom: Atom) -> float:
        value = ports @ atom.form - atom.limit
        return value if atom.form[inputs:].any() else np.inf if value > 0 else -np.inf

    def raised(roundoffs: int, atom: Atom) -> Atom:
        room = least + roundoffs * 2.0**-52 * np.abs(ports) @ np.abs(atom.form)
        return atom._replace(limit=atom.limit + room) if atom.form[inputs:].any() else atom

    least = margin(problem.formula, excess)
    for roundoffs in (0, 1, 16, 4096) if np.isfinite([least, *ports]).all() else ():
        other = problem._replace(formula=with_atoms(problem.formula, partial(raised, roundoffs)))
        if oracles.is_violated_exactly(other, point) if is_real else oracles.is_violated_by(other, point, outputs):
            return other
    return None


def _doctored(dice: Dice, steps: Steps) -> Steps:
    """One entry of a table is changed, or all of them."""
    name = dice.pick(("values",) * 4 + ("points", "labels", "indices") * 2 + Steps._fields)
    table = getattr(steps, name).copy()
    part = slice(None) if dice.one_in(3) or not len(table) else dice.below(len(table))
    factors = (-1, 0, 2, 1e300, 1e-300, 1 + 2.0**-20, 0.5) if table.dtype.kind == "f" else (1, 0, 2)
    table[part] = np.nan_to_num(table[part] * dice.pick(factors) + dice.pick((0, 0, 1, -1)))
    return steps._replace(**{name: table})
