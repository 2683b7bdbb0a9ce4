"""Projected Adam on the parameters of all stages' lines."""

from typing import NamedTuple

import numpy as np

from nnverify.bounds.dual.kernel import (
    CUT_RATE,
    KERNEL,
    MEMORY,
    MULTIPLIER_RATE,
    POSITIVE,
    SQUARE_MEMORY,
    TABLES,
    Found,
    Scaled,
    Task,
    growth,
)
from nnverify.bounds.dual.lines import Singles, scaled_limits
from nnverify.bounds.dual.panels import HEIGHT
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

    def updated(self, columns: Indices, other: "Optimum") -> "Optimum":
        """In place, with some columns taken from another."""
        for target, source in zip((*self.batch, *self[1:-1]), (*other.batch, *other[1:-1]), strict=True):
            target[..., columns] = source
        return self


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


class Relaxed:
    """The relaxed networks of a batch, with the passes through them."""

    def __init__(self, dual: Dual, batch: Batch) -> None:
        self.batch, self._inputs, self._stages = batch, dual.inputs, dual.stages_of(batch)
        ranges, rows = batch.ranges, len(batch.lower)
        self._cuts, self._owners = dual.reduced.cuts, dual.reduced.owners[: max(rows - dual.reduced.cuts.start, 0)]
        self._lines = [s.lines(s.frame, ranges.part(s.rows), batch.parameters[s.parameters]) for s in self._stages]
        self._bias, self._neurons = dual.bias[:rows], min(rows, dual.reduced.unstable)
        self.mu, self.z = np.empty((2, rows, batch.width), np.float32)
        self.lam, self.values = np.empty((2, self._inputs + self._neurons, batch.width), np.float32)
        self._gradient, self._rates = np.empty_like(batch.parameters), np.zeros(0, np.float32)
        self._forms = slice(self._stages[-1].parameters.start, self._stages[-1].parameters.start + dual.reduced.forms)
        self._goal, self._signs = np.abs(batch.goal) - 1, np.sign(batch.goal).astype(np.float32)
        self._refutes = not batch.goal.any()
        self.enough = np.where(self._refutes | dual.reduced.is_relu[self._goal], POSITIVE, np.inf)
        self._seeds = [np.flatnonzero((self._goal >= s.rows.start) & (self._goal < s.rows.stop)) for s in self._stages]

    def backward(self) -> Singles:
        """Each column's bound."""
        lam, mu, total = self.lam, self.mu, np.zeros(self.batch.width, np.float32)
        lam.fill(0)
        for stage, lines, seeds in reversed(list(zip(self._stages, self._lines, self._seeds, strict=True))):
            total += lines.backward(lam[self._inputs :][stage.rows], mu[stage.rows])
            if len(seeds):
                mu[self._goal[seeds], seeds] += self._signs[seeds]
            for rows, columns, weights in stage.strips:
                lam[columns] += weights.T @ mu[rows]
        self.values[: self._inputs] = np.signbit(lam[: self._inputs])
        self.values[: self._inputs] *= 2
        self.values[: self._inputs] -= 1
        return total + self._bias @ mu + np.einsum("ij,ij->j", lam[: self._inputs], self.values[: self._inputs])

    def forward(self) -> Singles:
        """The gradient, from the input at which the last backward pass has its minimum."""
        for stage, lines in zip(self._stages, self._lines, strict=True):
            for rows, columns, weights in stage.strips:
                np.matmul(weights, self.values[columns], out=self.z[rows])
            self.z[stage.rows] += self._bias[stage.rows, None]
            lines.forward(self.z[stage.rows], self.values[self._inputs :][stage.rows], self._gradient[stage.parameters])
        if self._refutes:  # the forms' weights keep their sum
            margins = self._gradient[self._forms]
            margins -= (margins * self.batch.parameters[self._forms]).sum(axis=0)
        return self._gradient

    def ascend(self, direction: Singles, rate: float) -> None:
        parameters = self.batch.parameters
        if not len(self._rates):
            self._rates = self._step_sizes()
        direction *= rate
        weights = parameters[self._forms] * growth(direction[self._forms]) if self._refutes else None
        direction *= self._rates
        parameters += direction
        for stage, lines in zip(self._stages, self._lines, strict=True):
            own = parameters[stage.parameters]
            np.minimum(np.maximum(own, lines.floor, out=own), lines.ceiling, out=own)
        if weights is not None:
            parameters[self._forms] = weights / weights.sum(axis=0)

    def loss(self) -> Singles:
        """A cut only stands in for its owner's upper line, so its multiplier is first given back to λ."""
        lam = self.lam[self._inputs :]
        np.subtract.at(lam, self._owners, self.mu[self._cuts])
        return np.vstack([lines.loss(lam[s.rows]) for s, lines in zip(self._stages, self._lines, strict=True)])

    def _step_sizes(self) -> Singles:
        sizes = np.abs(self.mu)
        np.maximum(sizes[: self._neurons], np.abs(self.lam[self._inputs :]), out=sizes[: self._neurons])
        typical = sizes.mean(axis=0)
        sizes[self._neurons :] = 0
        sizes = MULTIPLIER_RATE * (sizes + typical) - 1
        sizes[self._cuts] = CUT_RATE * (np.abs(self.lam[self._inputs + self._owners]) + self.mu[self._cuts]) - 1
        pairs = zip(self._stages, self._lines, strict=True)
        return np.vstack(
            [1 + lines.is_multiplier * np.tile(sizes[s.rows], (lines.PARAMETERS, 1)) for s, lines in pairs]
        )
