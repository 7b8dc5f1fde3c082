"""xarray's `engine="distexec"`. xarray imports all engines to open any file, so this one is outside the package."""

from typing import Any

from xarray import Dataset
from xarray.backends import BackendEntrypoint


class Backend(BackendEntrypoint):
    description = "Open a NetCDF file whose large variables are read by distexec's ranks"
    open_dataset_parameters = (
        *("filename_or_obj", "drop_variables", "group", "mask_and_scale", "concat_characters"),
        *("decode_times", "decode_timedelta", "decode_coords", "use_cftime"),
    )

    def open_dataset(self, filename_or_obj: Any, **options: Any) -> Dataset:
        from distexec.api.datasets import open_dataset

        return open_dataset(filename_or_obj, **options)
