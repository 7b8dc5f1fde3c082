"""The `plan` command: a model's plan and predicted time on a described cluster, without MPI and without running."""

import argparse
import os
from collections import Counter

from distexec.cli.destinations import check_destinations
from distexec.cli.launch_files import write_launch_files
from distexec.cli.model_file import add_model_arguments, input_files, load_models, model_files
from distexec.cli.outputs import Outputs
from distexec.cli.planning_flags import add_planning_arguments, settings_of
from distexec.cost.clusters import resized
from distexec.cost.profile_file import read_profile
from distexec.errors import UsageError
from distexec.files.sizes import size_text
from distexec.planning.forecast import Forecast, forecast
from distexec.report.progress import progress
from distexec.report.wording import duration

_MOST_RANKS = 16_384
_AS_GOOD = 1.05
"""Fewer ranks are advised if they take at most this many times as long as the quickest."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL.py")
    add_model_arguments(parser)
    add_planning_arguments(parser, needs_profile=True)
    parser.add_argument("--ranks", metavar="1,2,4,8", help="predict for each of these sizes of the profile's kind")
    parser.add_argument("--output", metavar="PLAN.json", help="save the plan; with --ranks, that of the advised size")
    parser.add_argument("--report", metavar="FILE.html", help="write a page with the predicted Gantt chart")
    parser.add_argument("--launch", metavar="DIR", help="write the hostfiles, rankfile and commands for the plan")


def run(options: argparse.Namespace) -> int:
    sources = {"the profile": options.profile} | model_files([options.model]) | input_files(options.inputs)
    check_destinations({"--output": options.output, "--report": options.report}, sources)
    profile, settings = read_profile(options.profile), settings_of(options)
    sizes = _sizes(options.ranks) if options.ranks is not None else [profile.cpus]
    (model,) = load_models([options.model], options.set, options.inputs, settings.memory_limit)
    outcomes: dict[int, Forecast | UsageError] = {}
    with progress("planning", len(sizes)) as advance:
        for size in sizes:
            cluster = profile if size == profile.cpus else resized(profile, size)
            try:
                outcomes[size] = forecast(model.function, model.arguments, cluster, settings)
            except UsageError as error:
                outcomes[size] = error
            advance()
    forecasts = {size: outcome for size, outcome in outcomes.items() if isinstance(outcome, Forecast)}
    if not forecasts:
        raise UsageError(str(outcomes[sizes[-1]]))
    quickest = min(outcome.seconds for outcome in forecasts.values())
    advised = next(size for size, outcome in forecasts.items() if outcome.seconds <= _AS_GOOD * quickest)
    chosen = forecasts[advised]
    outputs = Outputs()
    # First, since the reader of what is printed may leave early.
    launching = _write(options, chosen, {size: outcome.seconds for size, outcome in forecasts.items()}, outputs)
    if chosen.stopped_at:
        print(f"This goes as far as {chosen.stopped_at}, where Python needs a value.")
    if chosen.statistics.is_guessed:
        print("The profile has no time for a task, which counts as 1 s a call; `distexec calibrate MODEL.py` times it.")
    _print_table(outcomes, next(iter(forecasts.values())).seconds)
    if len(sizes) > 1:
        print(f"Ask for {advised} rank{'s' * (advised > 1)}: no larger size here is more than 5% quicker.")
    if launching:
        print(launching)
    return outputs.status


def _sizes(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() and 1 <= int(word) <= _MOST_RANKS for word in words):
        raise UsageError(f"--ranks takes sizes from 1 to {_MOST_RANKS:,}, as in 1,2,4,8, not {text!r}")
    return sorted(set(map(int, words)))


def _print_table(outcomes: dict[int, Forecast | UsageError], baseline: float) -> None:
    row = "{:>6} {:>6} {:>8} {:>10} {:>9} {:>9} {:>10} {:>12}".format
    print(row("ranks", "hosts", "working", "predicted", "speed-up", "tasks", "sent", "peak a rank"))
    for size, outcome in outcomes.items():
        if isinstance(outcome, UsageError):
            print(f"{size:>6} has no plan: {outcome}")
            continue
        runs = Counter(outcome.plans).items()
        loads = [(rank, *load, count) for plan, count in runs for rank, load in enumerate(plan.loads)]
        exchanged = sum(plan.placement.exchanged_bytes * count for plan, count in runs)
        print(
            row(
                size,
                len(set(outcome.planner.network.host)),
                len({rank for rank, tasks, *_ in loads if tasks}),
                duration(outcome.seconds),
                f"{baseline / outcome.seconds if outcome.seconds else 1:.2f}x",
                f"{sum(tasks * count for _, tasks, _, _, count in loads):,}",
                size_text(exchanged + sum(sent * count for _, _, sent, _, count in loads)),
                size_text(max((peak for *_, peak, _ in loads), default=0)),
            )
        )


def _write(options: argparse.Namespace, chosen: Forecast, seconds: dict[int, float], outputs: Outputs) -> str | None:
    """Returns how to launch the plan, if that was asked for."""
    planner, profile = chosen.planner, chosen.planner.profile
    if options.output:
        scaling = [{"ranks": size, "predicted_seconds": predicted} for size, predicted in seconds.items()]
        with outputs.writing(options.output):
            planner.saved.write(options.output, planner.network, predicted_seconds=chosen.seconds, sizes=scaling)
    if options.report:
        from distexec.report.plan_page import write_plan_page

        with outputs.writing(options.report):
            write_plan_page(options.report, chosen.plans, profile, f"Plan for {os.path.basename(options.model)}")
    if options.launch:
        hosts = [rank.host for rank in profile.ranks[: profile.cpus]]
        with outputs.writing(options.launch):
            return write_launch_files(options.launch, hosts, _command(options))
    return None


def _command(options: argparse.Namespace) -> list[str]:
    words = ["-m", "distexec", "run", options.model, *["--spread"] * options.spread]
    flags = [("--set", setting) for setting in options.set] + [("--inputs", spec) for spec in options.inputs]
    flags += [("--mode", options.mode if options.mode != "fast_run" else None), ("--plan", options.output)]
    flags += [("--scheduler", options.scheduler if options.scheduler != "auto" else None)]
    flags += [("--memory-limit", options.memory_limit), ("--profile", options.profile)]
    return words + [word for flag in flags if flag[1] is not None for word in flag]
