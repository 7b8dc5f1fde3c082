"""The simulator against real runs, on four hosts whose links dominate. They are network namespaces of this machine.

python benchmarks/simulator.py [--megabits 100] [--ranks-a-host 1]
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import distexec
from distexec.api import session
from distexec.report.differences import difference

ROOT = Path(__file__).resolve().parents[1]
HOSTS, CALLS, STEPS = 4, 4, 40
LARGEST_ERROR, MOST_OVER_TEXTBOOK = 0.25, 1.3
TIME_LIMIT = 400


def product(n):
    t = np.linspace(0, 1, n)
    return np.tanh(np.sin(t[:, None] * 2 * t) @ np.cos(t[:, None] + t * t) / n).sum()


def fft2(n):
    t = np.linspace(0, 1, n)
    return np.abs(np.fft.fft2(np.sin(t[:, None] * 2 * t))).sum()


def stencil(n):
    t = np.linspace(0, 1, n)
    u, inner = np.sin(t[:, None, None] * t[:, None] + t), (slice(1, -1),) * 3
    for _ in range(STEPS):
        along = [u[(*inner[:axis], side, *inner[axis + 1 :])] for axis in range(3) for side in (np.s_[2:], np.s_[:-2])]
        u[inner] += 0.1 * (sum(along) - 6 * u[inner])
    return u.sum()


PROGRAMS: dict[Callable[[int], Any], tuple[int, Callable[[int], int]]] = {
    product: (1600, lambda n: 2 * 8 * n * n),  # SUMMA on 2 by 2: each block of both operands goes to one other host
    fft2: (2048, lambda n: 3 * 16 * n * n // 4),  # one transposition, in which a quarter stays
    stencil: (128, lambda n: STEPS * 4 * 8 * n * n),  # 2 by 2 pencils: two planes, crossed both ways
}
"""Each with its order, and the bytes that the textbook's algorithm sends between four hosts."""


class Call(NamedTuple):
    seconds: float
    predicted_seconds: float
    wire_bytes: int
    """By the interfaces' counters, headers and acknowledgements included."""
    predicted_bytes: int


def bytes_sent(_worker: object) -> int:
    (line,) = (line for line in Path("/proc/net/dev").read_text().splitlines() if "eth0:" in line)
    return int(line.partition(":")[2].split()[8])


def measure() -> dict[str, Call]:
    """Runs on the hosts. The prediction is the first call's, and the rest are the later calls' medians."""
    distexec.init()
    cluster, runner, found = session.current().cluster, session.current().engine.plan_runner, {}
    runner.observers.append(lambda run: crossing.append(_between_hosts(run.plan)))

    def on_the_wire() -> int:
        return sum(dict(zip(cluster.hosts, cluster.everywhere(bytes_sent))).values())

    for program, (n, _) in PROGRAMS.items():
        step, calls = distexec.jit(program, spread=True), []
        for _ in range(CALLS):
            crossing, before = list[int](), on_the_wire()
            result, stats = step(n), step.stats
            calls.append(Call(stats["seconds"][-1], stats["predicted_seconds"], on_the_wire() - before, sum(crossing)))
        if problem := difference(result, program(n)):
            sys.exit(f"wrong result: {problem}")
        later = Call(*map(statistics.median_low, zip(*calls[1:])))
        found[program.__name__] = later._replace(predicted_seconds=calls[0].predicted_seconds)
    return found


def _between_hosts(plan: Any) -> int:
    host = plan.network.topology.host
    return sum(int(nbytes[host[hop.senders] != host[hop.arrivals.ranks]].sum()) for hop, nbytes in plan.placement.hops)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabits", type=int, default=100, help="a second, on each host's link")
    parser.add_argument("--ranks-a-host", type=int, default=1)
    parser.add_argument("--on-hosts", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.megabits < 10 or options.ranks_a_host < 1:
        parser.error("--megabits must be at least 10, and --ranks-a-host at least 1")
    if options.on_hosts:
        print(json.dumps(measure()))
        return 0

    sys.path.append(str(ROOT / "tests" / "hosts"))
    from virtual_hosts import Unavailable, virtual_hosts

    try:
        with virtual_hosts(HOSTS, options.megabits) as hosts:
            command = hosts.python([options.ranks_a_host] * HOSTS, Path(__file__).resolve(), "--on-hosts")
            found = json.loads(subprocess.check_output(command, stdin=subprocess.DEVNULL, timeout=TIME_LIMIT))
    except Unavailable as reason:
        sys.exit(str(reason))
    print(
        "| Program | Seconds | Predicted | MB on the wire | Predicted | Textbook |", "| --- |" + " ---: |" * 5, sep="\n"
    )
    missed = []
    for program, (n, textbook) in PROGRAMS.items():
        seconds, predicted, wire, planned = Call(*found[name := program.__name__])
        megabytes = (f"{nbytes / 1e6:.1f}" for nbytes in (wire, planned, textbook(n)))
        print(f"| {name}, order {n:,} | {seconds:.2f} | {predicted:.2f} | {' | '.join(megabytes)} |")
        is_near = all(abs(real / meant - 1) <= LARGEST_ERROR for real, meant in ((seconds, predicted), (wire, planned)))
        missed += [name] * (not is_near or wire > MOST_OVER_TEXTBOOK * textbook(n))
    target = f"Within {LARGEST_ERROR:.0%} of the predictions, and {MOST_OVER_TEXTBOOK} times the textbook's bytes"
    print(f"\n{target}: {'**missed** by ' + ', '.join(missed) if missed else 'met'}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
