"""`run --timeout`."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


@contextmanager
def applied(options: argparse.Namespace) -> Iterator[None]:
    yield
