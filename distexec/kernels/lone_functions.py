"""`exp` and its like by themselves, for steps that have no plan. Without AVX-512, NumPy takes them one by one."""

import ctypes
from dataclasses import dataclass
from functools import cache

import numpy as np

from distexec.graph import Arrays, Op, Types
from distexec.kernels.c_expressions import C_TYPES, MATH_FUNCTIONS, DType, apply_ufunc, is_expressible
from distexec.kernels.c_preamble import vector_functions
from distexec.kernels.compiler import compiler
from distexec.kernels.library import as_pointers
from distexec.kernels.substitutes import compiled_substitute
from distexec.ops.elementwise import Elementwise

_DOUBLE = np.dtype(np.float64)
_SOURCE = """
int kernel(array **arrays, long count) {{
    const {real} *x = arrays[0]->data;
    {real} *result = arrays[1]->data;
    #pragma omp simd
    for (long n = 0; n < count; n++) result[n] = {value};
    return 0;
}}
"""


@dataclass(frozen=True)
class LoneFunction(Elementwise):
    source: str

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        (x,), (result,), kernel = inputs, outputs, compiler().loaded(self.source)
        is_in_step = x.ctypes.data == result.ctypes.data or not np.may_share_memory(x, result)
        if kernel and is_in_step and x.flags.c_contiguous and result.flags.c_contiguous:
            kernel(as_pointers([x, result]), ctypes.c_long(x.size))
        else:
            super().run(inputs, outputs)


@cache
def _lone(op: Elementwise, operands: tuple[DType, ...]) -> LoneFunction | None:
    if not operands == op.dtypes == (_DOUBLE,):
        return None
    if MATH_FUNCTIONS.get(op.name) not in vector_functions() or not is_expressible(op, op.dtypes, _DOUBLE):
        return None
    source = _SOURCE.format(real=C_TYPES[_DOUBLE], value=apply_ufunc(op.ufunc, _DOUBLE, "x[n]"))
    return LoneFunction(op.ufunc, op.dtypes, source)


def compiled_if_ready(op: Op, inputs: Types) -> Op:
    """For a function of one double, or an operation that has a substitute. The first call starts the compiler."""
    dtypes = tuple([x.dtype for x in inputs])
    compiled = _lone(op, dtypes) if type(op) is Elementwise else compiled_substitute(op, inputs)
    return compiled if compiled and compiler().if_ready(compiled.source) else op
