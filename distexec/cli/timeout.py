"""`run --timeout`."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from distexec.api import session
from distexec.runtime.watch import stop_watch
from distexec.runtime.worker import Worker

_LONGEST_SECONDS = 1e9
"""Thirty years. Timers overflow not far above."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--timeout",
        type=positive_seconds,
        metavar="SECONDS",
        help="end a run that takes longer, and say where each rank was",
    )


@contextmanager
def applied(options: argparse.Namespace) -> Iterator[None]:
    if options.timeout is None:
        yield
        return
    cluster = session.current().cluster
    cluster.everywhere(Worker.start_watch, options.timeout)
    try:
        yield
    finally:
        cluster.everywhere(stop_watch)


def positive_seconds(text: str) -> float:
    with suppress(ValueError):
        if float(text) > 0:
            return min(float(text), _LONGEST_SECONDS)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
