"""The `plan` command: a model's plan and predicted time on a described cluster, without MPI."""

import argparse
import os
import socket
from collections import Counter
from collections.abc import Callable, Iterator

from distexec.cli.destinations import check_destinations
from distexec.cli.launch_files import write_launch_files
from distexec.cli.measuring import measure
from distexec.cli.model_file import add_model_arguments, input_files, load_models, model_files
from distexec.cli.outputs import Outputs
from distexec.cli.planning_flags import add_planning_arguments, settings_of
from distexec.cli.timeout import positive_seconds
from distexec.cost.clusters import resized
from distexec.cost.profile import Profile
from distexec.cost.profile_file import read_profile
from distexec.errors import UsageError
from distexec.files.sizes import size_text
from distexec.planning.forecast import Forecast, forecast, forecast_of_plain_run
from distexec.planning.measurement import Forecaster, Measurement
from distexec.report.progress import progress
from distexec.report.wording import counted, duration, location

_MOST_RANKS = 16_384
_AS_GOOD = 1.05
"""Fewer ranks are advised if they take at most this many times as long as the quickest."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL.py")
    add_model_arguments(parser)
    add_planning_arguments(parser, needs_profile=True)
    parser.add_argument("--ranks", metavar="1,2,4,8", help="predict for each of these sizes of the profile's kind")
    meaning = "run the model here for at most so long, and predict from that, plain Python included"
    parser.add_argument("--measure", type=positive_seconds, metavar="SECONDS", help=meaning)
    parser.add_argument("--output", metavar="PLAN.json", help="save the plan; with --ranks, that of the advised size")
    parser.add_argument("--report", metavar="FILE.html", help="write a page with the predicted Gantt chart")
    parser.add_argument("--launch", metavar="DIR", help="write the hostfiles, rankfile and commands for the plan")


def run(options: argparse.Namespace) -> int:
    sources = {"the profile": options.profile} | model_files([options.model]) | input_files(options.inputs)
    check_destinations({"--output": options.output, "--report": options.report}, sources)
    profile, settings = read_profile(options.profile), settings_of(options)
    sizes = _sizes(options.ranks) if options.ranks is not None else [profile.cpus]
    (model,) = load_models([options.model], options.set, options.inputs, settings.memory_limit)
    seen = measure(model, settings, options.measure) if options.measure else None
    forecaster = seen and Forecaster(seen, profile, settings, searches_all=bool(options.output or options.report))
    dry = forecast if options.output or options.report or options.launch else forecast_of_plain_run
    outcomes: dict[int, Forecast | UsageError] = {}
    with progress("planning", len(sizes)) as advance:
        for size in sizes:
            cluster = profile if size == profile.cpus else resized(profile, size)
            try:
                outcomes[size] = (
                    forecaster.forecast(cluster)
                    if forecaster
                    else dry(model.function, model.arguments, cluster, settings)
                )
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
    print(*(_what_is_assumed(seen, options.measure, profile) if seen else _what_is_left_out(chosen)), sep="\n")
    if chosen.statistics.is_guessed:
        print("The profile has no time for a task, which counts as 1 s a call; `distexec calibrate MODEL.py` times it.")
    _print_table(outcomes, next(iter(forecasts.values())).seconds, _times if seen else _loads)
    if len(sizes) > 1:
        lead = "For that part alone, the best is" if chosen.stopped_at else "Ask for"
        print(f"{lead} {counted(advised, 'rank')}: no larger size here is more than 5% quicker.")
    if launching:
        print(launching)
    return outputs.status


def _sizes(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() and 1 <= int(word) <= _MOST_RANKS for word in words):
        raise UsageError(f"--ranks takes sizes from 1 to {_MOST_RANKS:,}, as in 1,2,4,8, not {text!r}")
    return sorted(set(map(int, words)))


def _what_is_left_out(chosen: Forecast) -> Iterator[str]:
    if chosen.stopped_at:
        yield f"This goes only as far as {chosen.stopped_at}, where Python needs a value, and leaves out all the rest."
    yield (
        "Nothing was run, so this leaves out plain Python, libraries, planning and compiling, which no rank shortens. "
        "--measure SECONDS counts them."
    )


def _what_is_assumed(seen: Measurement, seconds: float, profile: Profile) -> Iterator[str]:
    stopped = f"The model was stopped after {duration(seconds)}"
    if seen.loop:
        yield (
            f"{stopped}, {seen.share_seen:.0%} through the loop at {location(seen.loop)}. This assumes that the loop "
            "runs to its end at the pace of its latest rounds, once compiled, and leaves out what follows it."
        )
    elif seen.stopped_at:
        yield (
            f"{stopped}, at {location(seen.stopped_at)}, before any loop had shown its pace and its end. The "
            "times are of that part alone, and the speed-ups hold only if the rest is like it. Measure for longer."
        )
    elif not all(segment.has_ended for segment in seen.segments):
        yield f"{stopped}, in its last segment, which is assumed to take as long as the profile says."
    else:
        yield "The model ran to its end, and this is for one such call."
    if (host := profile.ranks[0].host) != socket.gethostname():
        yield f"It ran on {socket.gethostname()}, which is assumed to be as fast as {host}, with as many cores."


def _print_table(
    outcomes: dict[int, Forecast | UsageError], baseline: float, details: Callable[[Forecast], dict[str, str]]
) -> None:
    row = "{:>6} {:>6} {:>8} {:>10} {:>9} {:>9} {:>10} {:>12}".format
    cells = {size: details(outcome) for size, outcome in outcomes.items() if isinstance(outcome, Forecast)}
    print(row("ranks", "hosts", "working", "predicted", "speed-up", *next(iter(cells.values()))))
    for size, outcome in outcomes.items():
        if isinstance(outcome, UsageError):
            print(f"{size:>6} has no plan: {outcome}")
            continue
        working = {rank for plan in set(outcome.plans) for rank, (tasks, *_) in enumerate(plan.loads) if tasks}
        hosts, gain = set(outcome.planner.network.host), baseline / outcome.seconds if outcome.seconds else 1
        print(
            row(size, len(hosts), len(working) or 1, duration(outcome.seconds), f"{gain:.2f}x", *cells[size].values())
        )


def _loads(outcome: Forecast) -> dict[str, str]:
    runs = Counter(outcome.plans).items()
    loads = [(*load, count) for plan, count in runs for load in plan.loads]
    exchanged = sum(plan.placement.exchanged_bytes * count for plan, count in runs)
    return {
        "tasks": f"{sum(tasks * count for tasks, _, _, count in loads):,}",
        "sent": size_text(exchanged + sum(sent * count for _, sent, _, count in loads)),
        "peak a rank": size_text(max((peak for _, _, peak, _ in loads), default=0)),
    }


def _times(outcome: Forecast) -> dict[str, str]:
    own = outcome.statistics
    return {"serial": duration(own.python), "planning": duration(own.planning), "segments": duration(own.computing)}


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
