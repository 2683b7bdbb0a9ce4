"""Which neurons the outputs depend on, and which lie near each other: what keeps a pass's blocks small."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TypeVar

import numpy as np

from nnverify.ir.convolution import Convolution
from nnverify.ir.matrix import Matrix, entrywise
from nnverify.ir.network import Affine, Network, Opaque, sources
from nnverify.native.arrays import Flags, Indices, Vector

_BLOCK_ENTRIES = 2**22
_LOCAL_WIDTH, _WIDTH = 128, 512  # vectors in a block, with convolutions and without
_WORTH_THREADS = 50_000  # of `pass_work`

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class Layout:
    def __init__(self, network: Network, threads: int = 1, passes: int = 1) -> None:
        """`passes` is how often each piece of work goes through the network."""
        self._network, self._nodes = network, network.nodes
        self._threads = threads if passes * network.pass_work > _WORTH_THREADS else 1
        widest = max(node.size for node in self._nodes)
        self.width = int(np.clip(_BLOCK_ENTRIES // max(widest, 1), 16, _LOCAL_WIDTH if network.convolves else _WIDTH))

    @cached_property
    def needed(self) -> list[Flags]:
        """For each node, its neurons that an output depends on. Without a convolution, all are taken to."""
        needed = [np.full(node.size, not self._network.convolves) for node in self._nodes]
        needed[-1][:] = True
        for node, own in zip(self._nodes[::-1], needed[::-1], strict=True) if self._network.convolves else ():
            if isinstance(node, Affine):
                for source, weights, error in node.terms:
                    for matrix in (weights,) if error is None else (weights, error):
                        needed[source] |= _pattern(matrix).T @ (1.0 * own) > 0
            else:
                for source in sources(node):
                    needed[source] |= isinstance(node, Opaque) or own
        return needed

    def ordered(self, node: int, neurons: Indices) -> Indices:
        if not self._network.convolves:
            return neurons
        return neurons[np.argsort(self._places[node][neurons], kind="stable")]

    def groups(self, node: int, neurons: Indices, most: int) -> list[Indices]:
        """Neighbours, at most so many in each."""
        return in_groups(self.ordered(node, neurons), most)

    def each(self, work: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
        """On threads where that pays: BLAS releases the GIL."""
        if self._threads == 1:
            return list(map(work, items))
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(self._threads, initializer=np.seterr, initargs=("ignore",)) as pool:
            return list(pool.map(work, items))

    @cached_property
    def _places(self) -> list[Vector]:
        """A neuron of a convolution is at its position, and any other at the mean place of those it is tied to."""
        places: dict[int, Vector] = {}
        for index, node in enumerate(self._nodes):
            for source, weights, _ in node.terms if isinstance(node, Affine) else ():
                if isinstance(weights, Convolution):
                    places[index] = np.arange(node.size) / weights.output_positions % 1
                elif source in places:
                    places.setdefault(index, _mean(weights, places[source]))
            if not isinstance(node, Affine | Opaque) and index and sources(node)[0] in places:
                places[index] = places[sources(node)[0]]
        for index, node in reversed(list(enumerate(self._nodes))):
            for source, weights, _ in node.terms if isinstance(node, Affine) and index in places else ():
                if source not in places:
                    places[source] = _mean(weights.T, places[index])
        return [places.get(index, np.zeros(node.size)).round(9) for index, node in enumerate(self._nodes)]


def in_groups(indices: Indices, most: float) -> list[Indices]:
    """In order, of even sizes, and none empty."""
    return np.array_split(indices, math.ceil(len(indices) / most)) if len(indices) else []


def _pattern(matrix: Matrix) -> Matrix:
    return entrywise(lambda values: 1.0 * (values != 0), matrix)


def _mean(matrix: Matrix, places: Vector) -> Vector:
    sums = _pattern(matrix) @ np.stack([places, np.ones(len(places))], axis=1)
    return sums[:, 0] / np.maximum(sums[:, 1], 1)
