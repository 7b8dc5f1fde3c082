"""Run unchanged NumPy across MPI ranks. The names in `__all__` are the whole public API."""

import importlib
from typing import TYPE_CHECKING

from distexec.errors import UsageError
from distexec.version import __version__

__all__ = [
    "UsageError",
    "__version__",
    "connect",
    "init",
    "jit",
    "load",
    "on",
    "put",
    "register_rewrite",
    "save",
    "task",
]

_HOMES = {
    **{"load": "api.files", "save": "api.files", "jit": "api.jit", "on": "api.pins", "put": "api.residents"},
    **{"register_rewrite": "api.rewrites", "connect": "api.session", "init": "api.session", "task": "functions.task"},
}

if TYPE_CHECKING:
    from distexec.api.files import load, save
    from distexec.api.jit import jit
    from distexec.api.pins import on
    from distexec.api.residents import put
    from distexec.api.rewrites import register_rewrite
    from distexec.api.session import connect, init
    from distexec.functions.task import task
else:

    def __getattr__(name: str) -> object:
        """Each is imported when it is first used, so that a rank that only serves never loads the tracer."""
        if name not in _HOMES:
            raise AttributeError(f"module 'distexec' has no attribute {name!r}")
        globals()[name] = found = getattr(importlib.import_module(f"distexec.{_HOMES[name]}"), name)
        return found

    def __dir__() -> list[str]:
        return __all__
