"""A checkpoint's state: a .npz file with a manifest. No array of it need be in memory whole."""

import json
import struct
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from distexec.files.atomic import atomic_write
from distexec.files.fields import Field
from distexec.files.npy import check_header
from distexec.files.stored import StoredArray, stamp_of

_MANIFEST = "manifest.json"
_LONGEST_MANIFEST = 1 << 26
_LOCAL_HEADER = struct.Struct("<26xHH")
"""Of a zip's member. It ends in the lengths of the name and of the extra field, which the data follow."""


class SlabbedArray(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    slabs: Iterable[np.ndarray]
    """C-ordered, and together the array in C order."""


def write_state(path: Path, manifest: Mapping[str, Any], arrays: Iterable[SlabbedArray]) -> None:
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        names = []
        for name, shape, dtype, slabs in arrays:
            names.append(name)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy_format.write_array_header_1_0(member, {"descr": dtype.str, "fortran_order": False, "shape": shape})
                for slab in slabs:
                    member.write(slab.reshape(-1).view(np.uint8).data)
        archive.writestr(_MANIFEST, json.dumps({**manifest, "arrays": names}, indent=1))


def read_manifest(path: Path) -> Field:
    with zipfile.ZipFile(path) as archive, archive.open(_MANIFEST) as member:
        return Field(json.loads(member.read(_LONGEST_MANIFEST), parse_int=float), Path(_MANIFEST))


def locate_arrays(path: Path, manifest: Field) -> dict[str, StoredArray]:
    """Reads them all once, to try their checksums."""
    found = {}
    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        if (damaged := archive.testzip()) is not None:
            raise zipfile.BadZipFile(f"{damaged} fails its checksum")
        for name in (field.text() for field in manifest["arrays"].items()):
            member = archive.getinfo(f"{name}.npy")
            file.seek(member.header_offset)
            start = file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), 1)
            layout, *_ = check_header(file, member.file_size, member.filename)
            found[name] = StoredArray(str(path), stamp_of(file.fileno()), layout._replace(offset=start + layout.offset))
    return found
