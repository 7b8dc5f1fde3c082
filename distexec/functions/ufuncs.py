"""Ufuncs, Python's operators, and the other elementwise functions."""

import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from distexec.functions.basics import FUSED, DType, assign, cast, copy, numeric, pointwise
from distexec.ops.elementwise import Cast, Elementwise, Where
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import SPELLINGS, Untraceable, spells
from distexec.trace.tracer import Tracer

_WEAK = (int, float, complex)
_BOOL = np.dtype(bool)


def _promotes_as(x: Any) -> Any:
    """The dtype of an operand, or for a Python number, which adapts to the others, its type."""
    kind = type(x)
    if kind is LazyArray or kind is np.ndarray or isinstance(x, np.generic):
        return x.dtype
    if kind in _WEAK:
        return kind
    if kind is bool:
        return _BOOL
    raise Untraceable


def _as_operand(t: Tracer, x: Any) -> Any:
    return t.lift(x) if type(x) is list or type(x) is tuple else x


@lru_cache(maxsize=4096)
def _loop(
    ufunc: np.ufunc, kinds: tuple[Any, ...], dtype: DType | None, casting: Any
) -> tuple[Elementwise, tuple[DType, ...]]:
    signature = {} if dtype is None else {"signature": (None,) * ufunc.nin + (dtype,) * ufunc.nout}
    dtypes = tuple(map(numeric, ufunc.resolve_dtypes(kinds, casting=casting, **signature)))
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
    if ufunc.signature is not None or (where is not True and out is None):
        raise Untraceable
    inputs = tuple([_as_operand(t, x) for x in inputs])
    if out is not None and any(type(target) is not LazyArray for target in out):
        raise Untraceable
    kinds = (*map(_promotes_as, inputs), *(map(_promotes_as, out) if out else (None,) * ufunc.nout))
    op, dtypes = _loop(ufunc, kinds, None if dtype is None else np.dtype(dtype), casting)
    if ufunc is np.power and (shortcut := _power_shortcut(inputs[1], dtypes[0])):
        op, inputs = Elementwise(shortcut, op.dtypes), inputs[:1]
    results = pointwise(t, op, *[cast(t, x, dtype) for x, dtype in zip(inputs, dtypes)])
    if out is None:
        return results[0].unboxed() if len(results) == 1 else tuple(result.unboxed() for result in results)
    if where is not True and t.lift(where).dtype != bool:
        raise Untraceable
    for target, result in zip(out, results):
        result = result.stretched(target.shape)
        assign(t, target, result if where is True else _where(t, where, cast(t, result, target.dtype), target))
    return out[0] if len(out) == 1 else out


def _power_shortcut(exponent: Any, dtype: DType) -> np.ufunc | None:
    """The exponents for which NumPy itself calls another function."""
    if type(exponent) is LazyArray or not isinstance(exponent, (int, float, np.integer, np.floating)):
        return None
    shortcuts: dict[Any, np.ufunc] = (
        {2: np.square, 0.5: np.sqrt, -1: np.reciprocal} if dtype.kind == "f" else {2: np.square}
    )
    return shortcuts.get(exponent)


_OPERATORS: dict[str, np.ufunc] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide},
    **{"mod": np.remainder, "pow": np.power, "lshift": np.left_shift, "rshift": np.right_shift, "matmul": np.matmul},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "invert": np.invert},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal, "neg": np.negative, "pos": np.positive, "abs": np.absolute},
}


def _spell_operator(function: Callable[..., Any], ufunc: np.ufunc, in_place: bool) -> None:
    @spells(function, how=FUSED)
    def record(t: Tracer, *operands: Any) -> Any:
        if any(type(x) in (list, tuple) for x in operands) and any(getattr(x, "is_scalar", False) for x in operands):
            raise Untraceable  # `n * [0]` repeats the list
        keywords = {"out": operands[:1]} if in_place else {}
        if ufunc is np.matmul:
            return SPELLINGS[ufunc].record(t, *operands, **keywords)
        return _call(t, ufunc, *operands, **keywords)  # type: ignore[arg-type]


for _name, _ufunc in _OPERATORS.items():
    _spell_operator(getattr(operator, f"__{_name}__"), _ufunc, in_place=False)
    if hasattr(operator, f"__i{_name}__"):
        _spell_operator(getattr(operator, f"__i{_name}__"), _ufunc, in_place=True)
_spell_operator(divmod, np.divmod, in_place=False)


@spells(np.where, how=FUSED)
def _where(t: Tracer, condition: Any, x: Any, y: Any, /) -> LazyArray:
    x, y = _as_operand(t, x), _as_operand(t, y)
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
    result = _copy(t, a) if dtype == a.dtype else pointwise(t, Cast(dtype), a)[0]
    return result.unboxed() if a.is_scalar else result
