"""Reading and writing by index."""

import operator
from typing import Any

import numpy as np

from distexec.functions.basics import VIEW, assign, copy
from distexec.graph import View
from distexec.trace.lazy import LazyArray
from distexec.trace.probe import probe, view_of
from distexec.trace.registry import Untraceable, spells
from distexec.trace.tracer import Tracer


def _is_basic(index: Any) -> bool:
    kind = type(index)
    if kind is LazyArray:
        return bool(index.is_scalar and index.dtype.kind in "iu")
    return kind is slice or kind is int or index is None or index is ... or isinstance(index, np.integer)


def _select(array: LazyArray, key: tuple[Any, ...]) -> tuple[View, bool]:
    """The view that a basic index makes, and whether NumPy would give a scalar."""
    result = probe(array.shape)[key if any(index is ... for index in key) else (*key, ...)]
    return view_of(array.shape, result), result.ndim == 0 and not any(index is ... for index in key)


@spells(operator.getitem, how=VIEW)
def _getitem(t: Tracer, array: LazyArray, key: Any) -> Any:
    key = key if type(key) is tuple else (key,)
    if not all(map(_is_basic, key)):
        raise Untraceable
    view, is_element = _select(array, key)
    if 0 in view.shape:
        return np.empty(view.shape, array.dtype)
    selected = (copy(t, array) if array.is_scalar else array).through(view)
    if not is_element:
        return selected
    value, view = t.read(selected)
    return copy(t, selected).unboxed() if value.host is None else value.host[view.starts]


@spells(operator.setitem, how="tiled, in place")
def _setitem(t: Tracer, array: LazyArray, key: Any, value: Any) -> None:
    key = key if type(key) is tuple else (key,)
    if array.is_scalar or not all(map(_is_basic, key)):
        raise Untraceable
    view, is_element = _select(array, key)
    if 0 in view.shape or (is_element and np.ndim(value)):
        raise Untraceable
    assign(t, array.through(view), value)
