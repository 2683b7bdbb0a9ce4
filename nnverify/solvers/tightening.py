"""Pre-activation bounds on a box, layer by layer, by the cheapest method first."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from nnverify.bounds.linear import linear_ranges
from nnverify.bounds.reduced import Reduced, reduce
from nnverify.ir.interval import Interval
from nnverify.ir.network import Network, Relu
from nnverify.ir.options import Options
from nnverify.ir.rounding import below
from nnverify.native.arrays import Floats, Indices
from nnverify.solvers.encoding import Encoding
from nnverify.solvers.ortools import WarmLP, solve_mip

MIP_MARGIN = 1e-5
"""The share of a variable's range by which a MIP solver's answer is doubted: ten times its tolerances."""

_MIP_SECONDS = 1.0  # for one bound


def solver_ranges(
    network: Network, ranges: list[Interval], method: str, options: Options, is_enough: Callable[[Interval], bool]
) -> list[Interval]:
    """Tighten a fused network's linear bounds by `lp`, or by that and then `milp`, until the forms' are enough."""
    layers = [node.source for node in network.nodes if isinstance(node, Relu)]
    for stage in ("lp", "milp")[: 1 + (method == "milp")]:
        for layer in layers:
            if is_enough(ranges[-1]):
                return ranges
            ranges = tighten_layer(network, ranges, layer, stage, options)
    return ranges


def tighten_layer(
    network: Network, ranges: list[Interval], layer: int, method: str, options: Options
) -> list[Interval]:
    """The rows of one affine node, and then all later ones by linear bounds."""
    reduced = reduce(network, ranges)
    rows = np.flatnonzero(reduced.layer == layer)
    if not len(rows) or rows[0] == 0 or not reduced.is_finite:
        return ranges  # with no unstable neuron before them, linear bounds are exact
    shares = np.array_split(rows, min(options.threads, len(rows)))
    work = partial(_mip_ranges, solver=options.mip_solver) if method == "milp" else _lp_ranges
    with ThreadPoolExecutor(len(shares)) as pool:  # the solvers release the GIL
        found = np.hstack(list(pool.map(partial(work, reduced, int(rows[0])), shares)))
    ends = np.array(ranges[layer])
    ends[:, [reduced.neurons[row].row for row in rows] if rows[0] < reduced.unstable else slice(None)] = found
    return linear_ranges(network, ranges[0], known=dict(enumerate(ranges)) | {layer: ranges[layer] & Interval(*ends)})


def _each_end(reduced: Reduced, rows: Indices, minimum: Callable[[int, float], float]) -> Floats:
    """`minimum` bounds sign·row from below. A neuron whose sign is known gets no further bound."""
    ends = np.array(reduced.ranges.part(rows))
    with np.errstate(all="ignore"):
        for side, sign in enumerate((1.0, -1.0)):  # all of one side first, since their optima lie near each other
            for position, row in enumerate(rows.tolist()):
                if row >= reduced.unstable or ends[0, position] < 0:
                    ends[side, position] = sign * np.fmax(minimum(row, sign), sign * ends[side, position])
    return ends


def _lp_ranges(reduced: Reduced, neurons: int, rows: Indices) -> Floats:
    encoding = Encoding(reduced, "triangle", neurons)
    lp = WarmLP(encoding.build())

    def minimum(row: int, sign: float) -> float:
        bound, _ = lp.lower_bound(np.pad(sign * encoding.weights(np.array([row]))[0], (0, neurons)))
        return below(bound + below(sign * reduced.bias[row] - reduced.slack[row]))

    return _each_end(reduced, rows, minimum)


def _mip_ranges(reduced: Reduced, neurons: int, rows: Indices, solver: str) -> Floats:
    def minimum(row: int, sign: float) -> float:
        encoding, (lower, upper) = (
            Encoding(reduced, "big-m", neurons),
            np.sort(sign * np.array(reduced.ranges.part(row))),
        )
        doubt = MIP_MARGIN * (upper - lower)
        value = encoding.add_variables(np.array([lower]), np.array([upper + doubt]))
        room = reduced.slack[row] - sign * reduced.bias[row]
        encoding.add_rows(-np.inf, room, (encoding.x, sign * encoding.weights(np.array([row]))), (value, -np.ones(1)))
        program = encoding.build()
        bounds = Interval(program.bounds.lower, program.bounds.upper.copy())
        if row < reduced.unstable:  # look only where the sign is in doubt, so that the search ends once it is known
            bounds.upper[value] = doubt
        answer = solve_mip(program, value.start, bounds, solver, _MIP_SECONDS)
        return 0.0 if answer.is_infeasible and row < reduced.unstable else answer.bound - doubt

    return _each_end(reduced, rows, minimum)
