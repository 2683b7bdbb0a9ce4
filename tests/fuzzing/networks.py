"""Random networks, whose kinks lie inside the region at any scale."""

from collections.abc import Callable

import numpy as np

from fuzzing import operators as op
from fuzzing.dice import Dice
from fuzzing.graph import CURVES, Array, Graph, Tensor, single

_POSITIVE_ONLY = ("Log", "Sqrt", "Reciprocal")


def random_scale(dice: Dice) -> float:
    return 2.0 ** (dice.sign() * dice.pick((0, 0, dice.between(1, 40), 40)))


def magnitude(values: Array) -> float:
    """A power of two near the greatest."""
    return 2.0 ** float(np.clip(np.frexp(np.abs(np.nan_to_num(values)).max())[1] - 1, -80, 80))


class Builder:
    """Each layer takes a tensor of the graph to a new one."""

    def __init__(self, dice: Dice, graph: Graph, width: int) -> None:
        self.dice, self.g, self.width, self.random = dice, graph, width, dice.generator()
        self.is_coarse = dice.one_in(3)
        """Small multiples of powers of two make exact ties, equal neurons and weights of 0."""

    def weights(self, *shape: int) -> Array:
        if self.is_coarse:
            return self.random.integers(-2, 3, shape) / 2
        return single(self.random.normal(size=shape) / np.prod(shape[1:]) ** 0.5)

    def typical(self, values: Array) -> Array:
        """For each column, its value at some sample."""
        chosen = values[self.random.integers(len(values), size=values.shape[1]), np.arange(values.shape[1])]
        grid = magnitude(values) / 4
        return single(np.nan_to_num(np.round(chosen / grid) * grid if self.is_coarse else chosen).clip(-1e30, 1e30))

    def dense(self, x: Tensor, size: int = 0, scale: float = 0.0) -> Tensor:
        """With a `scale`, its values are about that large."""
        size, values = size or self.dice.between(1 + self.width // 2, self.width), self.g.samples[x]
        scale = scale or (random_scale(self.dice) if self.dice.one_in(6) else 0.0)
        weights = single(self.weights(size, self.g.size(x)) * (scale / magnitude(values) if scale else 1.0))
        bias = -self.typical(values @ weights.T)
        if self.dice.one_in(3):
            return op.shift(self.g, op.matmul(self.g, x, weights), bias)
        return op.gemm(self.g, x, weights, bias)

    def kink(self, x: Tensor) -> Tensor:
        g, limits = self.g, lambda: np.sort(self.typical(self.g.samples[x].reshape(-1, 1).repeat(2, axis=1)))
        kinks: list[Callable[[], Tensor]] = [
            *[lambda: op.relu(g, x)] * 5,
            lambda: op.absolute(g, x),
            lambda: op.leaky_relu(g, x, self.dice.pick((0.25, -0.5, float(single(0.01))))),
            lambda: op.clip(g, x, *limits()),
            lambda: self.dice.pick((op.maximum, op.minimum))(g, x, self.shuffled(x)),
        ]
        return self.dice.pick(kinks)()

    def shuffled(self, x: Tensor) -> Tensor:
        return op.gather(self.g, x, self.random.integers(self.g.size(x), size=self.g.size(x)))

    def hidden(self, x: Tensor) -> Tensor:
        return self.kink(self.dense(x))

    def residual(self, x: Tensor) -> Tensor:
        branch = self.dense(self.hidden(x), self.g.size(x), magnitude(self.g.samples[x]))
        return self.dice.pick((op.total, op.difference, op.concat))(self.g, x, branch)

    def normalised(self, x: Tensor) -> Tensor:
        g, size = self.g, self.g.size(x)
        deviation = self.random.choice([0.5, 1.0, 1.5, 3.0], size)
        if self.dice.one_in(2):
            return op.over(g, op.shift(g, x, -self.typical(g.samples[x])), deviation)
        bias = self.weights(size) * magnitude(g.samples[x])
        return self.kink(op.batch_norm(g, x, self.weights(size), bias, self.typical(g.samples[x]), deviation))

    def windowed(self, x: Tensor) -> Tensor:
        dice, g = self.dice, self.g
        image = dice.between(1, 2), dice.between(1, 1 + self.width // 3), dice.between(2, 3)
        window = dice.between(1, min(image[1], 3)), 2
        x = self.dense(x, int(np.prod(image)))
        if dice.one_in(3):
            return dice.pick((op.max_pool, op.average_pool))(g, x, image, window)
        kernel = self.weights(dice.between(1, 2), image[0], *window)
        bias = self.weights(len(kernel)) * magnitude(g.samples[x]) / 4
        return self.kink(op.conv(g, x, image, kernel, bias, dice.between(1, 2), int(dice.one_in(4))))

    def smooth(self, x: Tensor) -> Tensor:
        name = self.dice.pick([*CURVES, "Softmax"])
        x = self.dense(x, scale=self.dice.pick((1.0, 4.0, 2.0**-12, 16.0)))
        if name in _POSITIVE_ONLY:  # the samples are inside the domain, though the region may not be
            lowest = np.nan_to_num(self.g.samples[x]).min(axis=0)
            x = op.shift(self.g, x, single(self.dice.pick((1.0, 2.0**-6)) * magnitude(self.g.samples[x]) - lowest))
        return op.softmax(self.g, x) if name == "Softmax" else op.curve(self.g, x, name)

    def multiplied(self, x: Tensor) -> Tensor:
        left = self.dense(x, scale=random_scale(self.dice))
        return op.product(self.g, left, left if self.dice.one_in(3) else self.dense(x, self.g.size(left), 1.0))

    def layers(self, x: Tensor, count: int, is_smooth: bool = False) -> Tensor:
        kinds = [self.hidden] * 3 + [self.residual, self.normalised, self.windowed]
        for _ in range(count):
            x = self.dice.pick(kinds + [self.smooth, self.smooth, self.multiplied] * 3 * is_smooth)(x)
        return x

    def needle(self, y: Tensor, point: Array, radius: float) -> Tensor:
        """Within `radius` of the point, and nowhere else, the outputs leave their usual range."""
        g, height = self.g, self.dice.pick((4.0, 1.0, 2.0**10)) * magnitude(self.g.samples[y])
        offsets = op.absolute(g, op.shift(g, 0, -point))
        spike = op.relu(g, op.gemm(g, offsets, np.full((1, len(point)), -1 / radius), np.ones(1)))
        return op.total(g, y, op.matmul(g, spike, self.random.choice([-height, height], (g.size(y), 1))))
