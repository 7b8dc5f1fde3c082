"""Reading a JSON file so that every complaint names the file and the field."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from math import inf
from pathlib import Path
from typing import NoReturn
from unicodedata import normalize

from distexec.errors import UsageError
from distexec.files.text import decoded


@dataclass(slots=True)
class Field:
    """A JSON value, and where it was found."""

    value: object
    file: Path
    path: str = ""

    def fail(self, complaint: str) -> NoReturn:
        raise UsageError(f"{self.file}: {self.path or 'the top level'} {complaint}")

    def __contains__(self, key: str) -> bool:
        return key in self._object()

    def __getitem__(self, key: str) -> "Field":
        if key not in self:
            self._refuse_misspelling(key)
            self.fail(f'has no "{key}"; add it')
        return self._member(key, self._object()[key])

    def get(self, key: str, default: object) -> "Field":
        if key not in self:
            self._refuse_misspelling(key)
        return self._member(key, self._object().get(key, default))

    def members(self) -> dict[str, "Field"]:
        return {key: self._member(key, value) for key, value in self._object().items()}

    def items(self) -> list["Field"]:
        if not isinstance(self.value, list):
            self._expected("a list")
        return [Field(item, self.file, f"{self.path}[{index}]") for index, item in enumerate(self.value)]

    def text(self) -> str:
        if not isinstance(self.value, str) or not self.value:
            self._expected("a name in quotes")
        return self.value

    def number(self, *, positive: bool = False) -> float:
        if not isinstance(self.value, float) or not self.value < inf:
            self._expected("a finite number")
        if self.value < 0:
            self.fail(f"is negative ({self.value:g}); it must be {'above 0' if positive else '0 or more'}")
        if positive and not self.value:
            self._expected("above 0")
        return self.value

    def look_up(self, known: Mapping[str, int], kind: str) -> int:
        """The number of the `kind` of thing that this field names."""
        name = self.text()
        if name not in known:
            for other, number in known.items():
                if normalize("NFC", other) == normalize("NFC", name):  # macOS spells ü as u and two dots
                    return number
            guesses = get_close_matches(name, known, n=1)
            cure = f"did you mean {guesses[0]!r}?" if guesses else f'add it to "{kind}s"'
            self.fail(f"names the unknown {kind} {name!r}; {cure}")
        return known[name]

    def _object(self) -> dict[str, object]:
        if not isinstance(self.value, dict):
            self._expected("an object")
        return self.value

    def _member(self, key: str, value: object) -> "Field":
        return Field(value, self.file, f"{self.path}.{key}" if self.path else key)

    def _refuse_misspelling(self, key: str) -> None:
        """Unknown keys are the user's own business, unless one would silently leave a default in force."""
        spellings = {found.strip().lower(): found for found in self._object()}
        for guess in get_close_matches(key, spellings, n=1, cutoff=0.8):
            self.fail(f'has {json.dumps(spellings[guess])} but no "{key}"; correct the spelling')

    def _expected(self, kind: str) -> NoReturn:
        shown = f"{self.value:g}" if isinstance(self.value, float) else json.dumps(self.value)
        self.fail(f"must be {kind}, not {shown if len(shown) <= 40 else shown[:37] + '...'}")


def read_json(file: Path) -> Field:
    """The content of a file in UTF-8, -16 or -32, with or without a byte order mark, or in Windows-1252."""

    def without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
        members: dict[str, object] = {}
        for key, value in pairs:
            if key in members and members[key] != value:
                raise UsageError(f"{file}: an object gives {key!r} two values; remove one")
            members[key] = value
        return members

    try:
        text = decoded(file.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    if not text.strip():
        raise UsageError(f"{file}: the file is empty")
    try:
        return Field(json.loads(text, object_pairs_hook=without_repeats, parse_int=float), file)
    except json.JSONDecodeError as error:
        nearby = text[max(0, error.pos - 10) : error.pos + 10]
        where = f"line {error.lineno}, column {error.colno}, near {nearby!r}"
        raise UsageError(f"{file}: not valid JSON at {where}: {error.msg}") from None
    except RecursionError:
        raise UsageError(f"{file}: the JSON is nested too deeply") from None
