"""The namespace of the Array API standard, as lazy arrays give it. It is NumPy's, whose functions find the tracer.

Here are only those that would not: the ones that make arrays, since no hook is in a library's code, and the standard's
new names for what is spelt under an older one.
"""

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from distexec.trace.frames import guests
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import CREATORS
from distexec.trace.tracer import current_tracer


def __getattr__(name: str) -> Any:
    if name == "__path__":  # it is no package
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    member = getattr(np, name)
    return _creator(member) if id(member) in CREATORS else member


def __dir__() -> list[str]:
    return dir(np)


# Making arrays


def _check(device: Any) -> None:
    np.empty(0, device=device)


@functools.cache
def _creator(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def create(*args: Any, **keywords: Any) -> Any:
        if (tracer := current_tracer()) is None:
            return function(*args, **keywords)
        _check(keywords.pop("device", None))
        made = tracer.call(function, args, keywords)
        # For a library that mixes no kinds of arrays, this is how NumPy's become lazy. The standard lets it copy.
        must_convert = guests and type(made) is np.ndarray and keywords.get("copy") is not False
        return tracer.call(np.array, (made,), {}) if must_convert else made

    return create


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Any:
    return _creator(np.asarray)(x if type(x) is LazyArray else np.from_dlpack(x), device=device, copy=copy)


def astype(x: Any, dtype: Any, /, *, device: Any = None, **options: Any) -> Any:
    """With the options of the method too, which xarray passes on."""
    _check(device)
    return x.astype(dtype, **options)


# The standard's forms of NumPy's functions


def _undispatched(function: Any) -> Any:
    """NumPy's own code, for a function that only calls others which are spelt. Called bare, it is foreign."""
    return functools.wraps(function)(lambda *args, **keywords: function._implementation(*args, **keywords))


def _of_dtype(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, /: function(x.dtype if isinstance(x, (np.ndarray, LazyArray)) else x)


def _with_correction(function: Callable[..., Any]) -> Callable[..., Any]:
    def corrected(*args: Any, **keywords: Any) -> Any:
        if "correction" in keywords and "ddof" not in keywords:
            keywords["ddof"] = keywords.pop("correction")
        return function(*args, **keywords)

    return corrected


finfo, iinfo = _of_dtype(np.finfo), _of_dtype(np.iinfo)
std, var = _with_correction(np.std), _with_correction(np.var)
cumulative_sum, cumulative_prod = _undispatched(np.cumulative_sum), _undispatched(np.cumulative_prod)


def sort(x: Any, /, axis: Any = -1, *, descending: bool = False, stable: bool | None = None, **options: Any) -> Any:
    ordered = np.sort(x, axis, stable=stable, **options)
    return np.flip(ordered, axis) if descending else ordered


def argsort(x: Any, /, axis: Any = -1, *, descending: bool = False, **options: Any) -> Any:
    if not options and (guests or descending):  # the standard's default, though not NumPy's
        options = {"stable": True}
    if not descending:
        return np.argsort(x, axis, **options)
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, **options), axis)  # ties keep their order


def unique_values(x: Any, /) -> Any:
    """Sorted. NumPy's are not from 2.3 on, and libraries count on it."""
    return np.unique(x, equal_nan=False)


def broadcast_arrays(*arrays: Any) -> tuple[Any, ...]:
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return tuple(x if getattr(x, "shape", None) == shape else np.broadcast_to(x, shape) for x in arrays)


def _vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    if axis is None and not keepdims:
        return np.linalg.norm(np.ravel(x), ord)
    if type(axis) is int:
        return np.linalg.norm(x, ord, axis, keepdims)
    return np.linalg.vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)


def _matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return np.linalg.norm(x, ord, (-2, -1), keepdims)


def _outer(x1: Any, x2: Any, /) -> Any:
    return np.outer(x1, x2) if np.ndim(x1) == np.ndim(x2) == 1 else np.linalg.outer(x1, x2)


linalg = types.ModuleType(f"{__name__}.linalg")
vars(linalg).update(
    {name: getattr(np.linalg, name) for name in np.linalg.__all__},
    **{
        name: _undispatched(getattr(np.linalg, name)) for name in ("diagonal", "matrix_transpose", "tensordot", "trace")
    },
    matrix_norm=_matrix_norm,
    outer=_outer,
    vector_norm=_vector_norm,
)
