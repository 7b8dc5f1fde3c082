"""Why a call was not faster, and what to change, from its measured times. The terminal and the pages both say this."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from distexec.graph import Line
from distexec.report.costs import Costs, Way
from distexec.report.sampler import HOOKS, IMPORTING
from distexec.report.statistics import CallStatistics
from distexec.report.wording import counted, location, part_of, share, shortened
from distexec.trace.frames import is_users_file

WORTH_SAYING = 0.05
"""Of the whole time."""
_MOST_LINES = 3
_MOST, _IDLE = 0.75, 0.25
"""Shares of the time."""
_SECONDS_A_SEGMENT = 150e-6
"""The least that it costs to end one."""
_LARGER_ARRAYS = "Write fewer operations on larger arrays."


class Finding(NamedTuple):
    seconds: float
    """At stake."""
    headline: str
    explanation: str


class MeasuredCall(NamedTuple):
    seconds: float
    statistics: CallStatistics
    costs: Costs
    cores: float
    """That the ranks may use, together."""
    is_first: bool = True


def advice(call: MeasuredCall) -> list[Finding]:
    """The costliest lines, then costs that no line has, unless one of those is most of the time. Last, the ranks."""
    statistics = call.statistics
    lines = on_lines(call.costs, call.seconds, call.cores, statistics.plain_lines)
    others = sorted((x for x in _on_overheads(call) if x.seconds >= 2 * WORTH_SAYING * call.seconds), reverse=True)
    found = sorted([*lines, *others], key=lambda finding: finding.seconds < call.seconds / 2)
    return [*found, _on_ranks(call)]


def on_lines(costs: Costs, whole: float, cores: float, left_to_numpy: Collection[Line] = ()) -> list[Finding]:
    found: list[Finding] = []
    for line, parts in list(costs.by_line().items())[:_MOST_LINES]:
        if (seconds := parts.total()) >= WORTH_SAYING * whole / (1 if found else 5):
            ways: Counter[Way] = Counter()
            for (way, _), part in parts.items():
                ways[way] += part
            way = ways.most_common(1)[0][0]
            name = next(name for (own, name), _ in parts.most_common() if own is way)
            how, cure = _diagnosis(way, shortened(name), cores, line in left_to_numpy)
            who = location(line) if is_users_file(line[0]) else "A library that computes on your arrays"
            found.append(Finding(seconds, f"{who} takes {part_of(seconds, whole)}, mostly {how}.", cure))
    return found


def _diagnosis(way: Way, name: str, cores: float, is_left_to_numpy: bool) -> tuple[str, str]:
    """How a line spends its time, and what would lessen that."""
    match way:
        case Way.PYTHON if name == IMPORTING:
            return "importing", "That is paid once, however large the problem."
        case Way.PYTHON if is_left_to_numpy and name in ("", "numpy", HOOKS):
            return "as plain NumPy, since tracing did not pay there", _LARGER_ARRAYS
        case Way.PYTHON if name == HOOKS:
            return "in the hooks that watch for arrays", _LARGER_ARRAYS
        case Way.PYTHON if name == "numpy":
            return "in NumPy itself, untraced", "The manual's table of functions lists those that are traced."
        case Way.PYTHON if name:
            return f"in {name}, on rank 0 alone", "Call it less often or on less data, or run such calls as tasks."
        case Way.PYTHON:
            return (
                "in plain Python or a compiled library, on rank 0 alone",
                "Turn a loop over elements into operations on whole arrays; give a library less to do.",
            )
        case Way.TRACING:
            return "being traced", _LARGER_ARRAYS
        case Way.SHORT:
            return "in operations too short to share among cores", _LARGER_ARRAYS
        case Way.SERIAL if cores < 2:
            return f"in {name}, on the only core", "Less work or a smaller dtype would shorten it."
        case Way.CROWDED:
            return f"in {name}, on one core beside the compiler", "Kernels are kept, so the next run will be quicker."
        case Way.SERIAL | Way.UNCUT:
            place = "core" if way is Way.SERIAL else "rank's threads"
            return (
                f"in {name}, which ran whole on one {place}",
                "Give it less data, or a batch of independent problems.",
            )
    where = "on a GPU" if way is Way.GPU else "shared among the cores"
    return f"in {name}, {where}", "Only less work or a smaller dtype would shorten it there."


def _on_overheads(call: MeasuredCall) -> Iterator[Finding]:
    statistics, where = call.statistics, call.statistics.where(call.seconds)
    seconds, plans = where["planning"] + where["compiling"], counted(statistics.planned, "plan")
    if call.is_first:
        why = f"That is for {plans}, and is paid once: a longer run or a later call spends no more on them."
    else:
        why = f"This later call still made {plans}, as when shapes change or a task's time has been learnt."
    yield Finding(seconds, f"Planning and compiling take {part_of(seconds, call.seconds)}.", why)

    forced = ""
    for (file, line, reason), count in statistics.forced.most_common(1):
        if count > 1 and count * _SECONDS_A_SEGMENT > WORTH_SAYING * call.seconds / 2:
            forced = f" {location((file, line))} ended {count:,} segments ({reason}): do that less often."
    seconds = where["tracing"]
    why = f"That is for {counted(statistics.operations, 'operation')} in {counted(statistics.segments, 'segment')}."
    cure = forced or f" {_LARGER_ARRAYS}" * (statistics.operations > 1000)
    if statistics.operations:
        yield Finding(seconds, f"Tracing takes {part_of(seconds, call.seconds)}.", why + cure)

    seconds, busiest = where["waiting"], max((rank.busy_seconds for rank in statistics.ranks), default=0.0)
    if busiest - where["computing"] > seconds / 2:
        why = "They have more to compute than it has."
    else:
        why = "Most of that is messages. Keep arrays on the ranks, with put, load or gather=False." + forced
    yield Finding(seconds, f"Rank 0 waits for other ranks for {part_of(seconds, call.seconds)}.", why)


def _on_ranks(call: MeasuredCall) -> Finding:
    """Further cores are suggested only if most of the time is on work that those at hand all share."""
    ranks, whole = call.statistics.ranks, call.seconds
    is_alone = call.cores < 2
    shared = min(call.costs.total(Way.SHARED, Way.CROWDED, Way.GPU, *[Way.SERIAL] * is_alone), whole)
    least = min(range(len(ranks)), key=lambda n: ranks[n].busy_seconds, default=0)
    has_idle_rank = len(ranks) > 1 and ranks[least].busy_seconds < _IDLE * whole
    why = _why_idle(call, least) if has_idle_rank and call.statistics.segments else ""
    doing = f"{share(shared, whole)} of the time is {'computing' if is_alone else 'work that more cores could share'}"
    if shared < whole / 2:
        gain = f"no number of them could make it more than {whole / (whole - shared):.2f} times as fast"
        return Finding(whole - shared, "Do not add ranks.", f"Only {doing}, so {gain}. {why}".strip())
    place = "this core" if is_alone else "this hardware" if call.statistics.gpus else "these cores"
    is_done = shared - call.costs.total(Way.CROWDED) > _MOST * whole
    headline = f"Little is left to gain on {place}: {doing}." if is_done else f"{doing}."
    return Finding(shared, headline, why or "Further cores may help: `distexec plan --measure` predicts how much.")


def _why_idle(call: MeasuredCall, least: int) -> str:
    statistics = call.statistics
    own, *others = statistics.ranks
    if any(rank.tasks for rank in others) or statistics.gpus:
        return f"As it is, rank {least} is only {share(statistics.ranks[least].busy_seconds, call.seconds)} busy."
    theirs = "only lent it their cores" if own.threads > 1 else "were idle"
    if statistics.searched:
        why = "by the measured times, spreading the work would be no quicker"
    elif own.threads > 1 and len({rank.host for rank in statistics.ranks}) == 1:
        why = "threads on one host need no messages"
    else:
        why = "a plan over ranks would not have repaid its making"
    return f"Rank 0 did all the work, on {counted(own.threads, 'thread')}, and the others {theirs}: {why}."
