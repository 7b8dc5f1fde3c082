"""Telling what kind of collection of arrays a path is, and listing it without reading any array."""

from collections.abc import Callable
from pathlib import Path

from distexec.files import hdf5, netcdf, safetensors, zarr_stores
from distexec.files.dataset import Contents

KINDS = "a .safetensors, .h5, .nc or .zarr"


def lister_of(path: Path) -> Callable[[Path], Contents] | None:
    suffix = path.suffix.lower()
    if suffix == zarr_stores.SUFFIX or zarr_stores.is_store(path):
        return zarr_stores.contents_of
    if path.is_dir():
        return safetensors.contents_of_folder if safetensors.files_in(path) else None
    if path.name.lower().endswith(safetensors.INDEX):
        return safetensors.contents_of_index
    by_suffix = dict.fromkeys(hdf5.SUFFIXES, hdf5.contents_of) | dict.fromkeys(netcdf.SUFFIXES, netcdf.contents_of)
    return safetensors.contents_of if suffix == ".safetensors" else by_suffix.get(suffix)
