"""Two one-core hosts on a link of 1 Gbit/s, against one of them. The hosts are network namespaces of this machine.

python benchmarks/link.py [--scale 0.5] [--calls 3]
"""

import argparse
import json
import runpy
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import distexec
from distexec.report.differences import difference

ROOT = Path(__file__).resolve().parents[1]
LEAST_SPEED_UP, LARGEST_ERROR = 1.4, 0.15
TIME_LIMIT = 400
"""Seconds, for each launch."""


class Call(NamedTuple):
    seconds: float
    predicted: float
    link_bytes: int
    tasks_elsewhere: int


def product(a, b):
    return a @ b


def inverse_times_product(a, b, c, d):
    return np.linalg.inv(a @ b) @ (c @ d)


def link_bytes() -> int:
    """Both ways, by the counters of this host's interface."""
    (line,) = (line for line in Path("/proc/net/dev").read_text().splitlines() if "eth0:" in line)
    fields = line.partition(":")[2].split()
    return int(fields[0]) + int(fields[8])


def timed(step: Any, arguments: list[Any]) -> tuple[Call, Any]:
    before = link_bytes()
    result, stats = step(*arguments), step.stats
    elsewhere = sum(rank["tasks"] for rank in stats["ranks"][1:])
    return Call(stats["seconds"][-1], stats["predicted_seconds"], link_bytes() - before, elsewhere), result


def time_resident(function: Callable[..., Any], order: int, calls: int) -> list[Call]:
    """The inputs are put afresh for each call: ranks keep the parts that they fetched, which would spare the link."""
    rng = np.random.default_rng(0)
    matrices = [rng.uniform(-1, 1, (order, order)) + order**0.5 * np.eye(order) for _ in function.__code__.co_varnames]
    step, timings = distexec.jit(function, gather=False), []
    for _ in range(calls):
        result = None  # freed before the next is made
        call, result = timed(step, [distexec.put(matrix) for matrix in matrices])
        timings.append(call)
    # On one vector, as NumPy would take as long again for the whole.
    probe = rng.random(order)
    got = np.asarray(result) @ probe
    undone = matrices[0] @ (matrices[1] @ got) if function is inverse_times_product else got
    check(undone, matrices[-2] @ (matrices[-1] @ probe))
    return timings


def time_black_scholes(options: int, calls: int) -> list[Call]:
    example = runpy.run_path(str(ROOT / "examples" / "black_scholes.py"))
    step, arguments = distexec.jit(example["model"]), list(example["inputs"](options).values())
    check(step(*arguments)["put"], example["model"](*arguments)["put"])
    return [timed(step, arguments)[0] for _ in range(calls)]


def check(got: Any, expected: Any) -> None:
    if problem := difference(got, expected):
        sys.exit(f"wrong result: {problem}")


def measure(scale: float, calls: int) -> dict[str, list[Call]]:
    """Runs on the hosts."""
    distexec.init()
    large, *orders, options = (round(size * scale) for size in (5000, 3000, 4500, 6_000_000))
    return {
        f"`AB`, order {large:,}, resident": time_resident(product, large, calls),
        **{f"`(AB)^-1 (CD)`, order {n:,}, resident": time_resident(inverse_times_product, n, calls) for n in orders},
        f"black_scholes, {options:,} options, from rank 0": time_black_scholes(options, calls),
    }


def typical(calls: list[list[float]]) -> Call:
    """Without the first, which plans."""
    return Call(*map(statistics.median_low, zip(*calls[1:])))


def rows(on_one: dict[str, Any], on_two: dict[str, Any]) -> Iterator[list[str]]:
    yield ["Work", "One host, s", "Predicted", "Two hosts, s", "Predicted", "Error", "Speed-up", "Link, MB"]
    yield ["---", *["---:"] * 7]
    for name in on_one:
        one, two = typical(on_one[name]), typical(on_two[name])
        speed_up, error = one.seconds / two.seconds, two.seconds / two.predicted - 1
        times = (f"{seconds:.3f}" for seconds in (one.seconds, one.predicted, two.seconds, two.predicted))
        yield [name, *times, f"{error:+.0%}", f"{speed_up:.2f}", f"{two.link_bytes / 1e6:.0f}"]


def verdicts(on_one: dict[str, Any], on_two: dict[str, Any]) -> Iterator[str]:
    for name in on_one:
        one, two = typical(on_one[name]), typical(on_two[name])
        if name.endswith("resident"):
            target, error = f"{LEAST_SPEED_UP}x, within {LARGEST_ERROR:.0%}", two.seconds / two.predicted - 1
            is_met = one.seconds / two.seconds >= LEAST_SPEED_UP and abs(error) <= LARGEST_ERROR
        else:
            target, is_met = "declines the link", not any(Call(*call).tasks_elsewhere for call in on_two[name])
        yield f"{name}: {target}: {'met' if is_met else '**missed**'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1.0, help="of the orders and the number of options")
    parser.add_argument("--calls", type=int, default=3, help="timed, after one that plans")
    parser.add_argument("--on-hosts", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.calls < 1 or not options.scale >= 0.01:
        parser.error("--calls must be at least 1, and --scale at least 0.01")
    if options.on_hosts:
        print(json.dumps(measure(options.scale, options.calls + 1)))
        return

    sys.path.append(str(ROOT / "tests" / "hosts"))
    from virtual_hosts import Unavailable, virtual_hosts

    program = Path(__file__).resolve(), "--on-hosts", *sys.argv[1:]
    try:
        with virtual_hosts(2, megabits=1000, pinned=True) as hosts:
            answers = [
                subprocess.check_output(hosts.python(ranks, *program), stdin=subprocess.DEVNULL, timeout=TIME_LIMIT)
                for ranks in ((1,), (1, 1))
            ]
    except Unavailable as reason:
        sys.exit(str(reason))
    on_one, on_two = map(json.loads, answers)
    for row in rows(on_one, on_two):
        print(f"| {' | '.join(row)} |")
    print("", *verdicts(on_one, on_two), sep="\n")


if __name__ == "__main__":
    main()
