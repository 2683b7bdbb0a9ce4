"""The passes of the dual ascent in NumPy. `kernel` has the same for ReLU networks."""

import numpy as np

from nnverify.bounds.dual.kernel import CUT_RATE, MULTIPLIER_RATE, POSITIVE, growth
from nnverify.bounds.dual.lines import Singles
from nnverify.bounds.dual.scaled import Batch, Dual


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
