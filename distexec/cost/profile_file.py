"""A profile as JSON."""

import os
from pathlib import Path

from distexec.cost.profile import Profile
from distexec.errors import UsageError


def read_profile(path: str | os.PathLike[str]) -> Profile:
    try:
        return Profile.from_json(Path(path).read_bytes())
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{path} is not a usable profile ({type(error).__name__}: {error})") from None
