"""The rows of a CSR matrix times a vector, each summed in SciPy's order, straight into place."""

import ctypes
from functools import cache

import numpy as np

from distexec.graph import Array
from distexec.kernels.c_expressions import C_TYPES
from distexec.kernels.compiler import compiler
from distexec.kernels.library import as_pointers

_SOURCE = """
int kernel(array **arrays, long first_entry, long first_column) {
    const INDEX *restrict pointers = arrays[0]->data, *restrict columns = (INDEX *)arrays[1]->data - first_entry;
    const REAL *restrict entries = (REAL *)arrays[2]->data - first_entry;
    const REAL *restrict x = (REAL *)arrays[3]->data - first_column;
    REAL *restrict result = arrays[4]->data;
    for (long row = 0, rows = arrays[4]->shape[0], n = pointers[0]; row < rows; row++) {
        REAL sum = 0;
        __builtin_prefetch(entries + n + 256), __builtin_prefetch(columns + n + 256);
        for (long k = n; k < pointers[row + 1]; k++) sum += entries[k] * x[columns[k]];
        result[row] = sum, n = pointers[row + 1];
    }
    return 0;
}
"""


@cache
def source(index: np.dtype[np.generic], real: np.dtype[np.generic]) -> str:
    return _SOURCE.replace("INDEX", C_TYPES[index]).replace("REAL", C_TYPES[real])


def multiply(pointers: Array, columns: Array, entries: Array, x: Array, result: Array, entry: int, column: int) -> bool:
    """`columns` and `entries` begin at that entry, and `x` at that column. False if it is left to SciPy."""
    arrays = pointers, columns, entries, x, result
    is_alike = pointers.dtype == columns.dtype and entries.dtype == x.dtype == result.dtype and x.dtype.char in "fd"
    if not is_alike or not all(array.ndim == 1 and array.flags.c_contiguous for array in arrays):
        return False
    kernel = compiler().if_ready(source(columns.dtype, x.dtype))
    return kernel is not None and not kernel(as_pointers(arrays), ctypes.c_long(entry), ctypes.c_long(column))
