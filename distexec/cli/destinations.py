"""Checking, before any work, the files that a command is to write."""

import os
from collections.abc import Mapping
from pathlib import Path

from distexec.errors import UsageError
from distexec.files import zarr_stores
from distexec.files.atomic import check_writable


def check_destinations(destinations: Mapping[str, str | None], others: Mapping[str, str | None]) -> None:
    """Each can be written, and is none of the other files. Both are keyed by what the user would call them."""
    taken = {os.path.realpath(path): name for name, path in others.items() if path}
    for flag, path in destinations.items():
        if path is not None:
            is_store = flag == "--output" and Path(path).suffix.lower() == zarr_stores.SUFFIX
            zarr_stores.check_replaceable(Path(path)) if is_store else check_writable(path)
            is_device = os.path.exists(path) and not os.path.isfile(path)
            if (name := taken.setdefault(os.path.realpath(path), flag)) != flag and not is_device:
                raise UsageError(f"{flag} would overwrite {name}; choose another path than {path}")
