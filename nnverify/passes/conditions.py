"""Compiles the cases' formulas into `Conditions` over their distinct linear forms."""

from collections.abc import Sequence

import numpy as np

from nnverify.ir.formula import And, Atom, Form, Formula, Or, double_above
from nnverify.ir.query import ALL, ANY, CLAUSE, Conditions

_TRUE, _FALSE = Atom((), 1.0, False), Atom((), -1.0, False)


def compile_conditions(formulas: Sequence[Formula]) -> tuple[Conditions, list[Form]]:
    """An atom beside a disjunction is copied into each of its clauses, where bounds can combine the two."""
    case_starts, atom_starts = [0], [0]
    kinds: list[int] = []
    parents: list[int] = []
    atoms: list[Atom] = []

    def add_node(kind: int, parent: int, own: list[Atom]) -> int:
        kinds.append(kind)
        parents.append(parent)
        atoms.extend(own)
        atom_starts.append(len(atoms))
        return len(kinds) - 1 - case_starts[-1]

    def add(formula: Formula, parent: int, inherited: list[Atom]) -> None:
        if isinstance(formula, Or):
            node = add_node(ANY, parent, [])
            for part in formula.parts or [_FALSE]:
                add(part, node, inherited)
            return
        parts = formula.parts if isinstance(formula, And) else (formula,)
        required = inherited + [part for part in parts if isinstance(part, Atom)]
        choices = [part for part in parts if not isinstance(part, Atom)]
        if not choices:
            add_node(CLAUSE, parent, required or [_TRUE])
        elif len(choices) > 1:
            parent = add_node(ALL, parent, [])
        for choice in choices:
            add(choice, parent, required)

    for formula in formulas:
        add(formula, -1, [])
        case_starts.append(len(kinds))
    numbers: dict[Form, int] = {}
    forms = [numbers.setdefault(atom.form, len(numbers)) for atom in atoms]
    conditions = Conditions(
        case_starts=np.array(case_starts),
        kinds=np.array(kinds),
        parents=np.array(parents),
        atom_starts=np.array(atom_starts),
        forms=np.array(forms),
        limits=np.array([double_above(atom.limit) for atom in atoms]),
        strict=np.array([atom.strict for atom in atoms]),
    )
    return conditions, list(numbers)
