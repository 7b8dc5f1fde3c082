"""The `schedule` command: schedule abstract task graphs, without MPI."""

import argparse
import json
import math
import os
import sys

from distexec.errors import UsageError
from distexec.files.atomic import atomic_write, check_writable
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


def run(options: argparse.Namespace) -> int:
    graph = read_task_graphs(*options.graphs)
    if options.output is not None:
        check_writable(options.output)
        if os.path.isfile(options.output) and any(os.path.samefile(options.output, path) for path in options.graphs):
            raise UsageError(f"--output would overwrite the task graph {options.output}; choose another path")
    steps = _default_steps(graph.problem) if options.seconds is None else sys.maxsize
    schedule = solve(graph.problem, options.scheduler, steps, options.seconds)
    if options.output is None:
        print(_table(graph, schedule))
    else:
        with atomic_write(options.output) as file:
            file.write(json.dumps(graph.describe(schedule), indent=1).encode() + b"\n")
    # With --output /dev/stdout, the JSON must be all that a pipe gets.
    print(_summary(graph, schedule, options.scheduler), file=sys.stderr if _is_stdout(options.output) else sys.stdout)
    return 0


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
