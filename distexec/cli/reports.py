"""`run --report` and `--trace`."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from distexec.api import session
from distexec.report.progress import progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


@contextmanager
def applied(options: argparse.Namespace) -> Iterator[Callable[[Any], AbstractContextManager[Any]]]:
    """Yields `watching(step)`, a context for each call of the model."""
    with progress("running segments") as advance:
        session.current().engine.observers.append(lambda _: advance())
        yield nullcontext
