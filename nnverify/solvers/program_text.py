"""A program in the LP and free MPS formats, with every digit. OR-Tools' own writers keep only six."""

from collections.abc import Iterator

import numpy as np

from nnverify.solvers.program import Program

_RELATIONS = {"L": "<=", "G": ">=", "E": "="}
_TERMS_PER_LINE = 4  # some readers limit a line to 255 characters


def lp_lines(program: Program, names: list[str]) -> Iterator[str]:
    entries = program.entries
    terms = [f"{value:+} {names[j]}" for j, value in zip(entries.columns, entries.values.tolist(), strict=True)]
    yield from ("Minimize", f" obj: 0 {names[0]}", "Subject To")
    for row, (sense, side) in enumerate(_senses(program)):
        own = terms[slice(*entries.starts[row : row + 2])] or [f"0 {names[0]}"]
        yield f" r{row}:"
        yield from ("  " + " ".join(own[k : k + _TERMS_PER_LINE]) for k in range(0, len(own), _TERMS_PER_LINE))
        yield f"  {_RELATIONS[sense]} {side}"
    yield "Bounds"
    for name, lower, upper in zip(names, *np.array(program.bounds).tolist(), strict=True):
        yield f" {lower} <= {name} <= {upper}"
    yield from ("General", *(f" {names[j]}" for j in np.flatnonzero(program.is_binary)), "End")


def mps_lines(program: Program, names: list[str]) -> Iterator[str]:
    entries, senses = program.entries.T, _senses(program)
    yield from ("NAME nnverify", "ROWS", " N obj", *(f" {sense} r{row}" for row, (sense, _) in enumerate(senses)))
    yield "COLUMNS"
    for column, name in enumerate(names):
        own, is_binary = slice(*entries.starts[column : column + 2]), bool(program.is_binary[column])
        yield from [" M 'MARKER' 'INTORG'"] * is_binary
        yield f" {name} obj 0"
        yield from (
            f" {name} r{r} {v}" for r, v in zip(entries.columns[own], entries.values[own].tolist(), strict=True)
        )
        yield from [" M 'MARKER' 'INTEND'"] * is_binary
    yield from ("RHS", *(f" RHS r{row} {side}" for row, (_, side) in enumerate(senses)), "BOUNDS")
    for name, lower, upper in zip(names, *np.array(program.bounds).tolist(), strict=True):
        yield from (f" LO BND {name} {lower}", f" UP BND {name} {upper}")
    yield "ENDATA"


def _senses(program: Program) -> list[tuple[str, float]]:
    """A row with two ends must be an equation, up to rounding."""
    return [
        ("L", upper) if lower == -np.inf else ("G", lower) if upper == np.inf else ("E", lower / 2 + upper / 2)
        for lower, upper in np.transpose(program.rows).tolist()
    ]
