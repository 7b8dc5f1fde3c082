"""Reading .safetensors files: the length of a JSON header in 8 bytes, the header, then the tensors end to end."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from distexec.errors import UsageError
from distexec.files.dataset import Contents
from distexec.files.fields import read_json
from distexec.files.stored import Layout, StoredArray, stamp_of

INDEX = ".safetensors.index.json"
_MAX_HEADER_BYTES = 100_000_000
_DTYPES = {
    "BOOL": "?",
    "BF16": "<u2",  # NumPy has no bfloat16, so these are its bits
    "C64": "<c8",
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)},
}


def files_in(folder: Path) -> list[Path]:
    """Its indices or, with none, its files of tensors."""
    shown = [path for path in sorted(folder.iterdir()) if path.name[0] != "."]
    indices, others = ([x for x in shown if x.name.lower().endswith(end)] for end in (INDEX, ".safetensors"))
    return indices or others


def contents_of_folder(folder: Path) -> Contents:
    first, *others = files_in(folder)
    if others:
        raise UsageError(f"{folder} holds both {first.name} and {others[0].name}, and no one index; name the file")
    return contents_of_index(first) if first.name.lower().endswith(INDEX) else contents_of(first)


def contents_of_index(path: Path) -> Contents:
    """A model in shards: the index gives each tensor's file."""
    found, places = Contents({}, {}), read_json(path)["weight_map"].members()
    shards = {name: contents_of(path.parent / name) for name in dict.fromkeys(x.text() for x in places.values())}
    for name, place in places.items():
        if name in (shard := shards[place.text()]).arrays:
            found.arrays[name] = shard.arrays[name]
        elif name in shard.unreadable:
            found.unreadable[name] = shard.unreadable[name]
        else:
            place.fail(f"is {place.text()}, which lacks that tensor; copy the model again")
    return found


def contents_of(path: Path) -> Contents:
    """Checked against the file's size."""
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
    kinds = {name: entry["dtype"] for name, entry in entries if name in tensors and entry["dtype"] not in _DTYPES}
    unreadable = {name: f"has the dtype {kind!r}, which NumPy lacks" for name, kind in kinds.items()}
    return Contents({name: tensor for name, tensor in tensors.items() if name not in kinds}, unreadable)


def _locate(path: Path, stamp: tuple[int, int], name: str, entry: dict[str, Any], data_start: int) -> StoredArray:
    kind, shape, (begin, end) = entry["dtype"], tuple(entry["shape"]), entry["data_offsets"]
    if kind not in _DTYPES:
        kind, shape = "U8", (end - begin,)  # only its place is checked
    if not all(type(number) is int and number >= 0 for number in (*shape, begin, end)):
        raise ValueError("sizes are natural numbers")
    tensor = StoredArray(
        str(path), stamp, Layout(data_start + begin, shape, np.dtype(_DTYPES[kind])), bfloat16=kind == "BF16"
    )
    if tensor.nbytes != end - begin:
        raise UsageError(f"{name!r} in {path} is damaged: {end - begin:,} bytes for the shape {shape}; save it again")
    np.broadcast_to(False, shape)  # raises on shapes that no array can have
    return tensor
