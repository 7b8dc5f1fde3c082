"""Forms: what decides how a call is recorded, without the values of its arrays or the starts of their views."""

from collections.abc import Hashable
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from distexec.trace.lazy import NUMPY_NUMBERS, ArrayRecorder, LazyArray

NUMBERS = NUMPY_NUMBERS | {bool, int, float, complex}
_LITERALS = frozenset({bool, int, str, NoneType, EllipsisType})
BOUNDS = frozenset({int, NoneType})
_MOST_FORMS, _MOST_ITEMS = 1 << 14, 64

_forms: dict[Hashable, object] = {}


class Formless(Exception):
    """An argument has no form: it is a real array, say, or a lazy one whose value has to be derived first."""


def form_of_array(array: LazyArray) -> object:
    """A token, which is quick to hash. The array keeps it."""
    if len(_forms) >= _MOST_FORMS:
        _forms.clear()
    cell, (shape, axes, steps, _) = array.cell, array.selection
    layout = shape, axes, steps, cell.type, cell.type.dtype.num, cell.strides, array.is_scalar, array.writable
    array.form = _forms.setdefault(layout, object())
    return array.form


def form_of(t: ArrayRecorder, x: Any, arrays: list[Any]) -> Hashable:
    """Equal only for arguments that no spelling can tell apart, as it can `1` and `1.0`. Collects the lazy arrays."""
    kind: Any = type(x)
    if (kind is tuple or kind is list) and len(x) <= _MOST_ITEMS:
        items: list[Hashable] = [kind]
        for item in x:
            if type(item) is slice and item.step is None and type(item.start) in BOUNDS and type(item.stop) in BOUNDS:
                items.append((item.start, item.stop))  # the commonest of all, and no other form begins with a bound
            else:
                items.append(item if type(item) in BOUNDS else form_of(t, item, arrays))
        return tuple(items)
    if kind is slice:
        start, stop, step = x.start, x.stop, x.step
        if type(start) in BOUNDS and type(stop) in BOUNDS and type(step) in BOUNDS:
            return kind, start, stop, step
    elif kind in _LITERALS:
        return kind, x
    elif kind is LazyArray:
        if x.cell.tracer is t and (value := x.cell.value) is not None and not (value.borrowed or value.is_selected):
            arrays.append(x)
            return x.form or form_of_array(x)
    elif kind in NUMBERS:
        return kind, x.tobytes() if kind in NUMPY_NUMBERS else repr(x)  # zeros of either sign are equal
    elif kind is type and x in NUMBERS:
        return kind, x
    elif issubclass(kind, np.dtype) and x.isbuiltin == 1:
        return (kind,)
    raise Formless
