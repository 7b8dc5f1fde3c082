"""`--checkpoint`."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from distexec.api import session
from distexec.errors import UsageError

if TYPE_CHECKING:
    from distexec.cli.model_file import Model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--checkpoint", metavar="DIR", help="save the run's state here, and resume from it")
    parser.add_argument(
        "--checkpoint-interval",
        type=float,
        metavar="SECONDS",
        help="between saves; by default a tenth of the time so far, from 1 s to 10 minutes",
    )


@contextmanager
def applied(options: argparse.Namespace, program: "bytes | Sequence[Model]", words: Sequence[str]) -> Iterator[None]:
    """For a script's source and arguments, or for models and their files."""
    interval = options.checkpoint_interval
    if interval is not None and (options.checkpoint is None or not interval >= 0):
        raise UsageError("--checkpoint-interval must be at least 0, and needs --checkpoint DIR")
    if options.checkpoint is None:
        yield
        return
    if not options.checkpoint:  # as from a shell variable that is not set
        raise UsageError("--checkpoint needs the name of a folder")
    from distexec.checkpoints.runner import checkpointed  # other runs start sooner without these
    from distexec.cli.identities import of_models, of_script
    from distexec.files.checkpoint import CheckpointFolder

    with closing(CheckpointFolder(Path(options.checkpoint))) as folder:
        identity = of_script(program, words) if isinstance(program, bytes) else of_models(words, program)
        with checkpointed(session.current(), folder, identity, interval):
            yield
