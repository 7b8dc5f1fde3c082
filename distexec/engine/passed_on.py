"""The parts of a batch that its result still shows, and that the iterator may refill before the result is due."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from distexec.graph import Array
from distexec.trace.containers import Substitution, arrays_in
from distexec.trace.lazy import LazyArray


class PassedOn:
    def __init__(self, result: Any, arguments: Any) -> None:
        given = _real_arrays_in(arguments)
        self._copies = {
            _memory(array): array.copy()
            for array in _real_arrays_in(result)
            if any(np.may_share_memory(array, argument) for argument in given)
        }

    def restore(self, result: Any) -> Any:
        """A part that was refilled gives way to its copy. Any other stays the caller's own array, as after a call."""
        return Substitution(self._as_it_was)(result) if self._copies else result

    def _as_it_was(self, array: Any) -> Any:
        copy = None if type(array) is LazyArray else self._copies.get(_memory(array))
        return array if copy is None or copy.tobytes() == array.tobytes() else copy


def _real_arrays_in(x: Any) -> list[Array]:
    """With those that lazy ones only forward to."""
    return [
        array.within(array.cell.root.settle()) if type(array) is LazyArray else array
        for array in arrays_in(x)
        if type(array) is not LazyArray or array.cell.root.value is None
    ]


def _memory(array: Array) -> Hashable:
    return array.__array_interface__["data"][0], array.shape, array.strides, array.dtype
