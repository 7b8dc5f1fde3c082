"""Whether `np.errstate` asks for more than a warning, which only NumPy's own loops can give."""

from contextvars import Context, copy_context

import numpy as np


class ErrorState:
    """`np.geterr` is too slow to ask at each operation. Its answer lies in a context variable, so we watch those."""

    def __init__(self) -> None:
        self._context: Context | None = None
        self._strict = False

    def is_strict(self) -> bool:
        context = copy_context()
        try:
            if context == self._context:
                return self._strict
        except ValueError:  # some other variable holds an array
            pass
        self._context, self._strict = context, not {"ignore", "warn"}.issuperset(np.geterr().values())
        return self._strict
