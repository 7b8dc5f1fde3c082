"""Reading .safetensors files: the length of a JSON header in 8 bytes, the header, then the tensors end to end."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from distexec.errors import UsageError
from distexec.files.memory import check_fits
from distexec.files.stored import Layout, StoredArray, stamp_of

_MAX_HEADER_BYTES = 100_000_000
_DTYPES = {
    "BOOL": "?",
    "BF16": "<u2",  # NumPy has no bfloat16, so these are its bits
    "C64": "<c8",
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)},
}


def read_safetensors(path: Path, notify: Callable[[str], None]) -> list[tuple[str, np.ndarray]]:
    tensors = locate_tensors(path)
    check_fits(path, sum(tensor.nbytes * (2 if tensor.bfloat16 else 1) for tensor in tensors.values()))
    if any(tensor.bfloat16 for tensor in tensors.values()):
        notify(f"{path}: read bfloat16 tensors as float32, which holds them exactly")
    return [(name, tensor.read_all()) for name, tensor in tensors.items()]


def locate_tensors(path: Path) -> dict[str, StoredArray]:
    """The file's table of contents, checked against its size. Reads no tensor."""
    size, _ = stamp = stamp_of(path)
    with path.open("rb") as file:
        header_bytes = int.from_bytes(file.read(8), "little")
        if header_bytes > min(size - 8, _MAX_HEADER_BYTES):
            raise UsageError(f"{path} is truncated or not a .safetensors file; copy or save it again")
        header = file.read(header_bytes)
    position = 8 + header_bytes
    try:
        entries = json.loads(header).items()
        tensors = {
            name: _locate(path, stamp, name, entry, position) for name, entry in entries if name != "__metadata__"
        }
    except UsageError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise UsageError(f"{path} has a damaged header; copy or save it again") from None

    for tensor in sorted(tensors.values(), key=lambda tensor: (tensor.layout.offset, tensor.nbytes)):
        if tensor.layout.offset != position:
            raise UsageError(f"{path} is damaged: its tensors overlap or leave a gap; copy or save it again")
        position += tensor.nbytes
    if position != size:
        fault = "truncated" if position > size else "damaged"
        raise UsageError(f"{path} is {fault}: its header claims {position:,} bytes of {size:,}; copy or save it again")
    return tensors


def _locate(path: Path, stamp: tuple[int, int], name: str, entry: dict[str, Any], data_start: int) -> StoredArray:
    kind, shape, (begin, end) = entry["dtype"], tuple(entry["shape"]), entry["data_offsets"]
    if kind not in _DTYPES:
        raise UsageError(f"{name!r} in {path} has the dtype {kind!r}, which NumPy lacks; save it as float32")
    if not all(type(number) is int and number >= 0 for number in (*shape, begin, end)):
        raise ValueError("sizes are natural numbers")
    tensor = StoredArray(
        str(path), stamp, Layout(data_start + begin, shape, np.dtype(_DTYPES[kind])), bfloat16=kind == "BF16"
    )
    if tensor.nbytes != end - begin:
        raise UsageError(f"{name!r} in {path} is damaged: {end - begin:,} bytes for the shape {shape}; save it again")
    np.broadcast_to(False, shape)  # raises on shapes that no array can have
    return tensor
