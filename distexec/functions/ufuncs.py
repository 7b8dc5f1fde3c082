"""Ufuncs, Python's operators, and the other elementwise functions."""

import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from distexec.functions import masks
from distexec.functions.basics import FUSED, DType, assign, cast, copy, numeric, pointwise
from distexec.ops.elementwise import Elementwise, Where
from distexec.trace.lazy import NUMPY_NUMBERS, LazyArray
from distexec.trace.registry import FIRST_OPERAND, SPELLINGS, Untraceable, spells
from distexec.trace.rules import Rules
from distexec.trace.tracer import Tracer

_WEAK = (int, float, complex)
_SEQUENCES = frozenset({list, tuple})
_BOOL = np.dtype(bool)


def _promotes_as(x: Any) -> Any:
    """The dtype of an operand, or for a Python number, which adapts to the others, its type."""
    kind = type(x)
    if kind is LazyArray:
        return x.cell.type.dtype
    if kind in _WEAK:
        return kind
    if kind is np.ndarray or isinstance(x, np.generic):
        return x.dtype
    if kind is bool:
        return _BOOL
    raise Untraceable


def _as_operand(t: Tracer, x: Any) -> Any:
    return t.lift(x) if type(x) in _SEQUENCES else x


@lru_cache(maxsize=4096)
def _loop(
    ufunc: np.ufunc, kinds: tuple[Any, ...], out: DType | None, dtype: DType | None, casting: Any
) -> tuple[Elementwise, tuple[DType, ...]]:
    signature: dict[str, Any] = {} if dtype is None else {"signature": (None,) * ufunc.nin + (dtype,) * ufunc.nout}
    dtypes = tuple(map(numeric, ufunc.resolve_dtypes(kinds + (out,) * ufunc.nout, casting=casting, **signature)))
    return Elementwise(ufunc, dtypes[ufunc.nin :]), dtypes[: ufunc.nin]


@spells("ufunc.__call__", how=FUSED)
def _call(
    t: Tracer,
    ufunc: np.ufunc,
    *inputs: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Any:
    if ufunc.signature is not None:
        raise Untraceable
    if not _SEQUENCES.isdisjoint(map(type, inputs)):
        inputs = tuple(_as_operand(t, x) for x in inputs)
    if out is None and where is True:
        return _new(_apply(t, ufunc, inputs, None, dtype, casting))
    if out is None or len(out) > 1 or (where is not True and ufunc is np.power):  # which may raise where it is masked
        raise Untraceable
    return _into(t, out[0], ufunc, inputs, where, dtype, casting)


def _apply(
    t: Tracer, ufunc: np.ufunc, inputs: Any, out: DType | None = None, dtype: Any = None, casting: str = "same_kind"
) -> list[LazyArray]:
    dtype = dtype if dtype is None else np.dtype(dtype)
    op, dtypes = _loop(ufunc, tuple(map(_promotes_as, inputs)), out, dtype, casting)
    if ufunc is np.power and (shortcut := _power_shortcut(inputs[1], dtypes[0])):
        op, inputs = Elementwise(shortcut, op.dtypes), inputs[:1]
    elif dtype is None and ufunc.nout == 1 and ufunc is not np.power:
        inputs = _with_numbers_converted(t, inputs, dtypes)
    operands = [cast(t, x, wanted) for x, wanted in zip(inputs, dtypes)]
    results = pointwise(t, op, *operands)
    if op.ufunc is np.power and t.rules >= Rules.BOUNDARY and _may_be_a_root(inputs[1], results[0]):
        base, exponent = operands
        (is_half,) = _apply(t, np.equal, (exponent, 0.5))
        return pointwise(t, Where(), is_half, *pointwise(t, Elementwise(np.sqrt, op.dtypes), base), *results)
    return results


def _with_numbers_converted(t: Tracer, inputs: Any, dtypes: tuple[DType, ...]) -> Any:
    """Beside lazy arrays that can be read as they are, NumPy's numbers take the loop's dtype without a step."""
    if NUMPY_NUMBERS.isdisjoint(map(type, inputs)):
        return inputs
    for x, dtype in zip(inputs, dtypes):
        is_ready = type(x) is LazyArray and x.cell.tracer is t and x.cell.value is not None and x.dtype == dtype
        if not is_ready and type(x) not in NUMPY_NUMBERS and type(x) not in _WEAK:
            return inputs
    return [dtype.type(x) if type(x) in NUMPY_NUMBERS else x for x, dtype in zip(inputs, dtypes)]


def _new(results: list[LazyArray]) -> Any:
    return results[0].unboxed() if len(results) == 1 else tuple(result.unboxed() for result in results)


def _into(t: Tracer, target: Any, ufunc: np.ufunc, inputs: Any, where: Any = True, *options: Any) -> Any:
    if type(target) is not LazyArray or not target.writable:
        raise Untraceable
    result = _apply(t, ufunc, inputs, target.cell.type.dtype, *options)[0].stretched(target.selection.shape)
    if where is not True:
        mask = t.lift(where).stretched(target.shape)
        if mask.dtype != bool:
            raise Untraceable
        result = _where(t, mask, cast(t, result, target.dtype), target)
    assign(t, target, result)
    return target


def _power_shortcut(exponent: Any, dtype: DType) -> np.ufunc | None:
    """The exponents for which NumPy itself calls another function."""
    if type(exponent) is LazyArray or not isinstance(exponent, (int, float, np.integer, np.floating)):
        return None
    shortcuts: dict[Any, np.ufunc] = (
        {2: np.square, 0.5: np.sqrt, -1: np.reciprocal} if dtype.kind == "f" else {2: np.square}
    )
    return shortcuts.get(exponent)


def _may_be_a_root(exponent: Any, result: LazyArray) -> bool:
    """NumPy takes that shortcut for any one exponent of many bases. A root differs from a power at -0.0 and -inf."""
    is_single = type(exponent) in (LazyArray, np.ndarray) and exponent.size == 1 < result.size
    return is_single and exponent.dtype.kind == "f" and result.dtype.char in "fd"


_OPERATORS: dict[str, np.ufunc] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide},
    **{"mod": np.remainder, "pow": np.power, "lshift": np.left_shift, "rshift": np.right_shift, "matmul": np.matmul},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "invert": np.invert},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal, "neg": np.negative, "pos": np.positive, "abs": np.absolute},
}


