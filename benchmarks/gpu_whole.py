"""Whole programs run once on a machine with a GPU: with it, with `--devices cpu`, and as the same text on its peers.

python benchmarks/gpu_whole.py [--ranks 4] [--peers jax cupy] [PROGRAM ...]

The status is 1 if a result differs, or the GPU makes a program more than a tenth slower.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

from bench import PROGRAMS, Bench
from figures import Figures, Target
from whole_programs import PEERS, Race
from whole_sections import SLOWEST_PEER

TURNS = ("cpu", "auto", "auto", "cpu") * 2
"""The best of each counts. Neither always follows the other, so that a drift of the machine favours none."""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", default=[x for x in PROGRAMS if PROGRAMS[x].parent.name == "tuned"])
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=[])
    options, columns = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as folder:
        for name in options.programs:
            race = Race(Bench(Path(folder), [], [], scale=1), name)
            row = {"NumPy": (numpy := race.on_numpy())}
            for devices in TURNS:
                if (run := race.on_distexec(options.ranks, f"--devices={devices}")).problem:
                    sys.exit(f"{name}, on {devices}: {run.problem}")
                row[devices] = min(run, row.get(devices, run), key=lambda run: run.seconds)
            row |= {
                PEERS[peer].label: race.on_peer(PEERS[peer], SLOWEST_PEER * numpy.seconds) for peer in options.peers
            }
            print(name, *(f"{side}: {run.problem or round(run.seconds, 2)};" for side, run in row.items()), flush=True)
            for side, run in row.items():
                columns.setdefault(side, {})[name] = None if run.problem else run.seconds
    ratios = [columns["auto"][name] / columns["cpu"][name] for name in options.programs]
    figures = Figures("Seconds", [Target("With the GPU over without, at worst", max(ratios), "at most", 1.1)], columns)
    print(figures.markdown(), figures.verdicts(), f"Geometric mean: {geometric_mean(ratios):.2f}", sep="\n\n")
    return not figures.targets[0].is_met


if __name__ == "__main__":
    sys.exit(main())
