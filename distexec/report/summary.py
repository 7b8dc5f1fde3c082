"""The lines that `run` and `script` end with."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TextIO

import numpy as np
from numpy.typing import ArrayLike

from distexec.files.array_likes import data_and_mask, enriched_types
from distexec.report.statistics import CallStatistics
from distexec.report.wording import counted, duration, location, size

_MOST_LINES = 5


def print_results(results: Mapping[str, ArrayLike]) -> None:
    for name, result in results.items():
        array, mask = data_and_mask(result)
        items = array.flat[:4] if mask is None else np.ma.array(array, mask=mask).flat[:4]
        values = ", ".join(f"{x:.6g}" if array.dtype.kind in "fc" and x is not np.ma.masked else str(x) for x in items)
        kinds = "".join(sorted(f"{kind.__name__} of " for kind in enriched_types(result)))
        print(f"{name}: {kinds}{array.dtype} {array.shape}  {values}{', ...' if array.size > 4 else ''}")


def print_summary(seconds: Sequence[float], latest: CallStatistics, stream: TextIO | None = None) -> None:
    print(*_summary(seconds, latest), sep="\n", file=stream, flush=True)


def _summary(seconds: Sequence[float], latest: CallStatistics) -> Iterator[str]:
    first = f", first call {duration(seconds[0])}" if len(seconds) > 1 else ", with planning and compiling"
    if latest.is_plain:
        yield f"time {duration(seconds[-1])}{first}; run as plain NumPy on one rank"
        return
    segments = f"; {latest.segments} segments" if latest.segments != 1 else ""
    predicted = f"predicted {duration(latest.predicted_seconds)}"
    if latest.is_guessed:
        predicted = "not predicted, since a task had not been timed yet"
    elif latest.searched < latest.segments and len(seconds) == 1:
        predicted = "not predicted, since it had not been timed yet"
    yield f"time {duration(seconds[-1])}{first}; {predicted}{segments}"
    yield from _table_of_ranks(latest)
    own, *others = latest.ranks
    if others and own.tasks and own.device == "cpu" and not any(rank.tasks for rank in others):
        yield _why_alone(latest)
    for (file, line, reason), count in latest.forced.most_common(_MOST_LINES):
        yield f"{location((file, line))} forced a value{f' {count} times' * (count > 1)}: {reason}"
    for place, name in list(latest.untiled.items())[:_MOST_LINES]:
        yield f"{location(place)} could not be tiled: {name}"
    if lines := latest.plain_lines:
        more = f" and {len(lines) - _MOST_LINES} more" * (len(lines) > _MOST_LINES)
        yield f"left to NumPy, since tracing did not pay there: {', '.join(map(location, lines[:_MOST_LINES]))}{more}"


def _table_of_ranks(latest: CallStatistics) -> Iterator[str]:
    rows = [("rank", "host", "tasks", "busy", "share", "sent", "peak memory", "threads")]
    total = sum(rank.busy_seconds for rank in latest.ranks) or 1
    for n, rank in enumerate(latest.ranks):
        busy = duration(rank.busy_seconds), f"{rank.busy_seconds / total:.0%}"
        memory = size(rank.sent_bytes), size(rank.peak_bytes)
        rows.append((str(n), rank.host, str(rank.tasks), *busy, *memory, str(rank.threads)))
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _why_alone(latest: CallStatistics) -> str:
    threads = latest.ranks[0].threads
    others = "the other ranks only lent it their cores" if threads > 1 else "the other ranks were idle"
    if latest.searched:
        why = "by the measured times, spreading the work would be no quicker"
    elif threads > 1 and len({rank.host for rank in latest.ranks}) == 1:
        why = "threads on one host need no messages, and a plan over ranks would not have repaid its making"
    else:
        why = "a plan over ranks would not have repaid its making"
    return f"rank 0 did all the work, on {counted(threads, 'thread')}, and {others}: {why}; --spread uses them anyway"
