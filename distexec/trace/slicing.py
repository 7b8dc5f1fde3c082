"""Basic indexing, which only makes a view. It is half of a stencil's operations, so it asks NumPy nothing."""

from typing import Any

from distexec.graph import FIXED, View
from distexec.trace.forms import BOUNDS, form_of_array
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import REJECTIONS, Untraceable

Key = tuple[Any, ...]

_ALL = slice(None)
_MOST_KNOWN = 1 << 14

_known: dict[Key, tuple[View, object]] = {}
"""By an array's form and starts, and the index: the view, with its form."""


def sliced(array: LazyArray, key: Any) -> LazyArray | None:
    """Unless the index has more than Python's own numbers and slices, is refused, or leaves a scalar or nothing."""
    question: list[Any] = [array.form or form_of_array(array), array.selection.starts]
    for index in (key := key if type(key) is tuple else (key,)):
        if type(index) is slice:
            start, stop, step = bounds = index.start, index.stop, index.step
            if type(start) not in BOUNDS or type(stop) not in BOUNDS or type(step) not in BOUNDS:
                return None
            question.append(bounds)
        elif type(index) in BOUNDS or index is ...:
            question.append(index)
        else:
            return None
    if known := _known.get(asked := tuple(question)):
        return LazyArray(array.cell, known[0], False, array.writable, known[1])
    try:
        selection = select(array.selection, key)
    except REJECTIONS:
        return None
    if array.is_scalar or not selection.shape or 0 in selection.shape:
        return None
    if len(_known) >= _MOST_KNOWN:
        _known.clear()
    _known[asked] = selection, form_of_array(view := LazyArray(array.cell, selection, False, array.writable))
    return view


def select(view: View, key: Key) -> View:
    """What a basic index makes of a view."""
    extents = view.shape
    shape: list[int] = []
    moves: list[tuple[int, int, int]] = []  # the new axis, step and start of each old one
    for index in spelt_out(key, len(extents)):
        if index is None:
            shape.append(1)
        elif type(index) is slice:
            start, stop, step = index.indices(extents[len(moves)])
            length = len(range(start, stop, step))
            moves.append((len(shape), step, start) if length != 1 else (FIXED, 0, start))
            shape.append(length)
        else:
            moves.append((FIXED, 0, range(extents[len(moves)])[index]))
    moves.append((FIXED, 0, 0))  # at index `FIXED`
    axes, steps, starts = [], [], []
    for axis, stride, origin in zip(view.axes, view.steps, view.starts):
        place, step, start = moves[axis]
        axes.append(place)
        steps.append(stride * step)
        starts.append(origin + stride * start)
    return View(tuple(shape), tuple(axes), tuple(steps), tuple(starts))


def spelt_out(key: Key, ndim: int) -> Key:
    """With whole slices for the ellipsis, and for the axes that the key leaves out."""
    missing, at = ndim, None
    for position, index in enumerate(key):
        if index is ...:
            if at is not None:
                raise Untraceable
            at = position
        elif index is not None:
            missing -= 1
    if missing < 0:
        raise Untraceable
    return key + (_ALL,) * missing if at is None else key[:at] + (_ALL,) * missing + key[at + 1 :]
