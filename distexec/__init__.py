"""Run unchanged NumPy across MPI ranks. The names in `__all__` are the whole public API."""

from distexec.api.files import load, save
from distexec.api.jit import jit
from distexec.api.pins import on
from distexec.api.residents import put
from distexec.api.rewrites import register_rewrite
from distexec.api.session import connect, init
from distexec.errors import UsageError
from distexec.functions.task import task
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
