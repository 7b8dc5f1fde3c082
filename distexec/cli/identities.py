"""What a checkpoint knows its model or script by."""

import ast
from collections.abc import Sequence

from distexec.checkpoints.digests import digest
from distexec.cli.model_file import Model, split_model
from distexec.files.checkpoint import Identity
from distexec.files.names import distinctly_named
from distexec.version import __version__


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
