"""NetCDF files, through netCDF4. Packing and fill values are decoded as xarray does."""

import functools
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from distexec.errors import UsageError
from distexec.files.dataset import Contents, Dataset, Key, complaining, library
from distexec.files.stored import stamp_of

SUFFIXES = (".nc", ".nc4")

_NUMERIC_ATTRIBUTES = ("scale_factor", "add_offset", "missing_value")
_one_at_a_time = threading.Lock()
"""The C library is not safe for threads."""


@contextmanager
def _opened(path: str | Path) -> Iterator[Any]:
    with _one_at_a_time, library("netCDF4", "netcdf").Dataset(path) as file:
        file.set_auto_maskandscale(False)
        file.set_auto_chartostring(False)
        yield file


@dataclass(frozen=True)
class Variable(Dataset):
    packed: np.dtype[Any]
    """What its stored numbers are taken for: older formats mark unsigned ones by an attribute."""
    missing: tuple[Any, ...]
    scale: Any
    offset: Any

    @contextmanager
    def opened(self) -> Iterator[Callable[[Key], Any]]:
        with _opened(self.path) as file:
            yield lambda key: self._decoded(file[self.name][key or ...])

    def _decoded(self, stored: Any) -> np.ndarray:
        values = np.asarray(stored).astype(self.packed, copy=False).astype(self.dtype, copy=False)
        for marker in self.missing:
            values[values == marker] = np.nan
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values


def contents_of(path: Path) -> Contents:
    found, stamp = Contents({}, {}), stamp_of(path)
    with complaining(path), _opened(path) as file:
        for group in (groups := [file]):
            groups += group.groups.values()
            for variable in group.variables.values():
                name = f"{group.path}/{variable.name}".lstrip("/")
                make = functools.partial(_described, str(path), stamp, name, variable)
                found.add(name, _obstacle(variable) or variable.dtype, make)
        # The library reads what is missing from the end of a classic file as zeros.
        if file.data_model.startswith("NETCDF3") and stamp[0] < (least := _least_classic_bytes(file)):
            raise UsageError(f"{path} is truncated: it needs {least:,} bytes and has {stamp[0]:,}; copy it again")
    return found


def _obstacle(variable: Any) -> str | None:
    if type(variable.datatype).__name__ == "VLType":
        return "its elements vary in length"
    texts = (key for key in _NUMERIC_ATTRIBUTES if isinstance(getattr(variable, key, 0), str))
    return next((f"its {key} is text" for key in texts), None)


def _least_classic_bytes(file: Any) -> int:
    """Of its header and its values, by the format's specification. A writer may have left room besides."""
    count, offset = 8 if file.data_model.endswith("DATA") else 4, 4 if file.data_model.endswith("CLASSIC") else 8

    def counted(x: Any) -> int:
        return count + 4 * math.ceil((len(x) if isinstance(x, (str, bytes)) else np.asarray(x).nbytes) / 4)

    def attributes(owner: Any) -> int:
        return 4 + count + sum(counted(name) + 4 + counted(owner.getncattr(name)) for name in owner.ncattrs())

    header = 12 + 3 * count + sum(counted(name) + count for name in file.dimensions) + attributes(file)
    return header + sum(
        int(counted(name) + (2 + x.ndim) * count + attributes(x) + 4 + offset + x.size * x.dtype.itemsize)
        for name, x in file.variables.items()
    )


def _described(path: str, stamp: tuple[int, int], name: str, variable: Any, stored: np.dtype[Any]) -> Variable:
    attributes = {key: variable.getncattr(key) for key in variable.ncattrs()}
    kind = {"true": "u", "false": "i"}.get(str(attributes.get("_Unsigned")), stored.kind)
    packed = np.dtype(f"{kind}{stored.itemsize}") if stored.kind in "iu" else stored
    fills = [*np.ravel(attributes.get("_FillValue", [])).astype(stored).view(packed)]
    missing = tuple(x for x in (*fills, *np.ravel(attributes.get("missing_value", []))) if x == x)
    scale, offset = (attributes.get(key) for key in ("scale_factor", "add_offset"))
    is_mask = str(attributes.get("dtype")) == "bool" and not missing  # as xarray saves one
    dtype = np.dtype(bool) if is_mask else _unpacked_dtype(packed, scale, offset, bool(missing))
    chunks = variable.chunking()
    rows = chunks[0] if isinstance(chunks, list) else 1
    return Variable(path, stamp, name, variable.shape, dtype, rows, packed, missing, scale, offset)


def _unpacked_dtype(packed: np.dtype[Any], scale: Any, offset: Any, has_gaps: bool) -> np.dtype[Any]:
    """By the CF conventions that of the scale and offset, but never too narrow for 32-bit integers with an offset."""
    if scale is None and offset is None:
        return np.result_type(packed, np.float32) if has_gaps else packed
    is_single = getattr(scale, "dtype", None) == np.float32
    if offset is not None:
        is_single &= offset.dtype == np.float32 and not (packed.kind in "iu" and packed.itemsize == 4)
    return np.dtype(np.float32 if is_single else np.float64)
