"""A base for the values that key the planner's caches. They may be large, and are looked up often."""

from collections.abc import Hashable
from dataclasses import fields
from functools import cached_property
from typing import Any


class Keyed:
    """For frozen dataclasses. The hash is worked out once, and nothing that is cached gets pickled."""

    def _fields(self) -> tuple[Any, ...]:
        return tuple([getattr(self, field.name) for field in fields(self)])  # type: ignore[arg-type]

    @cached_property
    def key(self) -> Hashable:
        return self._fields()

    @cached_property
    def _hash(self) -> int:
        return hash(self.key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, type(self)) and self._hash == other._hash and self.key == other.key)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._fields()
