"""How a scheduler's time and memory grow with the number of tasks.

python benchmarks/scheduling.py [--scheduler heft] [--machines 256] [--tasks 1000 10000 100000]
"""

import argparse
import resource
import sys
import time
from array import array
from random import Random

from distexec.schedule import SCHEDULERS, Link, Problem, solve

RANKS_PER_HOST = 16
WITHIN_HOST = Link(latency=1e-6, wire=0.0, overhead=1e-6, copy=1e-10)
BETWEEN_HOSTS = Link(latency=5e-6, wire=4e-10, overhead=2e-6)


def layered_problem(tasks: int, machines: int) -> Problem:
    """Layers of two tasks a machine, each reading three results of the layer before, on unequal machines."""
    random = Random(0)
    width = 2 * machines
    speeds = [random.uniform(1, 2) for _ in range(machines)]
    works = [random.uniform(1e-3, 1e-2) for _ in range(tasks)]
    seconds = [array("d", [work / speed for speed in speeds]) for work in works]
    layers = [range(first - width, first) if first else range(0) for first in range(0, tasks, width)]
    needs = [random.choices(layers[task // width], k=3) if task >= width else [] for task in range(tasks)]
    hosts = [machine // RANKS_PER_HOST for machine in range(machines)]
    links = [[WITHIN_HOST if a == b else BETWEEN_HOSTS for b in hosts] for a in hosts]
    return Problem(seconds, needs, range(tasks), [random.uniform(1e4, 2e6) for _ in range(tasks)], links)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scheduler", choices=SCHEDULERS, default="heft")
    parser.add_argument("--machines", type=int, default=256)
    parser.add_argument("--tasks", type=int, nargs="+", default=[1_000, 10_000, 100_000])
    options = parser.parse_args()
    print(f"{'tasks':>9} {'seconds':>8} {'µs a task':>10} {'peak MB':>8} {'machines busy':>14}")
    for tasks in sorted(options.tasks):  # rising, since the peak never falls
        problem = layered_problem(tasks, options.machines)
        began = time.perf_counter()
        schedule = solve(problem, options.scheduler, steps=0)
        took = time.perf_counter() - began
        busy = (sum(schedule.end) - sum(schedule.start)) / (options.machines * schedule.makespan)
        print(f"{tasks:9,} {took:8.2f} {took / tasks * 1e6:10.0f} {peak_megabytes():8.0f} {busy:14.0%}")


if __name__ == "__main__":
    main()
