"""`run --report` and `--trace`."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager

from distexec.api import session
from distexec.report.progress import progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


@contextmanager
def applied(options: argparse.Namespace) -> Iterator[None]:
    with progress("running segments") as advance:
        session.current().engine.observers.append(lambda _: advance())
        yield
