"""A NetCDF file as an xarray `Dataset` whose large variables are lazy."""

import os
from pathlib import Path
from typing import Any

import xarray

from distexec.api.files import lazy
from distexec.files import netcdf
from distexec.trace.lazy import SMALLEST_SHARED


def open_dataset(path: str | os.PathLike[str], **options: Any) -> xarray.Dataset:
    """xarray reads the labels, the small variables, and any that it decodes in another way than `load`."""
    file, group = Path(path).expanduser().absolute(), (options.get("group") or "").strip("/")
    sources = netcdf.contents_of(file).arrays if options.get("mask_and_scale", True) is True else {}
    with xarray.open_dataset(file, engine="netcdf4", **options) as dataset:
        for name, variable in dataset.variables.items():
            source = None if name in dataset.xindexes else sources.get(f"{group}/{name}".lstrip("/"))
            if (
                source
                and source.nbytes >= SMALLEST_SHARED
                and (source.shape, source.dtype) == (variable.shape, variable.dtype)
            ):
                variable.data = lazy(source)
            else:
                variable.load()
    return dataset
