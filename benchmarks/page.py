"""Writing the figures into the docs."""

import os
import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from figures import Figures

DOCS = Path(__file__).resolve().parent.parent / "docs"
START, END = "<!-- figures -->", "<!-- end of figures -->"


def write(measured: list[Figures]) -> None:
    """Sections that were not measured keep their figures."""
    page = DOCS / "performance.md"
    before, old, after = re.split(f"{START}|{END}", page.read_text("utf-8"))
    sections = {text.partition("\n")[0]: f"## {text.strip()}" for text in old.split("\n## ")[1:]}
    for figures in measured:
        sections[figures.title] = figures.markdown()
        if figures.charted:
            import chart  # only this needs matplotlib

            chart.draw(figures.charted, DOCS / "speed.svg")
            sections[figures.title] += "\n\n![Speed over NumPy, by model and peer](speed.svg)"
    page.write_text("\n\n".join([before + START, _setting(), *sections.values(), END + after]), "utf-8")


def _setting() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gibibytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    versions = [f"Python {platform.python_version()}"]
    for package in ("distexec", "numpy", "scipy", "mpi4py", "mpich", "openmpi", "jax", "dask", "torch", "numba"):
        with suppress(PackageNotFoundError):
            versions.append(f"{package} {version(package)}")
    return (
        f"Measured on {len(os.sched_getaffinity(0))} cores ({processor[1] if processor else platform.machine()}) "
        f"with {gibibytes:.0f} GiB of memory.\n{', '.join(versions)}."
    )
