"""The `schedule` command: schedule abstract task graphs, without MPI."""

import argparse
import json
import math
import os
import sys
from pathlib import Path

from distexec.cli.destinations import check_destinations
from distexec.cli.outputs import Outputs
from distexec.files.atomic import atomic_write
from distexec.report.progress import progress
from distexec.schedule import SCHEDULERS, Problem, Schedule, solve
from distexec.schedule.taskgraph import TaskGraph, read_task_graphs

# Without --seconds the search counts steps, so that it repeats exactly. These allow a second or two at any size.
MAX_STEPS = 3000
SEARCH_EFFORT = 600_000  # steps, times tasks and edges


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("graphs", nargs="+", metavar="GRAPH.json", help="task graphs; several share the machines")
    parser.add_argument("--output", metavar="FILE.json", help="save the schedule here, in place of printing it")
    parser.add_argument("--scheduler", choices=SCHEDULERS, default="auto", help="default: auto")
    parser.add_argument("--seconds", type=_duration, help="how long auto and exact may search")
    parser.add_argument("--report", metavar="FILE.html", help="save a page with the schedule's Gantt chart")
    parser.add_argument("--quiet", action="store_true", help="print only errors")


def run(options: argparse.Namespace) -> int:
    graphs = {f"the task graph {path}": path for path in options.graphs}
    check_destinations({"--output": options.output, "--report": options.report}, graphs)
    with progress("reading the task graph"):
        graph = read_task_graphs(*options.graphs)
    steps = _default_steps(graph.problem) if options.seconds is None else sys.maxsize
    with progress(f"scheduling {len(graph.tasks):,} tasks"):
        schedule = solve(graph.problem, options.scheduler, steps, options.seconds)
    outputs = Outputs()
    if options.output is not None:
        with outputs.writing(options.output), atomic_write(options.output) as file:
            file.write(json.dumps(graph.describe(schedule), indent=1).encode() + b"\n")
    if options.report is not None:
        from distexec.report.schedule_page import write_schedule_page

        title = ", ".join(Path(path).name for path in options.graphs)
        with outputs.writing(options.report):
            write_schedule_page(options.report, title, graph, schedule, options.scheduler)
    if not options.quiet:
        # With a file sent to /dev/stdout, that must be all that a pipe gets.
        stream = sys.stderr if _is_stdout(options.output) or _is_stdout(options.report) else sys.stdout
        if options.output is None:
            print(_table(graph, schedule), file=stream)
        print(_summary(graph, schedule, options.scheduler), file=stream)
    return outputs.status


def _duration(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, 0 or more")


def _default_steps(problem: Problem) -> int:
    return min(MAX_STEPS, SEARCH_EFFORT // (1 + len(problem.needs) + len(problem.producer)))


def _is_stdout(path: str | None) -> bool:
    try:
        return path is not None and os.path.samestat(os.stat(path), os.fstat(1))
    except OSError:
        return False


def _table(graph: TaskGraph, schedule: Schedule) -> str:
    rows = [("task", "machine", "start", "end")]
    for task in schedule.order:
        machine = graph.machines[schedule.machine[task]]
        rows.append((graph.tasks[task], machine, f"{schedule.start[task]:.6g}", f"{schedule.end[task]:.6g}"))
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join(
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<>>", widths)) for row in rows
    )


def _summary(graph: TaskGraph, schedule: Schedule, scheduler: str) -> str:
    used = f"{len(set(schedule.machine))} of {len(graph.machines)} machines"
    summary = f"{scheduler}: makespan {schedule.makespan:.6g} for {len(graph.tasks):,} tasks on {used}"
    if not schedule.gap:
        return f"{summary}, proved optimal"
    if schedule.lower_bound:
        return f"{summary}, lower bound {schedule.lower_bound:.6g} (gap {schedule.gap:.2%})"
    return summary
