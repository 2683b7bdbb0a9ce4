"""What the compiled bounds know about one neuron of each kind."""

from nnverify.bounds.backward import WORK, Backward
from nnverify.bounds.curves import intercepts
from nnverify.bounds.relaxation import outwards, product_intercepts, relax_curve, relax_relu
from nnverify.bounds.system import CURVE_WORK, FACTOR, PRODUCT, RELU, System
from nnverify.ir.functions import derivative, is_staircase, value_range
from nnverify.ir.interval import product_range
from nnverify.native.arrays import Vector
from nnverify.native.marks import apart, compiled

_NARROW = 2.0**-20  # of a range, against its distance from 0


@compiled
def is_unstable(system: System, lower: Vector, upper: Vector, neuron: int) -> bool:
    """Whether it is far from linear on its range. Of a product, both variables get the same answer."""
    if system.kind[neuron] == RELU:
        return lower[neuron] < 0 < upper[neuron]
    return _is_bent(system, lower, upper, neuron)


@apart
def _is_bent(system: System, lower: Vector, upper: Vector, neuron: int) -> bool:
    kind = system.kind[neuron]
    if is_staircase(kind):
        least, most = value_range(kind, 0.0, lower[neuron], upper[neuron])
        return bool(least < most)
    partner = neuron + 1 if kind == FACTOR else neuron - 1 if kind == PRODUCT else neuron
    return varies(system, lower, upper, neuron) and varies(system, lower, upper, partner)


@compiled
def varies(system: System, lower: Vector, upper: Vector, row: int) -> bool:
    """By more than rounding errors would explain."""
    return not upper[row] - lower[row] - 8 * system.slack[row] < _NARROW * abs(upper[row] + lower[row])


@compiled
def relax(system: System, state: Backward, lower: Vector, upper: Vector, neuron: int) -> None:
    """Set its lines, their gap and the range of its h. A factor's are set with its product's."""
    kind, low, high = system.kind[neuron], lower[neuron], upper[neuron]
    if kind == RELU:
        lower_slope, upper_slope, offset = relax_relu(low, high, system.gamma)
        _set_lines(state, neuron, lower_slope, 0.0, upper_slope, offset)
        state.gap[neuron], state.least[neuron], state.most[neuron] = offset, max(low, 0.0), max(high, 0.0)
    elif kind == PRODUCT:
        _relax_product(system, state, lower, upper, neuron)
    elif kind != FACTOR:
        _relax_curve(system, state, low, high, neuron)


@apart
def _relax_curve(system: System, state: Backward, low: float, high: float, neuron: int) -> None:
    function, exponent = system.kind[neuron], system.exponent[system.origin[neuron]]
    lower_slope, least, upper_slope, most = relax_curve(function, exponent, low, high, system.gamma)
    _set_lines(state, neuron, lower_slope, least, upper_slope, most)
    state.gap[neuron] = most - least + (upper_slope - lower_slope) * (low / 2 + high / 2)
    state.least[neuron], state.most[neuron] = value_range(function, exponent, low, high)
    state.counts[WORK] += 30 * CURVE_WORK


@apart
def _relax_product(system: System, state: Backward, lower: Vector, upper: Vector, neuron: int) -> None:
    """By parallel planes through the middle. Each variable's line holds its own slope."""
    factor = neuron - 1
    box = lower[factor], upper[factor], lower[neuron], upper[neuron]
    factor_slope, slope = box[2] / 2 + box[3] / 2, box[0] / 2 + box[1] / 2
    least, most = product_intercepts(*box, factor_slope, slope)
    least, most = outwards(least, most, system.gamma)
    _set_lines(state, factor, factor_slope, 0.0, factor_slope, 0.0)
    _set_lines(state, neuron, slope, least, slope, most)
    state.gap[factor] = state.gap[neuron] = (most - least) / 2
    state.least[neuron], state.most[neuron] = product_range(*box)
    state.counts[WORK] += 2 * CURVE_WORK


@compiled
def can_aim(system: System, lower: Vector, upper: Vector, neuron: int) -> bool:
    kind = system.kind[neuron]
    return kind == PRODUCT or (kind == RELU and lower[neuron] < 0 < upper[neuron])


@compiled
def aim(system: System, state: Backward, lower: Vector, upper: Vector, neuron: int) -> None:
    """Give a ReLU or a product the planes that are closest at the point in the first lane of `state.values`."""
    height = state.values[neuron, 0]
    if system.kind[neuron] == RELU:
        state.lower_slope[neuron] = 1.0 if height > 0 else 0.0
    else:
        # McCormick's planes: each is exact along the two edges that meet at one corner.
        factor, x = neuron - 1, state.values[neuron - 1, 0]
        box = x0, x1, y0, y1 = lower[factor], upper[factor], lower[neuron], upper[neuron]
        across, up = (x - x0) * (y1 - y0), (height / x - y0) * (x1 - x0)
        low = (y0, x0) if across + up < (x1 - x0) * (y1 - y0) else (y1, x1)
        high = (y1, x0) if across < up else (y0, x1)
        least, most = outwards(
            product_intercepts(*box, low[0], low[1])[0], product_intercepts(*box, high[0], high[1])[1], system.gamma
        )
        _set_lines(state, factor, low[0], 0.0, high[0], 0.0)
        _set_lines(state, neuron, low[1], least, high[1], most)


@compiled
def linearise(system: System, state: Backward, lower: Vector, upper: Vector, neuron: int) -> None:
    """Set both its lines to one, from which h is at most the gap away. A ReLU must be active."""
    kind, low, high = system.kind[neuron], lower[neuron], upper[neuron]
    if kind == FACTOR:
        return
    slope, least, most = 1.0, 0.0, 0.0
    if kind == PRODUCT:
        _relax_product(system, state, lower, upper, neuron)
        slope, least, most = state.lower_slope[neuron], state.lower_offset[neuron], state.upper_offset[neuron]
    elif kind != RELU:
        exponent = system.exponent[system.origin[neuron]]
        slope = derivative(kind, exponent, low / 2 + high / 2)
        least, most = intercepts(kind, exponent, low, high, slope)
    set_line(state, neuron, slope, least, most, system.gamma)


@compiled
def set_line(state: Backward, neuron: int, slope: float, least: float, most: float, gamma: float) -> None:
    """One line midway between two intercepts. The gap also pays for the rounding of a pass's constant."""
    offset = least / 2 + most / 2
    _set_lines(state, neuron, slope, offset, slope, offset)
    state.gap[neuron] = (1 + gamma) * max(most - offset, offset - least) + gamma * abs(offset)


@compiled
def _set_lines(state: Backward, neuron: int, lower_slope: float, least: float, upper_slope: float, most: float) -> None:
    state.lower_slope[neuron], state.lower_offset[neuron] = lower_slope, least
    state.upper_slope[neuron], state.upper_offset[neuron] = upper_slope, most
