"""examples/mixed.py on CPUs alone, on the GPU alone, and on both.

python benchmarks/gpu_mixed.py [RANKS]

What a GPU cannot run needs a CPU, so "alone" is timed with one rank and with all. The status is 1 if both together
are not a fifth quicker than every other setting.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

MODEL = Path(__file__).parents[1] / "examples" / "mixed.py"
TARGET = 0.8
WARM_UPS = 4
"""The first call finds out what the task costs, and the next few what the other operations do."""


def timed(ranks: int, devices: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        stats, calls = Path(folder, "stats.json"), WARM_UPS + (1 if devices == "cpu" else 7)
        run = ["run", MODEL, "--check", "--quiet", f"--devices={devices}", f"--repeat={calls}", f"--stats={stats}"]
        launcher = ["mpirun", "--bind-to", "none", "-n", str(ranks)]
        subprocess.run([*launcher, sys.executable, "-m", "distexec", *run], check=True)
        return json.loads(stats.read_text())


def main(ranks: int) -> int:
    settings = {
        f"{ranks} CPU ranks alone": (ranks, "cpu"),
        "GPU alone, one rank": (1, "gpu"),
        f"GPU wherever it can, {ranks} ranks": (ranks, "gpu"),
        f"GPU and {ranks} CPU ranks together": (ranks, "auto"),
    }
    print("| | `--devices` | Measured, ms | Predicted, ms |\n|---|---|---|---|")
    seconds = []
    for label, (count, devices) in settings.items():
        stats = timed(count, devices)
        seconds.append(statistics.median(stats["seconds"][WARM_UPS:]))
        print(
            f"| {label} | `{devices}` | {1000 * seconds[-1]:.0f} | {1000 * stats['predicted_seconds']:.0f} |",
            flush=True,
        )
    share = seconds[-1] / min(seconds[:-1])
    print(f"\nTogether they take {share:.0%} of the next best time; the target is at most {TARGET:.0%}.")
    return int(share > TARGET)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 8))
