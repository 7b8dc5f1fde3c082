"""The lines that `run` and `script` end with."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TextIO

import numpy as np
from numpy.typing import ArrayLike

from distexec.files.array_likes import data_and_mask, enriched_types
from distexec.report.advice import MeasuredCall, advice
from distexec.report.statistics import CallStatistics
from distexec.report.wording import counted, duration, location, part_of, size

_MOST_LINES = 3


def print_results(results: Mapping[str, ArrayLike]) -> None:
    for name, result in results.items():
        array, mask = data_and_mask(result)
        items = array.flat[:4] if mask is None else np.ma.array(array, mask=mask).flat[:4]
        values = ", ".join(f"{x:.6g}" if array.dtype.kind in "fc" and x is not np.ma.masked else str(x) for x in items)
        kinds = "".join(sorted(f"{kind.__name__} of " for kind in enriched_types(result)))
        print(f"{name}: {kinds}{array.dtype} {array.shape}  {values}{', ...' if array.size > 4 else ''}")


def print_summary(seconds: Sequence[float], latest: MeasuredCall, stream: TextIO | None = None) -> None:
    print(*_summary(seconds, latest), sep="\n", file=stream, flush=True)


def _summary(seconds: Sequence[float], call: MeasuredCall) -> Iterator[str]:
    latest = call.statistics
    yield _headline(seconds, latest)
    if not latest.is_plain:
        yield from _table_of_ranks(latest)
    for gpu in latest.gpus.values():
        work = f"{counted(gpu.tasks, 'task')} in {duration(gpu.busy_seconds)}"
        yield f"the GPU of rank {gpu.driver} ({gpu.name}) ran {work}"
    causes = sorted(latest.where(call.seconds).items(), key=lambda item: -item[1])
    yield "where: " + ", ".join(
        f"{why} {part_of(part, call.seconds)}" for why, part in causes if part > call.seconds / 200
    )
    for _, headline, explanation in advice(call):
        yield f"advice: {headline} {explanation}"
    for (file, line, reason), count in latest.forced.most_common(_MOST_LINES):
        yield f"{location((file, line))} forced a value{f' {count} times' * (count > 1)}: {reason}"
    if lines := latest.plain_lines:
        more = f" and {len(lines) - _MOST_LINES} more" * (len(lines) > _MOST_LINES)
        yield f"left to NumPy, since tracing did not pay there: {', '.join(map(location, lines[:_MOST_LINES]))}{more}"


def _headline(seconds: Sequence[float], latest: CallStatistics) -> str:
    first = f", first call {duration(seconds[0])}" if len(seconds) > 1 else ", with planning and compiling"
    if latest.is_plain:
        return f"time {duration(seconds[-1])}{first}; run as plain NumPy on one rank"
    segments = f"; {latest.segments} segments" if latest.segments != 1 else ""
    predicted = f"predicted {duration(latest.predicted_seconds)}"
    if latest.is_guessed:
        predicted = "not predicted, since a task had not been timed yet"
    elif latest.searched < latest.segments and len(seconds) == 1:
        predicted = "not predicted, since it had not been timed yet"
    return f"time {duration(seconds[-1])}{first}; {predicted}{segments}"


def _table_of_ranks(latest: CallStatistics) -> Iterator[str]:
    rows = [("rank", "host", "tasks", "busy", "share", "sent", "peak memory", "threads")]
    total = sum(rank.busy_seconds for rank in latest.ranks) or 1
    for n, rank in enumerate(latest.ranks):
        busy = duration(rank.busy_seconds), f"{rank.busy_seconds / total:.0%}"
        memory = size(rank.sent_bytes), size(rank.peak_bytes)
        rows.append((str(n), rank.host, str(rank.tasks), *busy, *memory, str(rank.threads)))
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
