"""Row operations for kernels, as plain loops: array expressions could allocate or raise."""

from nnverify.native.arrays import Table, Vector
from nnverify.native.marks import compiled


@compiled
def copy(source: Vector, target: Vector, count: int) -> None:
    for position in range(count):
        target[position] = source[position]


@compiled
def add_multiple(total: Vector, factor: float, row: Vector) -> None:
    for position in range(len(total)):
        total[position] += factor * row[position]


@compiled
def exchange(table: Table, rows: int, row: int, column: int) -> None:
    """A simplex pivot on the first rows: solve a row for a column's variable, and substitute that in the others."""
    solved, scale = table[row], -1.0 / table[row, column]
    solved[column] = -1.0
    for position in range(len(solved)):
        solved[position] *= scale
    for other in range(rows):
        factor = table[other, column]
        if other != row and factor != 0:
            table[other, column] = 0.0
            add_multiple(table[other], factor, solved)
