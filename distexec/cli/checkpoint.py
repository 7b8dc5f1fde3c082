"""`run --checkpoint`."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from distexec.cli.model_file import Model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


@contextmanager
def applied(options: argparse.Namespace, models: Sequence[Model]) -> Iterator[None]:
    yield
