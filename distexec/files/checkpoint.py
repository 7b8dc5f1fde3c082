"""A checkpoint's folder. The state is replaced in one step, and says how much of the log belongs to it."""

import json
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np

from distexec.errors import UsageError
from distexec.files.atomic import atomic_write, check_writable
from distexec.files.fields import Field
from distexec.files.npy import read_npz
from distexec.files.segment_log import Extent, SegmentLog

FORMAT = 1
STATE, LOG, _MANIFEST = "distexec-state.npz", "distexec-segments.log", "manifest.json"
_LONGEST_MANIFEST = 1 << 26
_UNREADABLE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, KeyError, ValueError, RuntimeError, OSError)


class Identity(NamedTuple):
    """Whose checkpoint it is."""

    version: str
    """Of distexec."""
    model: str
    inputs: Mapping[str, str]
    """A digest of each argument, by name."""


class Saved(NamedTuple):
    identity: Identity
    segments: int
    arrays: dict[str, np.ndarray]
    """Those that were live after the last of the segments."""


class CheckpointFolder:
    """Of the files in it, only `STATE` and `LOG` are ever touched."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            path.mkdir(parents=True, exist_ok=True)
            check_writable(path / STATE)
            self.log = SegmentLog(path / LOG)
        except OSError as error:
            cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise UsageError(f"cannot keep checkpoints in {path}: {cause}; choose another folder") from None

    def refuse(self, complaint: str) -> NoReturn:
        cure = f"to start afresh, choose another folder or delete {self.path / STATE}"
        raise UsageError(f"the checkpoint in {self.path} {complaint}; {cure}") from None

    def read(self) -> Saved | None:
        """What was last saved, if anything. The log is then ready to be read."""
        if not os.path.lexists(self.path / STATE):
            if not self.log.is_ours():
                raise UsageError(f"{self.log.path} is not a checkpoint's log; move it, or choose another folder")
            return None
        try:
            manifest = self._read_manifest()
            format = manifest["format"].number()
            if format == FORMAT:
                saved, extent = self._read_state(manifest)
        except _UNREADABLE as error:
            if isinstance(error, PermissionError):
                self.refuse(f"cannot be read ({error.strerror})")
            self.refuse(f"is damaged ({str(error).split(';')[0] or 'it ends early'})")
        if format != FORMAT:
            self.refuse(f"has format {format:g}, which takes a later release of distexec")
        if not self.log.rewind(extent):
            self.refuse(f"is damaged ({LOG} is missing, cut short or changed)")
        return saved

    def _read_manifest(self) -> Field:
        with zipfile.ZipFile(self.path / STATE) as archive, archive.open(_MANIFEST) as member:
            return Field(json.loads(member.read(_LONGEST_MANIFEST), parse_int=float), Path(_MANIFEST))

    def _read_state(self, manifest: Field) -> tuple[Saved, Extent]:
        inputs = {name: field.text() for name, field in manifest["inputs"].members().items()}
        identity = Identity(manifest["distexec"].text(), manifest["model"].text(), inputs)
        extent = Extent(int(manifest["log"]["bytes"].number()), int(manifest["log"]["crc32"].number()))
        arrays = dict(read_npz(self.path / STATE))
        if list(arrays) != [field.text() for field in manifest["arrays"].items()]:  # no checksum covers a zip's index
            manifest["arrays"].fail("does not list the arrays that are there")
        return Saved(identity, int(manifest["segments"].number()), arrays), extent

    def save(self, identity: Identity, segments: int, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
        """Commit the log as it stands, with these arrays, of which only one need be in memory at a time."""
        self.log.sync()
        names = []
        with atomic_write(self.path / STATE) as file, zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays:
                names.append(name)
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
                del array
            manifest = {
                "format": FORMAT,
                "distexec": identity.version,
                "model": identity.model,
                "inputs": identity.inputs,
                "segments": segments,
                "log": {"bytes": self.log.written.nbytes, "crc32": self.log.written.crc32},
                "arrays": names,
            }
            archive.writestr(_MANIFEST, json.dumps(manifest, indent=1))
        self.log.committed = self.log.written
        self._sync_names()

    def _sync_names(self) -> None:
        """So that the new state also survives a loss of power."""
        with suppress(OSError):
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def close(self) -> None:
        self.log.close()
