"""Whether `np.errstate` asks for more than a warning, which only NumPy's own loops can give."""

from collections.abc import Callable
from contextvars import Context, copy_context

import numpy as np


def _find_settings() -> Callable[[], object]:
    """In an empty context, the one variable that `np.errstate` sets."""
    with np.errstate(all="ignore"):
        (variable,) = copy_context()
    return variable.get


error_settings = Context().run(_find_settings)
"""Returns another object whenever they have changed. `np.geterr` is too slow to ask at each operation."""


def is_strict() -> bool:
    return not {"ignore", "warn"}.issuperset(np.geterr().values())
