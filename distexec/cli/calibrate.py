"""The `calibrate` command."""

import argparse
from collections.abc import Callable

from distexec.api import session as sessions
from distexec.api.jit import jit
from distexec.calibration import sweep
from distexec.cli import calibration_tables
from distexec.cli.destinations import check_destinations
from distexec.cli.model_file import Model, add_model_arguments, input_files, load_models, model_files
from distexec.cli.outputs import Outputs
from distexec.cost.profile_file import write_profile
from distexec.errors import UsageError
from distexec.planning.tiers import Tier
from distexec.report.progress import progress

_CALLS = 3
"""The first plans and touches its memory, the second shows the real times, and the third those of a better plan."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="*", metavar="MODEL.py", help="also time these models' own operations")
    parser.add_argument("--output", metavar="FILE.json", help="save the profile, for --profile")
    add_model_arguments(parser)
    parser.add_argument("--report", metavar="FILE.html", help="save a page of the fitted curves over their samples")
    parser.add_argument("--quiet", action="store_true", help="print only errors")


def run(options: argparse.Namespace) -> int:
    if (options.set or options.inputs) and not options.models:
        raise UsageError("--set and --inputs are for a model; name its file")
    sources = model_files(options.models) | input_files(options.inputs)
    check_destinations({"--output": options.output, "--report": options.report}, sources)
    compile_model = jit(mode=options.mode, scheduler=options.scheduler, spread=options.spread)
    models = load_models(options.models, options.set, options.inputs)

    session, outputs = sessions.current(), Outputs()
    with progress("timing the ranks and links", sweep.STEPS) as advance:
        calibration = sweep.measure(session.cluster, thorough=True, advance=advance)
    session.planner.profile = session.with_gpus(calibration.profile)
    session.engine.lowest_tier = Tier.SEARCHED  # only those plans' times are learnt from
    try:
        for model in models:
            with progress(f"timing {model.stem}", _CALLS) as advance:
                _call(compile_model(model.function), model, advance)
    finally:  # a model that fails does not cost the sweep
        if options.output:
            with outputs.writing(options.output):
                write_profile(options.output, session.planner.profile)
    if options.report:
        with outputs.writing(options.report):
            calibration_tables.write_page(options.report, calibration)
    if not options.quiet:
        calibration_tables.print_tables(calibration, session.planner.profile)
    return outputs.status


def _call(step: Callable[..., object], model: Model, advance: Callable[[], object]) -> None:
    for _ in range(_CALLS):
        step(**model.copied_arguments())
        advance()
