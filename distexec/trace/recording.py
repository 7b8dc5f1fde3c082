"""What spellings record with, whether for the tracer or for the draft of a recipe."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from distexec.graph import Array, Op, Types, View
from distexec.trace.lazy import LazyArray, is_traceable
from distexec.trace.registry import Untraceable
from distexec.trace.values import Value


class Recording(ABC):
    @abstractmethod
    def call(self, function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any: ...

    @abstractmethod
    def record(self, op: Op, inputs: list[tuple[Value, View]], types: Types = ()) -> list[Value]: ...

    @abstractmethod
    def fresh(self, value: Value, selection: View | None = None) -> LazyArray: ...

    @abstractmethod
    def read(self, array: LazyArray) -> tuple[Value, View]: ...

    @abstractmethod
    def capture(self, array: Array) -> tuple[Value, View]: ...

    def index(self, array: LazyArray, key: Any) -> Any:
        return self.call(operator.getitem, (array, key), {})

    def apply(self, op: Op, *arrays: LazyArray) -> LazyArray:
        return self.fresh(self.record(op, [self.read(array) for array in arrays])[0])

    def apply_all(self, op: Op, *arrays: LazyArray) -> list[LazyArray]:
        return [self.fresh(value) for value in self.record(op, [self.read(array) for array in arrays])]

    def lift(self, x: Any) -> LazyArray:
        """An operand as a lazy array, to be read but neither written nor returned."""
        if type(x) is LazyArray:
            return x
        if type(x) in (list, tuple):
            x = self.call(np.array, (x,), {})
            if type(x) is LazyArray:
                return x
        elif isinstance(x, (int, float, complex, np.generic)):
            x = np.array(x)
        if not is_traceable(x):
            raise Untraceable
        return self.fresh(*self.capture(x))
