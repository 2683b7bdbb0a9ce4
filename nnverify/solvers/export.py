"""A whole query as one mixed-integer program, which is feasible if it has a counterexample."""

import numpy as np

from nnverify.bounds.reduced import Reduced
from nnverify.ir.interval import Interval
from nnverify.ir.matrix import Sparse
from nnverify.ir.query import ALL, ANY, CLAUSE, Clause, Query
from nnverify.native.arrays import Indices, Vector
from nnverify.solvers.encoding import Encoding
from nnverify.solvers.program import Program

_ORDINARY_EXPONENT = 8


def whole_program(query: Query, reduced: Reduced) -> tuple[Program, list[str]]:
    """Of a query with one case, with its variables' names. A binary says that a node of the formula must hold."""
    encoding, conditions = Encoding(reduced, "big-m"), query.conditions
    names = [f"X_{i}" for i in query.free] + [f"{kind}_{n}" for kind in "hga" for n in range(reduced.unstable)]
    fixed = np.setdiff1d(np.arange(query.model.nodes[0].size), query.free)
    encoding.add_variables(query.cases[0].box.lower[fixed], query.cases[0].box.upper[fixed])
    names += [f"X_{i}" for i in fixed]
    nodes = len(conditions.kinds)
    if nodes == 1:
        encoding.require(Clause(conditions.forms, conditions.limits))
        return encoding.build(), names

    holds = encoding.add_variables(1.0 * (np.arange(nodes) == 0), np.ones(nodes), is_binary=True)
    for node, kind in enumerate(conditions.kinds):
        own, children = 1.0 * (np.arange(nodes) == node), 1.0 * (conditions.parents == node)
        if kind == CLAUSE:
            atoms = slice(*conditions.atom_starts[node : node + 2])
            clause = Clause(conditions.forms[atoms], conditions.limits[atoms])
            rows = reduced.unstable + clause.forms
            big = np.maximum(reduced.ranges.upper[rows] - encoding.limits(clause), 0.0)
            encoding.add_rows(
                -np.inf, encoding.room(clause) + big, (encoding.x, encoding.weights(rows)), (holds, np.outer(big, own))
            )
        else:
            needed = {ANY: 1, ALL: children.sum()}[kind]
            encoding.add_rows(0.0, np.inf, (holds, (children - needed * own)[None]))
    return encoding.build(), names + [f"s_{node}" for node in range(nodes)]


def well_scaled(program: Program, names: list[str]) -> tuple[Program, list[str]]:
    """Solvers have absolute tolerances, and drop tiny entries. So far-out variables and rows are scaled, exactly.

    A variable v that is replaced by v/2ᵏ is named v_pK, or v_mK for a negative k.
    """
    entries, extent = program.entries, program.bounds.magnitude
    columns, rows = _far_out_exponents(extent), _far_out_exponents(program.largest_terms(extent))
    values = np.ldexp(entries.values, columns[entries.columns] - rows[entries.rows])
    matrix = Sparse(entries.shape, entries.rows, entries.columns, values)
    ends, bounds = Interval(*np.ldexp(program.rows, -rows)), Interval(*np.ldexp(program.bounds, -columns))
    renamed = [f"{name}_{'mp'[k > 0]}{abs(k)}" if k else name for name, k in zip(names, columns.tolist(), strict=True)]
    return Program(matrix, ends, bounds, program.is_binary), renamed


def _far_out_exponents(sizes: Vector) -> Indices:
    exponents = np.frexp(sizes)[1].astype(np.int64)
    return np.where(np.abs(exponents) > _ORDINARY_EXPONENT, exponents, 0)
