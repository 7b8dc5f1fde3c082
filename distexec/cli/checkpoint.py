"""`--checkpoint`."""

import argparse
import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from distexec.api import session
from distexec.checkpoints.digests import digest
from distexec.checkpoints.runner import checkpointed
from distexec.cli.model_file import Model, split_model
from distexec.errors import UsageError
from distexec.files.checkpoint import CheckpointFolder, Identity
from distexec.files.names import distinctly_named
from distexec.version import __version__


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--checkpoint", metavar="DIR", help="save the run's state here, and resume from it")
    parser.add_argument(
        "--checkpoint-interval",
        type=float,
        metavar="SECONDS",
        help="between saves; by default a tenth of the time so far, from 1 s to 10 minutes",
    )


@contextmanager
def applied(options: argparse.Namespace, identity: Callable[[], Identity]) -> Iterator[None]:
    interval = options.checkpoint_interval
    if interval is not None and (options.checkpoint is None or not interval >= 0):
        raise UsageError("--checkpoint-interval must be at least 0, and needs --checkpoint DIR")
    if options.checkpoint is None:
        yield
        return
    if not options.checkpoint:  # as from a shell variable that is not set
        raise UsageError("--checkpoint needs the name of a folder")
    with (
        closing(CheckpointFolder(Path(options.checkpoint))) as folder,
        checkpointed(session.current(), folder, identity(), interval),
    ):
        yield


def of_script(source: bytes, arguments: Sequence[str]) -> Identity:
    return Identity(__version__, digest(_bare(source)).hex(), {"sys.argv": digest(list(arguments)).hex()})


def of_models(specs: Sequence[str], models: Sequence[Model]) -> Identity:
    inputs = distinctly_named(
        (f"{model.stem}.{name}" if len(models) > 1 else name, digest(argument).hex())
        for model in models
        for name, argument in model.arguments.items()
    )
    return Identity(__version__, digest([_code(spec) for spec in specs]).hex(), inputs)


def _code(spec: str) -> tuple[str, str]:
    path, name = split_model(spec)
    return name, _bare(path.read_bytes())


def _bare(source: bytes) -> str:
    """Without comments and layout."""
    return ast.unparse(ast.parse(source))
