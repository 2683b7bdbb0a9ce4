"""Projected Adam on the parameters of all stages' lines."""

from typing import NamedTuple

import numpy as np

from nnverify.bounds.dual.kernel import (
    KERNEL,
    MEMORY,
    SQUARE_MEMORY,
    TABLES,
    Found,
    Scaled,
    Task,
)
from nnverify.bounds.dual.lines import Singles, scaled_limits
from nnverify.bounds.dual.panels import HEIGHT
from nnverify.bounds.dual.relaxed import Relaxed
from nnverify.bounds.dual.scaled import Batch, Dual
from nnverify.native import lanes
from nnverify.native.arrays import Indices, Vector

_LAST_RATE = 0.3  # as a share of the first
_LARGE = 15_000  # of a step's work: above it, BLAS takes a lone column faster than the kernel's sixteen lanes


class Optimum(NamedTuple):
    """The best step of each column, in scaled units."""

    batch: Batch
    bound: Singles  # not certified
    mu: Singles
    lam: Singles  # of the inputs, then the neurons
    loss: Singles  # of each neuron row
    values: Singles  # of the inputs and the neurons, where the relaxation is least

    def part(self, columns: Indices) -> "Optimum":
        return Optimum(self.batch.part(columns), *(array.take(columns, axis=-1) for array in self[1:]))

    def update(self, columns: Indices, other: "Optimum") -> None:
        """Take some columns from another."""
        for target, source in zip((*self.batch, *self[1:-1]), (*other.batch, *other[1:-1]), strict=True):
            target[..., columns] = source


def maximise(dual: Dual, batch: Batch, steps: int, rate: float, solves: bool = False) -> Optimum:
    """A column that is to refute its constraints, or to show a ReLU's sign, stops once it has.

    Each step's values are a vertex. With `solves` their mean is returned, which approaches the primal solution.
    """
    is_worth_lanes = batch.width > (dual.stages[-1].work > _LARGE)
    schedule = maximise_in_kernel if KERNEL.is_native and dual.is_rectified and is_worth_lanes else maximise_in_numpy
    return schedule(dual, batch, steps, rate, solves)


def _rates(steps: int, first: float) -> Vector:
    """Falling, and with Adam's correction for its start from 0."""
    step = np.arange(1, steps + 1)
    correction = (1 - MEMORY) / (1 - MEMORY**step) * ((1 - SQUARE_MEMORY**step) / (1 - SQUARE_MEMORY)) ** 0.5
    return first * correction * _LAST_RATE ** ((step - 1) / max(steps, 1))


def maximise_in_kernel(dual: Dual, batch: Batch, steps: int, rate: float, solves: bool = False) -> Optimum:
    reduced, rows, inputs = dual.reduced, len(batch.lower), dual.inputs
    lower, upper, parameters, goal = map(np.ascontiguousarray, batch)
    neurons, last = min(rows, reduced.unstable), dual.stages[-1]
    limits = scaled_limits(last.frame, upper[last.rows]) if rows > neurons else np.zeros((0, 1), np.float32)
    heights = rows, 1, rows, inputs + neurons, neurons, inputs + neurons * solves
    best, (bound,), *rest = (np.empty((height, batch.width), np.float32) for height in heights)
    height = (inputs + rows + HEIGHT) | 1  # odd, so that the tables do not share their places in the cache
    KERNEL(
        Scaled(*dual.panels, inputs, reduced.unstable, reduced.forms, reduced.owners, dual.bias, dual.scale),
        Task(lower, upper, limits, goal, parameters, _rates(steps, rate)),
        lanes.allocate(TABLES * height, np.float32).reshape(TABLES, height, lanes.WIDTH),
        Found(best, bound, *rest),
    )
    return Optimum(batch._replace(parameters=best), bound, *rest)


def maximise_in_numpy(dual: Dual, batch: Batch, steps: int, rate: float, solves: bool = False) -> Optimum:
    """It takes every kind of stage, and needs nothing loaded."""
    relaxed, going = Relaxed(dual, batch._replace(parameters=batch.parameters.copy())), np.arange(batch.width)
    best, bound, whole = batch.parameters.copy(), relaxed.backward(), relaxed
    mean, square = np.zeros((2, *best.shape), np.float32)
    is_current, total, count = True, np.zeros(1, np.float32), 0
    for step, size in enumerate(_rates(steps, rate).tolist(), 1):
        left = np.flatnonzero(~(bound[going] > relaxed.enough))
        if not len(left):
            break
        if len(left) < 0.6 * len(going) and step + 1 < steps and not solves:
            going, mean, square = going[left], mean.take(left, axis=1), square.take(left, axis=1)
            relaxed = Relaxed(dual, relaxed.batch.part(left))
            relaxed.backward()
        gradient = relaxed.forward()
        total, count = (total + relaxed.values, step) if solves else (total, 0)
        mean *= MEMORY
        mean += gradient
        square *= SQUARE_MEMORY
        square += np.square(gradient, out=gradient)
        relaxed.ascend(mean / np.sqrt(square + 1e-30), size)
        found = relaxed.backward()
        better = np.flatnonzero(found > bound[going])
        bound[going[better]], best[:, going[better]] = found[better], relaxed.batch.parameters[:, better]
        is_current = len(better) == batch.width
    if not is_current:
        whole.batch.parameters[:] = best
        whole.backward()
    return Optimum(
        whole.batch, bound, whole.mu, whole.lam, whole.loss(), total / count if count else whole.values[: dual.inputs]
    )
