"""`run --devices`."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager

from distexec.api import session


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--devices",
        choices=("auto", "cpu", "gpu"),
        default="auto",
        help="auto uses GPUs where they pay; cpu never does; gpu runs on them all that they can run",
    )


@contextmanager
def applied(options: argparse.Namespace) -> Iterator[None]:
    session.current().use_devices(options.devices)
    yield
