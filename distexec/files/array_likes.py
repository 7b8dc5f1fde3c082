"""Objects that mean more than the plain array that `np.asarray` makes of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_DEEPEST = 64
"""NumPy's most dimensions. A list may hold itself."""


def enriched_types(x: Any, depth: int = 0) -> set[type]:
    """The types that add a mask, units, labels or arithmetic of their own, among `x` and its items."""
    if not _holds_items(type(x)) or depth > _DEEPEST:
        return {type(x)} if _is_enriched(type(x)) else set()
    kinds = set(map(type, x))
    nested = (enriched_types(item, depth + 1) for item in x) if any(map(_holds_items, kinds)) else ()
    return set(filter(_is_enriched, kinds)).union(*nested)


def has_mask(x: Any) -> bool:
    return any(issubclass(kind, np.ma.MaskedArray) for kind in enriched_types(x))


def data_and_mask(x: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """The mask has the data's shape, and is `None` if nothing in `x` could be masked."""
    if not has_mask(x):
        return np.asarray(x), None
    masked = _masked(x)
    return np.asarray(masked), np.ma.getmaskarray(masked)


def _masked(x: Any) -> Any:
    """Not `np.ma.array`, which finds masks only one list deep."""
    return np.ma.stack([_masked(item) for item in x]) if _holds_items(type(x)) else np.ma.asanyarray(x)


def _holds_items(kind: type) -> bool:
    return issubclass(kind, Sequence) and not issubclass(kind, (str, bytes, memoryview))


def _is_enriched(kind: type) -> bool:
    if issubclass(kind, np.ndarray):
        return kind not in (np.ndarray, np.memmap, np.recarray)
    # Such as pandas' and xarray's. Our lazy arrays take over NumPy's functions only to do the same.
    overrides = hasattr(kind, "__array_ufunc__") or hasattr(kind, "__array_function__")
    return overrides and not issubclass(kind, np.generic) and not kind.__module__.startswith("distexec.")
