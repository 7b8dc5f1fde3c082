"""Writing by index in C, one pick after another, with values that a kernel may make a block at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from ctypes import py_object
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distexec.graph import WHOLE, Alias, Array, Arrays, ArrayType, Op, Signature, Types, Work, without_broadcast
from distexec.kernels import c_complex
from distexec.kernels.c_expressions import C_TYPES, DType, apply_ufunc, is_expressible, variable_type
from distexec.kernels.c_lines import Lines, Loop, array_variables, block, element, nested
from distexec.kernels.compiler import compiler
from distexec.kernels.kernel import Compiled, Kernel
from distexec.ops.call import Call
from distexec.ops.elementwise import Elementwise
from distexec.ops.picking import ByIndex, Picking

BLOCK_BYTES = 256 << 10
"""Of values: they stay in the second-level cache, and outweigh the Python around them."""


@dataclass(frozen=True)
class Scatter(Compiled):
    """What `call` does, be it `a[i] = x`, `ufunc.at` or `bincount` with weights.

    The operands are the call's. With a feeder, that one's operands take the place of the last, which are the values.
    """

    call: Call
    how: ByIndex
    types: Types
    """Of the call's operands. Only their dtypes and numbers of axes count."""
    feeder: Kernel | None = None

    @staticmethod
    def of(call: Call, inputs: Types) -> Scatter | None:
        if any(type.dtype not in C_TYPES for type in inputs):
            return None
        if call.function is np.bincount:
            fits = len(inputs) == 2 and inputs[0].dtype.kind in "iu"
            return Scatter(call, ByIndex((0,), 1, True, np.add), inputs) if fits else None
        how = getattr(Picking.of(call, inputs), "how", None)
        if not isinstance(how, ByIndex) or not how.writes or len(inputs) != how.arrays + 2:
            return None
        dtype, ufunc = inputs[0].dtype, how.ufunc
        if ufunc is None:
            return Scatter(call, how, inputs) if inputs[-1].dtype == dtype else None
        if not is_expressible(Elementwise(ufunc, (dtype,)), [dtype, dtype], dtype):
            return None
        is_in_own_dtype = ufunc.resolve_dtypes((dtype, inputs[-1].dtype, None)) == (dtype,) * 3
        return Scatter(call, how, inputs) if is_in_own_dtype else None

    @property
    def _arity(self) -> int:
        """Of the operands before the values."""
        return len(self.types) - 1

    def _call_types(self, inputs: Types) -> Types:
        return inputs[: self._arity] + self.feeder.result_types(inputs[self._arity :]) if self.feeder else inputs

    def result_types(self, inputs: Types) -> Types:
        return self.call.result_types(self._call_types(inputs))

    def signature(self, inputs: Types) -> Signature:
        if self.feeder is None:
            return self.call.signature(inputs)
        if self.call.mutates:
            return super().signature(inputs)
        signature = self.call.signature(self._call_types(inputs))
        fed = self.feeder.signature(inputs[self._arity :]).inputs
        return signature._replace(inputs=((0,), *(tuple(WHOLE if loop else 0 for loop in dims) for dims in fed)))

    def work(self, inputs: Types) -> Sequence[Work]:
        own = self.call.work(self._call_types(inputs))
        return [*own, *self.feeder.work(inputs[self._arity :])] if self.feeder else own

    def traffic(self, inputs: Types, in_place: bool) -> int | None:
        return self.call.traffic(self._call_types(inputs), in_place)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        (result,), first = outputs, int(self.call.mutates)
        if result is not inputs[0]:
            result[...] = inputs[0] if self.call.mutates else 0
        operands = [_copy(x) if np.may_share_memory(x, result) else x for x in inputs[first:]]
        indices, table = operands[: self.how.arrays], result.transpose(self.how.order)
        function = compiler().function(self.source)
        for rows, values in self._blocks(operands[self.how.arrays :], len(indices[0])):
            arrays = [table, *(index[rows] for index in indices), values]
            if function is None or function(*map(py_object, arrays)):
                self._with_numpy(result, indices, rows, values)

    def _blocks(self, operands: Arrays, count: int) -> Iterator[tuple[slice, Array]]:
        if self.feeder is None:
            yield slice(None), operands[0]
            return
        types = tuple(ArrayType(x.shape, x.dtype) for x in operands)
        (values,), follows = self.feeder.result_types(types), self.feeder.signature(types).inputs
        step = max(BLOCK_BYTES * count // values.nbytes, 1)
        scratch = np.empty((min(step, count), *values.shape[1:]), values.dtype)
        for start in range(0, count, step):
            rows, part = slice(start, start + step), scratch[: count - start]
            keys = [(*(slice(None) if loop else rows for loop in dims), ...) for dims in follows]
            self.feeder.run([x[key] for x, key in zip(operands, keys)], [part])
            yield rows, part

    def _with_numpy(self, result: Array, indices: Arrays, rows: slice, values: Array) -> None:
        """Until the C is compiled, and for the error where that has met an index out of range."""
        picks: Any = [index[rows] for index in indices]
        if self.call.mutates:
            try:
                self.call.run([result, *picks, values], [result])
            except IndexError:
                self.how.points(indices, result.shape)  # names the index that NumPy would, of all blocks
                raise
        elif picks[0].min() < 0:
            np.bincount(picks[0])
        else:
            np.add.at(result, picks[0], values.astype(result.dtype, copy=False))

    @cached_property
    def source(self) -> str:
        """The function returns 1 at the first index that is out of range."""
        count, values, dtype = self.how.arrays, self.types[-1], self.call.types[0].dtype
        index = self.types[-2]
        picks, last = len(index.shape), count + 1
        arrays = [ArrayType(self.call.types[0].shape, dtype), *[index] * count, values]
        lines = [line for n, (shape, own) in enumerate(arrays) for line in array_variables(n, len(shape), own)]
        loops = [Loop(axis, f"n{last}_{axis}", 0, False) for axis in range(len(values.shape))]
        variables, locate = [loop.variable for loop in loops], []
        for n in range(count):
            locate.append(f"long j{n} = {element(n + 1, variables[:picks])};")
            locate += [f"j{n} += j{n} < 0 ? n0_{n} : 0;"] * self.call.mutates
            locate.append(f"if ((uint64_t)j{n} >= (uint64_t)n0_{n}) return 1;")
        target = element(0, [*(f"j{n}" for n in range(count)), *variables[picks:]])
        write = [
            f"const {variable_type(dtype)} old = {target}, new = {element(last, variables)};",
            *_stored(target, self.how.ufunc, dtype),
        ]
        lines += [*nested(loops[:picks], locate + nested(loops[picks:], write)), "return 0;"]
        function = block(f"int kernel({', '.join(f'array *a{n}' for n in range(len(arrays)))})", lines)
        return c_complex.definitions() * (dtype.kind == "c") + "\n".join([*function, ""])

    @property
    def parts(self) -> Sequence[Op]:
        return [self.feeder] if self.feeder else []

    @property
    def alias(self) -> Alias:
        return self.call.alias

    @property
    def can_raise(self) -> bool:
        return self.call.can_raise

    @property
    def name(self) -> str:
        return f"{self.call.name}{{{self.feeder.name}}}" if self.feeder else self.call.name


def _stored(target: str, ufunc: np.ufunc | None, dtype: DType) -> Lines:
    """From the variables `old` and `new`."""
    if ufunc in (np.maximum, np.minimum) and dtype.kind == "f":  # as one statement, it would be a branch on the data
        return [
            f"{target} = old {'>' if ufunc is np.maximum else '<'} new ? old : new;",
            f"if (old != old) {target} = old;",
        ]
    return [f"{target} = {apply_ufunc(ufunc, dtype, 'old', 'new') if ufunc else 'new'};"]


def _copy(x: Array) -> Array:
    """It stays broadcast."""
    return np.broadcast_to(without_broadcast(x).copy(), x.shape)
