"""The `run` command."""

import argparse
import copy
import json
import logging
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from distexec.api import session
from distexec.api.jit import Jitted, jit
from distexec.cli import checkpoint, devices, reports, timeout
from distexec.cli.destinations import check_destinations, input_files, model_files
from distexec.cli.model_file import Arguments, Model, add_model_arguments, load_models
from distexec.cli.planning_flags import add_planning_arguments, settings_of
from distexec.errors import UsageError
from distexec.files.atomic import atomic_write
from distexec.files.results import write_results
from distexec.report.differences import difference
from distexec.report.notices import logger
from distexec.report.wording import duration
from distexec.trace.containers import Substitution
from distexec.trace.lazy import LazyArray


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models", nargs="+", metavar="MODEL.py", help="runs model(); MODEL.py:name picks another function"
    )
    add_model_arguments(parser)
    add_planning_arguments(parser)
    parser.add_argument("--plan", metavar="FILE.json", help="use a saved plan")
    parser.add_argument("--save-plan", metavar="FILE.json", help="save the plans of all the segments that ran")
    parser.add_argument("--output", metavar="FILE.npz", help="save the results, in place of printing a few values")
    parser.add_argument("--check", action="store_true", help="also run plain NumPy, compare, and print the speed-up")
    parser.add_argument("--tolerance", type=float, help="for --check; by default 1e-9, or 1e-4 in float32")
    parser.add_argument("--check-passes", action="store_true", help="check every stage of the compiler")
    parser.add_argument("--repeat", type=int, default=1, metavar="K", help="call the model K times")
    parser.add_argument("--stats", metavar="FILE.json", help="save times, tasks and bytes")
    parser.add_argument("--quiet", action="store_true", help="print only errors")
    for part in (devices, reports, checkpoint, timeout):
        part.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    with timeout.applied(options), devices.applied(options):
        return _run(options)


def _run(options: argparse.Namespace) -> int:
    from distexec.report import summary  # rich is slow to import, and only rank 0 gets here

    if options.repeat < 1 or (options.tolerance is not None and not options.tolerance >= 0):
        raise UsageError("--repeat must be at least 1, and --tolerance at least 0")
    if options.quiet:
        logger.setLevel(logging.ERROR)
    records = {"--stats": options.stats, "--save-plan": options.save_plan}
    sources = {"the profile": options.profile} | model_files(options.models)
    check_destinations({"--output": options.output} | records, sources)
    check_destinations(records, input_files(options.inputs))  # results may replace inputs, to carry a state on
    settings, engine = replace(settings_of(options), check_passes=options.check_passes), session.current().engine
    if options.profile is not None:
        session.current().use_profile(options.profile)
    if options.plan is not None:
        engine.saved.read(options.plan, engine.network)
    engine.saved.recorded = [] if options.save_plan else None
    models = load_models(options.models, options.set, options.inputs, settings.memory_limit)
    together = _Together([model.function for model in models])
    step = Jitted(together.function, settings, gather=True)
    with reports.applied(options) as watching, checkpoint.applied(options, models):
        for _ in range(options.repeat):
            results: Any = None  # so that two sets are never held at once
            arguments = [copy.deepcopy(model.arguments) for model in models]
            with watching(step):
                results = together.call(step, arguments)
            results = _named(models, results, arguments)
        if options.output:
            write_results(options.output, results)
    if options.save_plan:
        engine.saved.write(options.save_plan, engine.network)
    if options.stats:
        with atomic_write(options.stats) as file:
            file.write(json.dumps(step.stats, indent=1).encode() + b"\n")
    if not options.quiet:
        if not options.output:
            summary.print_results(results)
        summary.print_summary(step.stats["seconds"], step._latest)
    if not options.check:
        return 0

    arguments = [Substitution(_real)(copy.deepcopy(model.arguments)) for model in models]
    start = time.perf_counter()
    returned = together.call(together.function, arguments)
    seconds, ours = time.perf_counter() - start, step.stats["seconds"][-1]
    faults = list(_faults(results, _named(models, returned, arguments), options.tolerance))
    for fault in faults:
        print(f"distexec: check failed: {fault}", file=sys.stderr)
    if not faults and not options.quiet:
        hint = "; --repeat 2 leaves out planning and compiling" if options.repeat == 1 else ""
        print(f"check passed: NumPy took {duration(seconds)}, speed-up {seconds / ours:.2f}x{hint}")
    return int(bool(faults))


class _Together:
    """Several models as one function, so that they are scheduled together."""

    def __init__(self, functions: Sequence[Any]) -> None:
        self.functions = functions
        self.function = functions[0] if len(functions) == 1 else self._all

    def _all(self, arguments: Sequence[Arguments]) -> list[Any]:
        return [jit(function)(**own) for function, own in zip(self.functions, arguments)]

    def call(self, function: Any, arguments: Sequence[Arguments]) -> list[Any]:
        return [function(**arguments[0])] if len(self.functions) == 1 else function(arguments)


def _named(models: Sequence[Model], returned: Sequence[Any], arguments: Sequence[Arguments]) -> dict[str, Any]:
    """The results, and the arguments that were changed in place."""
    results: dict[str, Any] = {}
    for model, result, used in zip(models, returned, arguments):
        if not isinstance(result, Mapping):
            parts = result if isinstance(result, (tuple, list)) else [] if result is None else [result]
            result = {f"out{n}": part for n, part in enumerate(parts)}
        own, before = dict(_flattened(result)), dict(_flattened(model.arguments))
        for name, array in _flattened(used):
            if isinstance(array, np.ndarray) and not _same_bytes(array, before.get(name)):
                own[name if name not in own or own[name] is array else f"{name}.argument"] = array
        results |= {f"{model.stem}.{name}" if len(models) > 1 else name: _real(x) for name, x in own.items()}
    return results


def _flattened(named: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in named.items():
        if isinstance(value, (tuple, list)) and not all(map(np.isscalar, value)):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            yield from ((f"{name}.{inner}", item) for inner, item in _flattened(value))
        elif value is not None:
            yield str(name), value


def _real(array: Any) -> Any:
    return np.asarray(array) if type(array) is LazyArray else array


def _same_bytes(array: Any, other: Any) -> bool:
    if type(array) is type(other) is LazyArray and array.cell.value and array.cell.value is other.cell.value:
        return True  # without reading a file
    return isinstance(other, np.ndarray) and np.array_equal(array, other, equal_nan=array.dtype.kind in "fcmM")


def _faults(results: Mapping[str, Any], expected: Mapping[str, Any], tolerance: float | None) -> Iterator[str]:
    for name in {**expected, **results}:
        if name not in results or name not in expected:
            yield f"{name}: only {'NumPy' if name in expected else 'distexec'} returns or changes it"
        elif found := difference(results[name], expected[name], tolerance):
            yield f"{name}: {found}"
