"""A sparse matrix times a dense one, cut by rows. A tile reads only the parts of the dense one that it reaches."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from distexec.graph import WHOLE, Array, Arrays, ArrayType, Op, Region, Signature, Tile, Types, Work

_MOST_BLOCKS, _GRANULES = 1024, 4096
_ELEMENTS_A_CALL = 1 << 18
"""Of entries and of results. What SciPy is given and returns then stays in the cache."""
_NO_WINDOW = (1 << 62, 0)


@dataclass(frozen=True)
class Envelope:
    """For each block of a matrix's rows: its first entry, and the windows of columns in which its entries lie.

    There is one window or, for a periodic grid's corners and the like, also one to its left and one to its right.
    """

    block: int
    windows: int
    packed: bytes = field(repr=False)

    @property
    def table(self) -> Array:
        """With a last row for the end of the entries."""
        return np.frombuffer(self.packed, np.int64).reshape(-1, 1 + 2 * self.windows)

    @staticmethod
    def of(pointers: Array, columns: int, indices: Array | None = None) -> "Envelope":
        """Without `indices`, any row may reach any column."""
        block = math.ceil((len(pointers) - 1) / _MOST_BLOCKS)
        starts = np.append(pointers[:-1:block], pointers[-1])
        table = np.tile(np.array([0, 0, columns], np.int64), (len(starts), 1))
        if indices is not None:
            spans = [*itertools.pairwise(starts.tolist()), (0, 0)]
            table = np.array([(0, *_windows(indices[start:stop], columns)) for start, stop in spans], np.int64)
            table = table if table[:, 4::2].any() else table[:, :3]
        table[:, 0] = starts
        return Envelope(block, table.shape[1] // 2, table.tobytes())


def _windows(indices: Array, columns: int) -> tuple[int, ...]:
    """The start and stop of the one with the middle entry, and of all beyond a wide gap on either side."""
    if not len(indices):
        return _NO_WINDOW * 3
    low, high, wide = int(indices.min()), int(indices.max()) + 1, columns // 8
    if low < 0 or high > columns:
        raise IndexError("a sparse matrix has an entry outside its columns")
    if high - low <= wide:
        return low, high, *_NO_WINDOW * 2
    granule = math.ceil(columns / _GRANULES)
    counts = np.bincount(indices // granule)
    taken, middle = counts.nonzero()[0], counts.cumsum().searchsorted(len(indices) / 2)
    runs = np.append(0, (np.diff(taken) * granule > wide).cumsum())
    own = runs[taken.searchsorted(middle)]
    parts = (taken[runs == own], taken[runs < own], taken[runs > own])
    spans = [(x[0] * granule, min((x[-1] + 1) * granule, high)) if len(x) else _NO_WINDOW for x in parts]
    return tuple(itertools.chain(*spans))


@dataclass(frozen=True)
class SparseProduct(Op):
    """Its operands are the pointers, indices and data of a CSR matrix, and the dense one once for each window.

    A tile whose rows have no entries has only the pointers.
    """

    envelope: Envelope
    row: ArrayType
    """Of the result."""
    windows: tuple[tuple[int, int], ...]
    """For each dense operand, the number of its window and the column at which it begins."""
    first_row: int = 0
    first_entry: int = 0

    def result_types(self, inputs: Types) -> Types:
        return (ArrayType((inputs[0].size - 1, *self.row.shape), self.row.dtype),)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        from scipy.sparse import csr_array

        from distexec.kernels.sparse_rows import multiply  # a program with no such product does without the compiler

        if len(inputs) == 1:
            outputs[0][...] = 0
            return
        (pointers, indices, data, *parts), (result,) = inputs, outputs
        dense, shifts = _joined(parts, [column for _, column in self.windows])
        if len(parts) == 1 and multiply(pointers, indices, data, dense, result, self.first_entry, self.windows[0][1]):
            return
        calls = max(int(pointers[-1] - pointers[0]) / 2, result.size) / _ELEMENTS_A_CALL
        step, matrix = math.ceil(len(result) / max(calls, 1)), None
        for start in range(0, len(result), step):
            own = pointers[start : start + step + 1]
            entries = slice(own[0] - self.first_entry, own[-1] - self.first_entry)
            if matrix is None or matrix.shape[0] != len(own) - 1:  # its constructor would check and copy the arrays
                matrix = csr_array((len(own) - 1, len(dense)), dtype=data.dtype)
            matrix.indptr, matrix.indices, matrix.data = own - own[0], _shifted(indices[entries], shifts), data[entries]
            result[start : start + step] = matrix @ dense

    def signature(self, inputs: Types) -> Signature:
        rows = (0, *[WHOLE] * len(self.row.shape))
        return Signature((inputs[0].size - 1,), tuple((0, *[WHOLE] * len(x.shape[1:])) for x in inputs), (rows,))

    def tile(self, inputs: Types, box: Region) -> Tile:
        ((low, high),), block = box, self.envelope.block
        table = self.envelope.table[(self.first_row + low) // block : math.ceil((self.first_row + high) / block) + 1]
        (start, stop), bounds = table[[0, -1], 0].tolist(), table[:-1, 1:]
        spans = list(zip(bounds[:, ::2].min(0).tolist(), bounds[:, 1::2].max(0).tolist()))
        entries = Region([(start - self.first_entry, stop - self.first_entry)]) if start < stop else None
        reads, windows = [Region([(low, high + 1)]), entries, entries], []
        for (number, column), type in zip(self.windows, inputs[3:]):
            begin, end = spans[number]
            is_read = entries is not None and begin < end
            reads.append(Region.whole(type.shape).along(0, begin - column, end - column) if is_read else None)
            windows += [(number, begin)] * is_read
        op = replace(self, windows=tuple(windows), first_row=self.first_row + low, first_entry=start)
        return Tile(op, tuple(reads[: len(inputs)]), (Region.whole((0, *self.row.shape)).along(0, low, high),))

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work("sequential", sum(x.size for x in inputs[:2]) * (1 + self.row.size) / 4),)

    @property
    def name(self) -> str:
        return "sparse product"


def _joined(parts: Arrays, columns: list[int]) -> tuple[Array, list[tuple[int, int]]]:
    """Windows, which may overlap, as one array; and the column after each gap, with the gap's width."""
    pieces, shifts, end = [], [], 0
    for column, n in sorted(zip(columns, range(len(parts)))):
        if column + len(parts[n]) > end:
            pieces.append(parts[n][max(end - column, 0) :])
            shifts += [(column, column - end)] * (column > end)
            end = column + len(parts[n])
    return np.concatenate(pieces) if pieces[1:] else np.ascontiguousarray(pieces[0]), shifts


def _shifted(indices: Array, shifts: list[tuple[int, int]]) -> Array:
    if len(shifts) == 1 and shifts[0][0] == shifts[0][1]:
        return indices - shifts[0][1]
    shifted = indices
    for column, gap in shifts:
        shifted = np.where(indices >= column, shifted - gap, shifted)
    return shifted
