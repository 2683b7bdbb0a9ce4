"""Chooses the input to halve."""

from nnverify.bounds.backward import VISITS, Backward
from nnverify.bounds.clause import relaxation_loss
from nnverify.bounds.neurons import is_unstable
from nnverify.bounds.system import System
from nnverify.native.arrays import Vector
from nnverify.native.marks import compiled

# In place of a given input: the rules that the kernel applies by itself.
BY_LOSS, BY_WIDTH = -1, -2


@compiled
def share_loss(system: System, state: Backward, lower: Vector, upper: Vector, scores: Vector) -> None:
    """Share each unstable neuron's relaxation loss among the inputs, by how much each widens its range."""
    for i in range(len(scores)):
        scores[i] = 0.0
    for neuron in state.visited[: state.counts[VISITS]]:
        spread, sensitivity = 0.0, state.sensitivity[neuron]
        for i in range(len(scores) if is_unstable(system, lower, upper, neuron) else 0):
            spread += sensitivity[i] * (upper[i] - lower[i])
        for i in range(len(scores) if spread > 0 else 0):
            scores[i] += relaxation_loss(state, neuron) / spread * (sensitivity[i] * (upper[i] - lower[i]))


@compiled
def choose_axis(rule: int, lower: Vector, upper: Vector, scores: Vector) -> int:
    """The input that the rule prefers, and among equals the widest. -1 if none can be split."""
    axis, best = -1, (-1.0, 0.0)
    for i in range(len(scores)):
        preference = scores[i] if rule == BY_LOSS and scores[i] > 0 else 1.0 * (rule == i)
        if lower[i] < lower[i] / 2 + upper[i] / 2 < upper[i] and (preference, upper[i] - lower[i]) > best:
            axis, best = i, (preference, upper[i] - lower[i])
    return axis
