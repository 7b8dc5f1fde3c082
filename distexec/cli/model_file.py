"""A model file: its function, and the arguments that `inputs`, `--inputs` and `--set` give it."""

import argparse
import ast
import copy
import importlib.machinery
import importlib.util
import inspect
import symtable
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from distexec.api.files import lazy_if_large
from distexec.cli.planning_flags import add_compiler_arguments
from distexec.errors import UsageError
from distexec.files.inputs import Reading, read_inputs, split_input
from distexec.report.notices import say_once
from distexec.trace.containers import lazy_arrays_in
from distexec.trace.lazy import tracer_of

_LARGE_INPUT = 128 << 20
"""Bytes. From here on, each rank reads its own part of a .npy input."""

Arguments = dict[str, Any]


class Model(NamedTuple):
    stem: str
    function: Callable[..., Any]
    arguments: Arguments

    def copied_arguments(self) -> Arguments:
        """For a call to change. An array on the ranks stays there and shares its value, since values never change."""
        shared = {
            id(x): tracer_of(x).fresh(value, x.selection)
            for x in lazy_arrays_in(self.arguments)
            if (value := x.cell.value) and value.remote and value.host is None and x.selection.distinct_size == x.size
        }
        return copy.deepcopy(self.arguments, shared)


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="a keyword of inputs or of model"
    )
    parser.add_argument(
        "--inputs",
        action="append",
        default=[],
        metavar="PATH",
        help="arguments from .npz, .safetensors, .h5, .nc, .zarr or a folder; NAME=FILE gives one, from .npy or .csv",
    )
    add_compiler_arguments(parser)


def load_models(
    specs: Sequence[str], settings: Sequence[str], input_specs: Sequence[str], memory_limit: int | None = None
) -> list[Model]:
    keywords = dict(map(_parse_setting, settings))
    loaded = [_load(spec) for spec in specs]
    smallest = _LARGE_INPUT if memory_limit is None else min(_LARGE_INPUT, memory_limit // 4)
    reading = Reading(
        say_once, lambda x: lazy_if_large(x, smallest), lambda name: any(_takes(model, name) for _, model, _ in loaded)
    )
    arrays = read_inputs(input_specs, reading)
    if len({stem for stem, _, _ in loaded}) < len(loaded):
        raise UsageError("two models have the same file name, so their results could not be told apart")
    for flag, names, functions in (
        ("--set", keywords, [f for _, model, inputs in loaded for f in (inputs, model) if f]),
        ("--inputs", arrays, [model for _, model, _ in loaded]),
    ):
        if unknown := [name for name in names if not any(_takes(function, name) for function in functions)]:
            known = dict.fromkeys(name for function in functions for name in inspect.signature(function).parameters)
            raise UsageError(f"{flag} names {', '.join(unknown)}, but the arguments are {', '.join(known) or 'none'}")
    return [Model(stem, model, _arguments(model, inputs, keywords, arrays)) for stem, model, inputs in loaded]


def _parse_setting(setting: str) -> tuple[str, Any]:
    name, equals, text = setting.partition("=")
    if not equals or not name.strip().isidentifier():
        raise UsageError(f"--set takes NAME=VALUE, not {setting!r}")
    for parse in (ast.literal_eval, float):
        try:
            return name.strip(), parse(text.strip())
        except (ValueError, SyntaxError, TypeError):
            continue
    return name.strip(), text


def model_files(specs: Iterable[str]) -> dict[str, str]:
    return {f"the model {spec}": str(split_model(spec)[0]) for spec in specs}


def input_files(specs: Iterable[str]) -> dict[str, str]:
    return {f"the input {spec}": str(split_input(spec)[1]) for spec in specs}


def split_model(spec: str) -> tuple[Path, str]:
    """The file and the function's name, of MODEL.py or MODEL.py:NAME."""
    file, colon, name = spec.rpartition(":")
    return (Path(file), name) if colon and name.isidentifier() else (Path(spec), "model")


def _load(spec: str) -> tuple[str, Callable[..., Any], Callable[..., Any] | None]:
    path, name = split_model(spec)
    if not path.is_file():
        raise UsageError(f"there is no model file {path}")
    source = path.read_bytes()
    if not _may_define(source, path, name):
        raise _no_function(path, name)
    sys.path.insert(0, str(path.resolve().parent))
    # Under its own name if that is free, so that its classes can be pickled and its helpers can import it.
    module_name = path.stem
    while module_name in sys.modules:
        module_name = f"_{module_name}"
    loader = importlib.machinery.SourceFileLoader(module_name, str(path.resolve()))
    found = importlib.util.spec_from_file_location(module_name, loader.path, loader=loader)
    assert found is not None
    module = sys.modules[module_name] = importlib.util.module_from_spec(found)
    exec(loader.source_to_code(source, loader.path), vars(module))  # as a script: no cached bytecode
    function, inputs = getattr(module, name, None), getattr(module, "inputs", None)
    if not callable(function):
        raise _no_function(path, name)
    return path.stem, function, inputs if callable(inputs) else None


def _may_define(source: bytes, path: Path, name: str) -> bool:
    """Judged without running the file, which may be a script that takes hours."""
    nodes = list(ast.walk(ast.parse(source, path.resolve())))
    named = {getattr(node, field, None) for node in nodes for field in ("id", "name", "asname")}
    if named & {"*", "globals", "locals", "vars", "exec", "setattr", "__getattr__"}:
        return True
    top = symtable.symtable(importlib.util.decode_source(source), str(path), "exec")
    return name in top.get_identifiers() and (top.lookup(name).is_local() or top.lookup(name).is_declared_global())


def _no_function(path: Path, name: str) -> UsageError:
    cures = f"name the one to run as {path}:NAME, or run the whole file with distexec script {path}"
    return UsageError(f"{path} has no function {name}; {cures}")


def _takes(function: Callable[..., Any], name: str) -> bool:
    parameters = inspect.signature(function).parameters
    return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def _missing(function: Callable[..., Any], given: Mapping[str, Any]) -> list[str]:
    required = (p for p in inspect.signature(function).parameters.values() if p.default is p.empty)
    return [p.name for p in required if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name not in given]


def _arguments(
    model: Callable[..., Any], inputs: Callable[..., Any] | None, keywords: Arguments, arrays: Arguments
) -> Arguments:
    for_inputs = {name: value for name, value in keywords.items() if inputs and _takes(inputs, name)}
    declared = inspect.signature(model).parameters
    for_model = {n: v for n, v in keywords.items() if n in declared or (n not in for_inputs and _takes(model, n))}
    given = {name: array for name, array in arrays.items() if _takes(model, name)}
    made: Arguments = {}
    if inputs is not None and (for_inputs or not given or _missing(model, given | for_model)):
        if missing := _missing(inputs, for_inputs):
            raise UsageError(f"inputs needs {', '.join(missing)}: give that with --set")
        made = inputs(**for_inputs)
        if not isinstance(made, Mapping):
            raise UsageError(f"inputs must return a dict of the model's arguments, not {type(made).__name__}")
        if unknown := [name for name in made if not _takes(model, name)]:
            raise UsageError(f"inputs returns {', '.join(map(str, unknown))}, which the model does not take")
    arguments = {**made, **given, **{n: v for n, v in for_model.items() if n not in for_inputs or n not in made}}
    if missing := _missing(model, arguments):
        raise UsageError(f"the model needs {', '.join(missing)}: give that with --inputs, --set or a function inputs()")
    return arguments
