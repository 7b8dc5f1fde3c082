"""The lines that `run` and `script` end with."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np
from numpy.typing import ArrayLike
from rich.console import Console
from rich.table import Table

from distexec.files.array_likes import data_and_mask, enriched_types
from distexec.report.statistics import CallStatistics
from distexec.report.wording import duration as duration
from distexec.report.wording import size as size

_MOST_LINES = 5


def console(stream: TextIO | None = None) -> Console:
    """Users' names and paths are text, never markup. No styles, since Open MPI passes off a file as a terminal."""
    return Console(file=stream, markup=False, highlight=False, emoji=False, soft_wrap=True, color_system=None)


def print_results(results: Mapping[str, ArrayLike]) -> None:
    for name, result in results.items():
        array, mask = data_and_mask(result)
        items = array.flat[:4] if mask is None else np.ma.array(array, mask=mask).flat[:4]
        values = ", ".join(f"{x:.6g}" if array.dtype.kind in "fc" and x is not np.ma.masked else str(x) for x in items)
        kinds = "".join(sorted(f"{kind.__name__} of " for kind in enriched_types(result)))
        console().print(f"{name}: {kinds}{array.dtype} {array.shape}  {values}{', ...' if array.size > 4 else ''}")


def print_summary(seconds: Sequence[float], latest: CallStatistics, stream: TextIO | None = None) -> None:
    out = console(stream)
    first = f", first call {duration(seconds[0])}" if len(seconds) > 1 else ", with planning and compiling"
    if latest.is_plain:
        out.print(f"time {duration(seconds[-1])}{first}; run as plain NumPy on one rank")
        return
    segments = f"; {latest.segments} segments" if latest.segments != 1 else ""
    predicted = f"predicted {duration(latest.predicted_seconds)}"
    predicted = "not predicted, since a task had not been timed yet" if latest.is_guessed else predicted
    out.print(f"time {duration(seconds[-1])}{first}; {predicted}{segments}")
    table = Table("rank", "host", "tasks", "busy", "share", "sent", "peak memory", box=None, pad_edge=False)
    total = sum(rank.busy_seconds for rank in latest.ranks) or 1
    for n, rank in enumerate(latest.ranks):
        busy = duration(rank.busy_seconds), f"{rank.busy_seconds / total:.0%}"
        table.add_row(str(n), rank.host, str(rank.tasks), *busy, size(rank.sent_bytes), size(rank.peak_bytes))
    out.print(table)
    for (file, line, reason), count in latest.forced.most_common(_MOST_LINES):
        out.print(f"{Path(file).name}:{line} forced a value{f' {count} times' * (count > 1)}: {reason}")
    for (file, line), name in list(latest.untiled.items())[:_MOST_LINES]:
        out.print(f"{Path(file).name}:{line} could not be tiled: {name}")