def _is_python_float(t: Tracer, x: LazyArray) -> bool:
    return x.is_scalar and x.dtype == float and t.rules >= Rules.BOUNDARY


def _spell_operator(function: Callable[..., Any], ufunc: np.ufunc, in_place: bool) -> None:
    @spells(function, how=FUSED, first_operand=FIRST_OPERAND.get(ufunc, 0))
    def record(t: Tracer, *operands: Any) -> Any:
        if ufunc is np.matmul:
            if in_place and np.ndim(operands[1]) < 2:
                raise Untraceable
            return SPELLINGS[ufunc].record(t, *operands, **({"out": operands[:1]} if in_place else {}))
        if type(operands[0]) is complex and _is_python_float(t, operands[-1]):
            raise Untraceable  # Python's own operator takes it, and its result adapts to the next operand's dtype
        left, right = operands[0], operands[-1]
        if type(left) in _SEQUENCES or type(right) in _SEQUENCES:
            if getattr(left, "is_scalar", False) or getattr(right, "is_scalar", False):
                raise Untraceable  # `n * [0]` repeats the list
            operands = _as_operand(t, left), _as_operand(t, right)
        if ufunc is np.power and _promotes_as(operands[0]) == _BOOL:
            raise Untraceable  # `mask ** 2` has another dtype than `np.power(mask, 2)`
        return _into(t, left, ufunc, operands) if in_place else _new(_apply(t, ufunc, operands))


for _name, _ufunc in _OPERATORS.items():
    _spell_operator(getattr(operator, f"__{_name}__"), _ufunc, in_place=False)
    if hasattr(operator, f"__i{_name}__"):
        _spell_operator(getattr(operator, f"__i{_name}__"), _ufunc, in_place=True)
_spell_operator(divmod, np.divmod, in_place=False)


@spells(np.where, how=FUSED, first_operand=0)
def _where(t: Tracer, condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return masks.nonzero(t, condition)
    x, y = (_as_operand(t, choice) for choice in choices)
    dtype = np.result_type(*(choice if type(choice) in _WEAK else _promotes_as(choice) for choice in (x, y)))
    return pointwise(t, Where(), cast(t, condition, _BOOL), cast(t, x, dtype), cast(t, y, dtype))[0]


@spells(np.copy, how=FUSED)
def _copy(t: Tracer, a: LazyArray, order: str = "K", subok: bool = False) -> LazyArray:
    return copy(t, a, order)


@spells(".copy", how=FUSED)
def _copy_method(t: Tracer, a: LazyArray, order: str = "C") -> LazyArray:
    return a if a.is_scalar else copy(t, a, order)


@spells(".astype", np.astype, how=FUSED)
def _astype(t: Tracer, a: LazyArray, dtype: Any, *, casting: Any = "unsafe", copy: bool = True) -> LazyArray:
    dtype = numeric(dtype)
    if not np.can_cast(a.dtype, dtype, casting):
        raise Untraceable
    if dtype == a.dtype and not copy:
        return a
    is_broadcast = a.selection.distinct_size < a.size  # a copy orders such axes otherwise than a ufunc does
    result = cast(t, _copy(t, a) if dtype == a.dtype or is_broadcast else a, dtype)
    return result.unboxed() if a.is_scalar else result
