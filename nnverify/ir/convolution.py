"""A convolution as a linear map, which is never expanded to its matrix."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nnverify.native.arrays import Flags, Floats, IndexTable, Indices

_GATHERED = 2**17  # entries at a time, so that they are still in the cache when they are multiplied
_LEAST_COLUMNS = 768  # of one product, which pay for BLAS packing the kernel


class _Region(NamedTuple):
    positions: Indices
    reads: IndexTable
    kernel: Floats


class Taps:
    """reads[k, p] is the input position that tap k reads for output position p, or -1 where it falls outside.

    No tap reads one position twice. The table stands for any rank, stride, padding and dilation.
    """

    def __init__(self, reads: IndexTable, input_positions: int) -> None:
        self.reads, self.input_positions = reads, input_positions

    @cached_property
    def T(self) -> "Taps":  # noqa: N802
        taps, positions = np.nonzero(self.reads >= 0)
        readers = np.full((len(self.reads), self.input_positions), -1)
        readers[taps, self.reads[taps, positions]] = positions
        return Taps(readers, self.reads.shape[1])

    @cached_property
    def regions(self) -> list[tuple[Indices, IndexTable, Indices]]:
        """Output positions at which the same taps fall inside the input, what those read, and which they are."""
        inside = self.reads >= 0
        patterns = np.ascontiguousarray(np.packbits(inside, axis=0).T)
        _, firsts, labels = np.unique(patterns.view(f"V{patterns.shape[1]}").ravel(), True, True)
        found = [(np.flatnonzero(labels == label), np.flatnonzero(inside[:, p])) for label, p in enumerate(firsts)]
        return [(positions, self.reads[taps][:, positions], taps) for positions, taps in found]


class Convolution:
    """y[g, o, p] = Σ kernel[g, o, c, k]·x[g, c, reads[k, p]], over the channels c of group g and the taps k."""

    __array_ufunc__ = None  # makes NumPy defer to the reflected operators

    def __init__(self, kernel: Floats, taps: Taps) -> None:
        self.kernel, self._taps, self.reads = kernel, taps, taps.reads
        self.input_positions, self.output_positions = taps.input_positions, int(taps.reads.shape[1])
        groups, outputs, channels, _ = kernel.shape
        self.shape = groups * outputs * self.output_positions, groups * channels * self.input_positions

    @cached_property
    def T(self) -> "Convolution":  # noqa: N802
        return Convolution(self.kernel.swapaxes(1, 2), self._taps.T)

    def with_kernel(self, kernel: Floats) -> "Convolution":
        return Convolution(kernel, self._taps)

    def entries(self) -> tuple[Indices, Indices, Floats]:
        """Rows, columns and values, in no order."""
        groups, outputs, channels, _ = self.kernel.shape
        taps, positions = np.nonzero(self.reads >= 0)
        values = self.kernel[..., taps]
        rows = np.arange(groups * outputs).reshape(groups, -1, 1, 1) * self.output_positions + positions
        columns = np.arange(groups * channels).reshape(groups, 1, -1, 1) * self.input_positions
        rows, columns = np.broadcast_arrays(rows, columns + self.reads[taps, positions])
        return rows.ravel(), columns.ravel(), values.ravel()

    def __mul__(self, factor: float) -> "Convolution":
        return self.with_kernel(self.kernel * factor)

    def __add__(self, other: Any) -> "Convolution":
        """Of two on the same table, as weights and their errors are."""
        assert self.reads is other.reads
        return self.with_kernel(self.kernel + other.kernel)

    __radd__ = __add__

    def __matmul__(self, other: Any) -> Any:
        width = other.shape[1] if other.ndim > 1 else 1
        x = np.ascontiguousarray(other).reshape(self.shape[1] // self.input_positions, self.input_positions, width)
        return self._applied(x, self._regions, self.output_positions).reshape(self.shape[0], *other.shape[1:])

    def on_part(self, x: Floats, positions: Indices, wanted: Flags) -> tuple[Floats, Indices]:
        """x[channel, place, vector] is given at some positions, then 0 in one more place, and is 0 elsewhere.

        Returns y in the same layout at the wanted output positions that those reach, and which they are.
        """
        places = np.full(self.input_positions + 1, len(positions))
        places[positions] = np.arange(len(positions))
        is_reached = wanted & (places[self.reads] < len(positions)).any(axis=0)
        numbers, regions = np.cumsum(is_reached) - 1, []
        for own, reads, kernel in self._regions:
            if (kept := is_reached[own]).any():
                regions.append(_Region(numbers[own[kept]], places[reads[:, kept]], kernel))
        return self._applied(x, regions, numbers[-1] + 1), np.flatnonzero(is_reached)

    def _applied(self, x: Floats, regions: list[_Region], count: int) -> Floats:
        (groups, outputs, _, _), width = self.kernel.shape, x.shape[2]
        y = np.empty((groups * outputs, count, width), np.result_type(x, self.kernel))
        for positions, reads, kernel in regions:
            step = max(_GATHERED // max(len(x) * len(reads), 1), _LEAST_COLUMNS) // max(width, 1) + 1
            for first in range(0, len(positions), step):
                own = positions[first : first + step]
                patches = x.take(reads[:, first : first + step], axis=1)
                product = kernel @ patches.reshape(groups, kernel.shape[2], len(own) * width)
                y[:, own] = product.reshape(len(y), len(own), width)
        return y

    def __rmatmul__(self, other: Floats) -> Floats:
        return (self.T @ other.T).T

    @cached_property
    def _regions(self) -> list[_Region]:
        """Leaving out the taps that miss saves the padding's share of the work, and most of a strided transpose's."""
        groups, outputs, channels, _ = self.kernel.shape
        return [
            _Region(positions, reads, self.kernel.take(taps, axis=3).reshape(groups, outputs, channels * len(taps)))
            for positions, reads, taps in self._taps.regions
        ]
