"""Forward bounds: every node as centre + generators·e ± error, for one unknown e in [−1, 1]ⁿ.

One inference for each free input and each unstable neuron bounds all neurons at once. In a large network that is far
less than a backward pass for each neuron, so those are kept for the neurons that this leaves unstable.

Reference: Singh et al., NeurIPS 2018 (DeepZ).
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nnverify.bounds.layout import Layout
from nnverify.bounds.relaxation import relax_relu
from nnverify.ir.block import Block
from nnverify.ir.interval import Interval, is_unstable, node_range
from nnverify.ir.matrix import absolute, row_lengths
from nnverify.ir.network import Affine, Network, Relu, sources
from nnverify.ir.rounding import REAL, TINY, above, below, own_gamma
from nnverify.native.arrays import Flags, Vector

_MAX_ENTRIES = 2**26  # of one node's generators
# An error grows from layer to layer as intervals do, and a generator does not. So an error above this share of
# its neuron's radius becomes a generator.
_SIGNIFICANT = 2.0**-12

Origin = tuple[int, int]
"""The node at which a block of generators began, and its number there."""


class Zonotope(NamedTuple):
    centre: Vector
    generators: dict[Origin, Block]
    radius: Vector  # at least Σ|generators|
    error: Vector

    @property
    def range(self) -> Interval:
        reach = above(self.radius + self.error)
        return Interval(below(self.centre - reach), above(self.centre + reach))


def zonotope_ranges(network: Network, box: Interval, known: Mapping[int, Interval], layout: Layout) -> list[Interval]:
    last_use = {source: index for index, node in enumerate(network.nodes) for source in sources(node)}
    ranges, zonotopes = [box], {0: _with_generators(0, _enclosing(box), layout)}
    for index, node in network.steps:
        interval = node_range(node, ranges, REAL)
        if not zonotopes or (isinstance(node, Relu) and _is_lost(ranges[node.source].part(layout.needed[index]))):
            zonotopes = {}
        elif isinstance(node, Affine):
            zonotopes[index] = _affine(node, zonotopes, _enclosing(interval), layout.needed[index], layout)
            interval &= zonotopes[index].range
        elif isinstance(node, Relu):
            relaxed = _rectified(zonotopes[node.source], ranges[node.source], layout)
            zonotopes[index] = _with_generators(index, relaxed, layout)
        else:
            zonotopes[index] = _with_generators(index, _enclosing(interval), layout)
        ranges.append(interval & known.get(index, interval))
        zonotopes = {source: own for source, own in zonotopes.items() if last_use.get(source, 0) > index}
    return ranges


def _is_lost(z: Interval) -> bool:
    """Once it leaves nearly all of a wide layer unstable, it will spare no later neuron its backward pass."""
    unstable = np.count_nonzero(is_unstable(z))
    return bool(unstable > max(1000, 0.9 * len(z.lower)))


def _enclosing(interval: Interval) -> Zonotope:
    centre = interval.lower / 2 + interval.upper / 2
    return Zonotope(centre, {}, 0 * centre, above(np.maximum(interval.upper - centre, centre - interval.lower)))


def _with_generators(index: int, zonotope: Zonotope, layout: Layout) -> Zonotope:
    centre, generators, radius, error = zonotope
    typical = (_SIGNIFICANT * radius + 2.0**-40 * np.abs(centre)).sum() / max(len(centre), 1) + 2.0**-900
    is_new = (error > np.maximum(_SIGNIFICANT * radius, typical)) & layout.needed[index]
    groups = layout.groups(index, np.flatnonzero(is_new), layout.width)
    new = {(index, number): Block.units(group, error[group]) for number, group in enumerate(groups)}
    return Zonotope(centre, generators | new, above(radius + error * is_new), error * ~is_new)


def _affine(node: Affine, zonotopes: dict[int, Zonotope], plain: Zonotope, needed: Flags, layout: Layout) -> Zonotope:
    """The rows that nothing needs have no generators, and take their `plain` enclosure."""
    gamma = own_gamma(sum(int(row_lengths(term.weights).max(initial=0)) + 2 for term in node.terms))
    centre, error = node.bias, node.bias_error + gamma * np.abs(node.bias) + TINY
    for source, weights, doubt in node.terms:
        given = zonotopes[source]
        extent = np.abs(given.centre) + given.radius + given.error
        centre = centre + weights @ given.centre
        error = error + absolute(weights) @ (given.error + gamma * extent) + (0 if doubt is None else doubt @ extent)
    origins = sorted({origin for term in node.terms for origin in zonotopes[term.source].generators})
    generators: dict[Origin, Block] = {}
    entries = [0]

    def carry(origin: Origin) -> tuple[Block | None, Block]:
        """The block, unless there is no room for it, and its radius."""
        total = None
        for source, weights, _ in node.terms:
            if origin in zonotopes[source].generators:
                total = zonotopes[source].generators[origin].mapped(weights, needed).within(needed).plus(total)
        assert total is not None
        entries[0] += total.values.size
        return total if entries[0] <= _MAX_ENTRIES else None, Block(total.support, np.abs(total.values).sum(axis=1))

    radius = np.zeros(node.size)
    for origin, (block, sizes) in zip(origins, layout.each(carry, origins), strict=True):
        (error if block is None else radius)[sizes.support] += sizes.values
        if block is not None and len(block.support):
            generators[origin] = block
    growth = 1 + gamma + own_gamma(layout.width + len(origins))
    centre, error = np.where(needed, (centre, error * growth), (plain.centre, plain.error))
    return Zonotope(centre, generators, radius * growth, error)


def _rectified(z: Zonotope, bounds: Interval, layout: Layout) -> Zonotope:
    """az ≤ max(z, 0) ≤ az + t."""
    _, slope, intercept = relax_relu(*bounds, own_gamma(0))

    def scale(block: Block) -> Block:
        support, values = block.within(slope != 0)
        return Block(support, values * slope[support, None])

    rounding = own_gamma(0) * (slope * (np.abs(z.centre) + z.radius + z.error) + intercept) + TINY
    generators = dict(zip(z.generators, layout.each(scale, z.generators.values()), strict=True))
    error = slope * z.error + intercept / 2 + rounding
    return Zonotope(slope * z.centre + intercept / 2, generators, above(slope * z.radius), error)
