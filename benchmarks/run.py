"""Measure distexec against its targets. The exit status is 1 if one is missed."""

import argparse
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import page
from bench import MODELS, PEERS, Bench, WrongResult
from figures import Figures
from sections import SECTIONS

ALL_PEERS = [*PEERS, "numba"]
"""Numba is tried only on whole programs."""


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)} (default: all)")
    parser.add_argument(
        "--models", nargs="+", choices=MODELS, metavar="MODEL", help="from examples/, workloads/ or programs/"
    )
    parser.add_argument("--peers", nargs="*", choices=ALL_PEERS, default=ALL_PEERS, help="beside NumPy and two ranks")
    purpose = parser.add_mutually_exclusive_group()
    purpose.add_argument("--write", action="store_true", help="replace the figures and the chart in docs/")
    purpose.add_argument("--quick", action="store_true", help="try the harness on small sizes, by default of nbody")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)!r}; choose from {', '.join(SECTIONS)}")
    if options.write and not find_spec("matplotlib"):
        parser.error("--write needs matplotlib")
    return options


def main() -> int:
    options = parse()
    models = options.models or (["nbody"] if options.quick else list(MODELS))
    absent = [peer for peer in options.peers if peer in PEERS and not PEERS[peer].is_installed]
    for peer in absent:
        print(f"Skipping {peer}: {PEERS[peer].needs} is not installed.")
    peers = [peer for peer in options.peers if peer not in absent]
    measured: list[Figures] = []
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), models, peers, scale=1 / 16 if options.quick else 1)
        for name in options.sections or SECTIONS:
            try:
                if figures := SECTIONS[name](bench):
                    measured.append(figures)
                    print(f"\n{figures.markdown()}\n\n{figures.verdicts()}\n", flush=True)
            except (subprocess.SubprocessError, WrongResult) as error:
                failed.append(name)
                print(f"Section {name} failed: {error}", file=sys.stderr)
    targets = [target for figures in measured for target in figures.targets]
    print(f"{sum(target.is_met for target in targets)} of {len(targets)} targets met.")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.{' Nothing was written.' if options.write else ''}")
    if options.write:
        page.write(measured)
    return not all(target.is_met for target in targets)


if __name__ == "__main__":
    sys.exit(main())
