"""Running reductions in C, in NumPy's order. NumPy walks down one line at a time, and over few lines keeps the GIL."""

from __future__ import annotations

from ctypes import py_object
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distexec.graph import Arrays, ArrayType
from distexec.kernels.c_expressions import REAL_DTYPES, DType, apply_ufunc, variable_type
from distexec.kernels.c_loops import Loop, array_variables, block, element, nested
from distexec.kernels.compiler import compiler
from distexec.kernels.kernel import Compiled
from distexec.ops.reduction import Accumulate

_UFUNCS = (np.add, np.multiply, np.maximum, np.minimum, np.logical_and, np.logical_or)


@dataclass(frozen=True)
class Scan(Accumulate, Compiled):
    dtype: DType
    ndim: int

    @staticmethod
    def of(op: Accumulate, operand: ArrayType) -> Scan | None:
        is_expressible = op.ufunc in _UFUNCS and operand.dtype in REAL_DTYPES
        return Scan(op.ufunc, op.axis, operand.dtype, len(operand.shape)) if is_expressible else None

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        if (function := compiler().function(self.source)) is None:
            super().run(inputs, outputs)
        else:
            function(py_object(inputs[0]), py_object(outputs[0]))

    @cached_property
    def source(self) -> str:
        loops = [Loop(axis, f"n0_{axis}", 0, False) for axis in range(self.ndim)]
        here, along, type = [loop.variable for loop in loops], f"i{self.axis}", variable_type(self.dtype)
        before = [f"({along} - 1)" if variable == along else variable for variable in here]
        operand, result = element(0, here), element(1, here)
        fold = [f"const {type} x = {operand};", f"total = {apply_ufunc(self.ufunc, self.dtype, 'total', 'x')};"]
        fold.append(f"{result} = total;")
        rest, inner = f"for ({along} = 1; {along} < n0_{self.axis}; {along}++)", loops[self.axis + 1 :]
        if inner:  # a row at a time, in vectors
            row = ["#pragma omp simd", *nested(inner[-1:], [f"{type} total = {element(1, before)};", *fold])]
            line = [*nested(inner, [f"{result} = {operand};"]), *block(rest, nested(inner[:-1], row))]
        else:
            line = [f"{type} total = {result} = {operand};", *block(rest, fold)]
        variables = [text for n in (0, 1) for text in array_variables(n, self.ndim, self.dtype)]
        body = [*variables, *nested(loops[: self.axis], [f"long {along} = 0;", *line]), "return 0;"]
        return "\n".join([*block("int kernel(array *a0, array *a1)", body), ""])
