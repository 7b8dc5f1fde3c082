"""A sparse matrix whose rows mostly repeat the one above, moved on by a column, as those of finite differences do.

Such a run of rows is stored once. A product then reads little but the vector, and sums each row in SciPy's order.
"""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from distexec.graph import WHOLE, Array, Arrays, ArrayType, Region, Signature, Tile, Types, Work
from distexec.kernels.compiler import compiler
from distexec.kernels.kernel import Compiled
from distexec.kernels.library import as_pointers

_SHORTEST_MEAN_RUN = 16

SOURCE = """
#define INDEX(a, n) ((a)->strides[0] == 4 ? ((int32_t *)(a)->data)[n] : ((int64_t *)(a)->data)[n])

static int find_runs(const array *pointers, const array *columns, const uint64_t *bits, long *firsts, long room) {
    long runs = 0;
    for (long row = 0, earlier = -1; row < pointers->shape[0] - 1; row++) {
        const long start = INDEX(pointers, row), length = INDEX(pointers, row + 1) - start;
        int repeats = length == earlier;
        for (long n = start; repeats && n < start + length; n++)
            repeats = bits[n] == bits[n - length] && INDEX(columns, n) == INDEX(columns, n - length) + 1;
        if (!repeats && runs == room) return 0;
        if (!repeats) firsts[runs++] = row;
        earlier = length;
    }
    return runs;
}

static inline void rows(long count, double *result, const double *x, const long *offsets, const double *entries,
                        long length) {
    double sum[16] = {0};
    for (long n = 0; n < length; n++) for (long l = 0; l < count; l++) sum[l] += entries[n] * x[offsets[n] + l];
    for (long l = 0; l < count; l++) result[l] = sum[l];
}

int kernel(array **a, long first_row) {
    if (first_row < 0) return find_runs(a[0], a[1], a[2]->data, a[3]->data, a[3]->shape[0]);
    const long *runs = a[0]->data, last_row = first_row + a[4]->shape[0];
    for (long row = first_row; row < last_row; runs += 2) {
        const long end = runs[2] < last_row ? runs[2] : last_row, length = runs[3] - runs[1];
        const long *offsets = (long *)a[1]->data + runs[1];
        const double *entries = (double *)a[2]->data + runs[1], *x = a[3]->data;
        double *result = (double *)a[4]->data - first_row;
        for (; row + 16 <= end; row += 16) rows(16, result + row, x + row, offsets, entries, length);
        for (; row < end; row++) rows(1, result + row, x + row, offsets, entries, length);
    }
    return 0;
}
"""


def start_compiling() -> None:
    compiler().if_ready(SOURCE)


def runs_of(csr: Arrays, width: int) -> list[Array] | None:
    """Of a matrix of doubles, in contiguous arrays: the first operands of `StencilProduct`, if it has few runs."""
    pointers, columns, entries = csr
    compiler().prepare([SOURCE])
    firsts, kernel = np.empty(len(pointers) // _SHORTEST_MEAN_RUN, np.int64), compiler().function(SOURCE)
    if not (count := kernel and kernel(as_pointers([pointers, columns, entries, firsts]), ctypes.c_long(-1))):
        return None
    firsts, ends = firsts[:count], np.append(firsts[1:count], len(pointers) - 1)
    lengths = pointers[firsts + 1] - pointers[firsts]
    starts = np.append(0, lengths.cumsum())
    kept = np.arange(starts[-1]) + np.repeat(pointers[firsts] - starts[:-1], lengths)
    offsets = columns[kept] - np.repeat(firsts, lengths)
    if not len(kept) or columns[kept].min() < 0 or (offsets + np.repeat(ends, lengths)).max() > width:
        return None
    return [np.column_stack([np.append(0, ends), starts]), offsets, entries[kept]]


@dataclass(frozen=True)
class StencilProduct(Compiled):
    """Its operands: each run's first row and first entry; each entry's column less its row; the entries; the vector."""

    first_row: int
    rows: int
    entries_a_row: float

    @property
    def source(self) -> str:
        return SOURCE

    def result_types(self, inputs: Types) -> Types:
        return (ArrayType((self.rows,), inputs[-1].dtype),)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        runs, offsets, entries, x = map(np.ascontiguousarray, inputs)
        result = outputs[0] if outputs[0].flags.c_contiguous else np.empty(self.rows)
        runs = runs[runs[:, 0].searchsorted(self.first_row, "right") - 1 :]
        if kernel := compiler().function(SOURCE):
            kernel(as_pointers([runs, offsets, entries, x, result]), ctypes.c_long(self.first_row))
        else:
            result[...], bounds = 0, runs[:, 0].clip(self.first_row, self.first_row + self.rows).tolist()
            for start, stop, own in zip(bounds, bounds[1:], map(slice, runs[:, 1], runs[1:, 1])):
                for offset, entry in zip(offsets[own], entries[own]) if start < stop else ():
                    result[start - self.first_row : stop - self.first_row] += entry * x[start + offset : stop + offset]
        if result is not outputs[0]:
            outputs[0][...] = result

    def signature(self, inputs: Types) -> Signature:
        return Signature((self.rows,), (*((WHOLE,) * len(x.shape) for x in inputs[:-1]), (0,)), ((0,),))

    def tile(self, inputs: Types, box: Region) -> Tile:
        ((start, stop),) = box
        op = replace(self, first_row=self.first_row + start, rows=stop - start)
        return Tile(op, tuple(Region.whole(x.shape) for x in inputs), (box,))

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work("arithmetic", 16 * self.entries_a_row * self.rows),)

    @property
    def name(self) -> str:
        return "sparse product"
