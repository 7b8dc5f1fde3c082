"""A checkpoint's folder. The state is replaced in one step, and says how much of the log belongs to it."""

import lzma
import os
import struct
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from distexec.errors import UsageError
from distexec.files.atomic import check_writable, temporary_beside
from distexec.files.fields import Field
from distexec.files.segment_log import Extent, SegmentLog
from distexec.files.state_file import SlabbedArray, locate_arrays, read_manifest, write_state
from distexec.files.stored import StoredArray
from distexec.files.temporary import removed_if_killed

FORMAT = 2
STATE, LOG = "distexec-state.npz", "distexec-segments.log"
_UNREADABLE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error),
    *(EOFError, KeyError, ValueError, RuntimeError, OSError),
)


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
    largest_stored: float | None
    """The tracer's setting, on which the segments depend, and which would differ on other ranks."""
    arrays: Mapping[str, StoredArray]
    """Those that were live after the last of the segments."""
    rules: Mapping[int, int]
    """For each level of the tracing rules that was in force, the number of the last segment that it traced."""


class CheckpointFolder:
    """It may hold the user's own files too. Only `STATE` and `LOG` are ever replaced."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._until_closed = ExitStack()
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
            manifest = read_manifest(self.path / STATE)
            format = manifest["format"].number()
            if format in (1, FORMAT):
                saved, extent = self._read_state(manifest, format)
        except _UNREADABLE as error:
            if isinstance(error, PermissionError):
                self.refuse(f"cannot be read ({error.strerror})")
            self.refuse(f"is damaged ({str(error).split(';')[0] or 'it ends early'})")
        if format not in (1, FORMAT):
            self.refuse(f"has format {format:g}, which takes a later release of distexec")
        if not self.log.rewind(extent):
            self.refuse(f"is damaged ({LOG} is missing, cut short or changed)")
        return saved

    def _read_state(self, manifest: Field, format: float) -> tuple[Saved, Extent]:
        inputs = {name: field.text() for name, field in manifest["inputs"].members().items()}
        identity = Identity(manifest["distexec"].text(), manifest["model"].text(), inputs)
        extent = Extent(int(manifest["log"]["bytes"].number()), int(manifest["log"]["crc32"].number()))
        largest = manifest.get("largest_stored", None)
        largest_stored = None if largest.value is None else largest.number()
        arrays = locate_arrays(self.path / STATE, manifest)
        segments = int(manifest["segments"].number())
        levels = manifest["rules"].members() if format > 1 else {"1": manifest["segments"]}
        rules = {int(level): int(last.number()) for level, last in levels.items()}
        if max(rules.values()) != segments:
            raise ValueError("its rules do not cover its segments")
        return Saved(identity, segments, largest_stored, arrays, rules), extent

    def hold_state(self) -> Path | None:
        """A hard link to the present state, which outlasts later saves. `None` on a file system without links."""
        link = temporary_beside(self.path.absolute() / STATE)
        self._until_closed.enter_context(removed_if_killed(link))
        self._until_closed.callback(link.unlink, missing_ok=True)
        with suppress(OSError):
            os.link(os.path.realpath(self.path / STATE), link)
            return link
        return None

    def save(
        self, identity: Identity, rules: Mapping[int, int], largest_stored: float | None, arrays: Iterable[SlabbedArray]
    ) -> None:
        """Commit the log as it stands, with these arrays."""
        self.log.sync()
        manifest = {
            "format": FORMAT,
            "distexec": identity.version,
            "model": identity.model,
            "inputs": identity.inputs,
            "segments": max(rules.values()),
            "rules": {str(level): last for level, last in rules.items()},
            "largest_stored": largest_stored,
            "log": {"bytes": self.log.written.nbytes, "crc32": self.log.written.crc32},
        }
        write_state(self.path / STATE, manifest, arrays)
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
        self._until_closed.close()
        self.log.close()
