"""The `run` command."""

import argparse
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from distexec.api import session
from distexec.api.jit import Jitted, jit
from distexec.cli import checkpoint, records, reports, timeout
from distexec.cli.destinations import check_destinations
from distexec.cli.model_file import Arguments, add_model_arguments, input_files, load_models, model_files
from distexec.cli.numpy_alone import Job, numpy_seconds
from distexec.cli.outputs import Outputs
from distexec.cli.planning_flags import add_planning_arguments, settings_of
from distexec.cli.result_names import named_results, real
from distexec.errors import UsageError
from distexec.files.results import check_format, write_results
from distexec.planning.tiers import Tier
from distexec.report import summary
from distexec.report.differences import difference
from distexec.report.notices import say_once
from distexec.report.wording import duration
from distexec.trace.containers import Substitution


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models", nargs="+", metavar="MODEL.py", help="runs model(); MODEL.py:name picks another function"
    )
    add_model_arguments(parser)
    add_planning_arguments(parser)
    parser.add_argument("--output", metavar="FILE.npz", help="save the results, in place of printing a few values")
    parser.add_argument("--check", action="store_true", help="also run plain NumPy, compare, and print the speed-up")
    parser.add_argument("--tolerance", type=float, help="for --check; by default 1e-9, or 1e-4 in float32")
    parser.add_argument("--check-passes", action="store_true", help="check every stage of the compiler")
    parser.add_argument("--repeat", type=int, default=1, metavar="K", help="call the model K times")
    parser.add_argument("--quiet", action="store_true", help="print only errors")
    for part in (records, reports, checkpoint, timeout):
        part.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    with timeout.applied(options):
        return _run(options)


def _run(options: argparse.Namespace) -> int:
    if options.repeat < 1 or (options.tolerance is not None and not options.tolerance >= 0):
        raise UsageError("--repeat must be at least 1, and --tolerance at least 0")
    sources, inputs = model_files(options.models), input_files(options.inputs)
    kept = records.destinations(options)
    check_destinations({"--output": options.output} | kept, {"the profile": options.profile} | sources)
    check_format(options.output or "")
    check_destinations(kept, inputs)  # results may replace inputs, to carry a state on
    settings = settings_of(options)._replace(check_passes=options.check_passes)
    records.prepare(options)
    if options.repeat > 1:  # the later calls are to show the speed that it settles at
        session.current().engine.lowest_tier = Tier.SEARCHED
    folder = os.getcwd()  # the model may leave it
    models = load_models(options.models, options.set, options.inputs, settings.memory_limit)
    together = _Together([model.function for model in models])
    step, outputs = Jitted(together.function, settings, gather=True), Outputs()
    title = ", ".join(Path(model).name for model in options.models)
    with (
        reports.applied(options, title, sources | inputs, outputs) as watcher,
        checkpoint.applied(options, models, options.models),
    ):
        for _ in range(options.repeat):
            results: Any = None  # so that two sets are never held at once
            arguments = [model.copied_arguments() for model in models]
            with watcher.watching(step):
                results = together.call(step, arguments)
            results = named_results(models, results, arguments)
        if options.output:
            with outputs.writing(options.output):
                write_results(options.output, results, say_once)
    records.write(options, step, outputs)
    if not options.quiet:
        if not options.output:
            summary.print_results(results)
        summary.print_summary(step.stats["seconds"], watcher.latest)
    if not options.check:
        return outputs.status

    arguments = [Substitution(real)(model.copied_arguments()) for model in models]
    returned = together.call(together.function, arguments)
    faults = list(_faults(results, named_results(models, returned, arguments), options.tolerance))
    for fault in faults:
        print(f"distexec: check failed: {fault}", file=sys.stderr)
    if not faults and not options.quiet:
        del results, returned, arguments
        job = Job(options.models, options.set, options.inputs, options.repeat, folder)
        print(f"check passed: {_against_numpy(job, step.stats['seconds'][-1])}")
    return outputs.status or int(bool(faults))


def _against_numpy(job: Job, ours: float) -> str:
    cluster = session.current().cluster
    cores = frozenset().union(*(own.cores for own in cluster.allowances if own.host == cluster.hosts[0]))
    if (seconds := numpy_seconds(job, cores)) is None:
        return "no speed-up is given, since the model failed when it was timed in a process of its own"
    hint = "; --repeat 2 leaves out planning and compiling" if job.calls == 1 else ""
    return f"NumPy took {duration(seconds)}, speed-up {seconds / ours:.2f}x{hint}"


class _Together:
    """Several models as one function, so that they are scheduled together."""

    def __init__(self, functions: Sequence[Any]) -> None:
        self.functions = functions
        self.function = functions[0] if len(functions) == 1 else self._all

    def _all(self, arguments: Sequence[Arguments]) -> list[Any]:
        return [jit(function)(**own) for function, own in zip(self.functions, arguments)]

    def call(self, function: Any, arguments: Sequence[Arguments]) -> list[Any]:
        return [function(**arguments[0])] if len(self.functions) == 1 else function(arguments)


def _faults(results: Mapping[str, Any], expected: Mapping[str, Any], tolerance: float | None) -> Iterator[str]:
    for name in {**expected, **results}:
        if name not in results or name not in expected:
            yield f"{name}: only {'NumPy' if name in expected else 'distexec'} returns or changes it"
        elif found := difference(results[name], expected[name], tolerance):
            yield f"{name}: {found}"
