"""Plain sentences on why the work was not faster. Each names a cost, its size, and what would lessen it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from distexec.cost.profile import Profile
from distexec.graph import NO_LINE
from distexec.report.account import Account
from distexec.report.outline import Cause
from distexec.report.wording import counted, duration, location, share, shortened, size

_WORTH_SAYING = 0.05
"""Of the whole time."""
_MOST_FINDINGS = 6
_SHORT_TASK = 100e-6
_FAR_OFF = 1.5
_MANY_SEGMENTS = 100
"""For each plan. Finding it that often takes about as long as making it."""


class Finding(NamedTuple):
    seconds: float
    """At stake."""
    headline: str
    explanation: str


@dataclass
class Circumstances:
    """What only a real run knows."""

    planned: int = 0
    is_first_call: bool = False
    is_plain: bool = False
    forced: Counter[tuple[str, int, str]] = field(default_factory=Counter)
    cores: Mapping[str, int] = field(default_factory=dict)
    """By host: how many the ranks may use."""


def findings(account: Account, profile: Profile, run: Circumstances | None = None) -> list[Finding]:
    """The weightiest first."""
    found = [*_computing(account, profile), *_idle_ranks(account, profile), *_moving(account, profile)]
    found += _overhead(account)
    if run is not None:
        found += [*_on_the_host(account, run), *_surprises(account, profile, run)]
    found.sort(key=lambda finding: -finding.seconds)
    return [finding for finding in found if finding.seconds >= _WORTH_SAYING * account.seconds][:_MOST_FINDINGS]


def _cost(account: Account, seconds: float) -> str:
    return f"{duration(seconds)} ({share(seconds, account.seconds)})"


def _on_the_host(account: Account, run: Circumstances) -> Iterator[Finding]:
    seconds = account.causes[Cause.PLANNING]
    if not run.planned:
        why = f"No plan was new: this is the time to find the plans of {counted(account.segments, 'segment')} again."
    elif run.is_first_call:
        why = (
            f"This first call made {counted(run.planned, 'plan')}. "
            "Later calls reuse the plans: --repeat 2 reports on one."
        )
    else:
        why = (
            f"This call still made {counted(run.planned, 'plan')}. That happens when shapes change from call to call, "
            "or once a task's time has been learnt."
        )
    if run.planned and account.segments > _MANY_SEGMENTS * run.planned:
        why += f" Each of the {account.segments:,} segments also has to find its plan, in every call."
    yield Finding(seconds, f"Planning and compiling take {_cost(account, seconds)}.", why)

    seconds = account.causes[Cause.PYTHON]
    if run.is_plain:
        why = "Its operations are too small to gain from ranks. Fewer operations on larger arrays would gain."
        yield Finding(seconds, f"The function runs as plain NumPy on one rank for {_cost(account, seconds)}.", why)
    else:
        why = (
            "Rank 0 runs the function's body at every call, and whatever it hands to other libraries, while the others "
            "wait. Fewer operations on larger arrays cost less to trace."
        )
        yield Finding(seconds, f"Python and tracing take {_cost(account, seconds)}.", why)

    for (file, line, reason), count in run.forced.most_common(2):
        between = seconds + account.causes[Cause.OVERHEAD] + (0 if run.planned else account.causes[Cause.PLANNING])
        yield Finding(
            between * count / max(account.segments, run.forced.total()),
            f"{location((file, line))} forced a value {'once' if count == 1 else f'{count:,} times'} ({reason}).",
            "There all ranks stop until Python has it, and nothing is fused across the line. "
            "Ask for the value less often, or keep the decision in arrays, as np.where does.",
        )


def _computing(account: Account, profile: Profile) -> Iterator[Finding]:
    for line, totals in account.lines.items():
        if totals.untiled and len(profile.ranks) > 1:
            yield Finding(
                totals.critical,
                f"{location(line)} could not be tiled, and takes {_cost(account, totals.critical)}.",
                f"One rank does all of {shortened(totals.untiled)}, however many there are. "
                "Applied to a batch of smaller problems, it would split along the batch.",
            )
    tiled = {line: t for line, t in account.lines.items() if line != NO_LINE and t.critical and not t.untiled}
    if tiled:
        line, totals = max(tiled.items(), key=lambda item: item[1].critical)
        seconds = account.causes[Cause.COMPUTING]
        if totals.seconds < _SHORT_TASK * totals.tasks:
            why = (
                f"Its tasks average only {duration(totals.seconds / totals.tasks)}, too short to gain from more ranks."
            )
        elif totals.is_bound_by_memory:
            why = "By the cost model it is bound by memory: smaller dtypes or more hosts help more than more cores do."
        else:
            why = "By the cost model it is bound by arithmetic, so more ranks or float32 would help."
        most = f"{location(line)} has {duration(totals.critical)} of that."
        yield Finding(
            sum(other.critical for other in tiled.values()),
            f"Computing takes {_cost(account, seconds)}.",
            f"{most} {why}",
        )


def _idle_ranks(account: Account, profile: Profile) -> Iterator[Finding]:
    """Computing on the critical path that an even spread would save."""
    ranks, computing = len(profile.ranks), account.causes[Cause.COMPUTING]
    untiled = sum(totals.critical for totals in account.lines.values() if totals.untiled)
    if ranks == 1:
        why = "Start more with mpirun -n, on this host or on several."
        yield Finding(computing / 2, "There is only one rank.", why)
    elif list(account.busy) == [0]:
        why = (
            "By the measured times, moving the data would cost more than other ranks could save. Alone, rank 0 has "
            "all its host's cores for BLAS. --spread uses every rank regardless."
        )
        yield Finding(computing * (1 - 1 / ranks), f"The plan leaves all the work to rank 0, of {ranks}.", why)
    elif account.busy and ranks == profile.cpus and not account.causes[Cause.UNTIMED]:
        seconds = computing - untiled - (sum(account.busy.values()) - untiled) / ranks
        busy = {rank: account.busy.get(rank, 0.0) for rank in range(ranks)}
        least, most = min(busy, key=busy.__getitem__), max(busy, key=busy.__getitem__)
        why = (
            f"Rank {most} computes for {duration(busy[most])} and rank {least} for {duration(busy[least])}. "
            "Work spread evenly, with no task waiting for another, would save that much."
        )
        yield Finding(seconds, f"Ranks wait for each other's tasks for {_cost(account, max(seconds, 0))}.", why)


def _moving(account: Account, profile: Profile) -> Iterator[Finding]:
    advice = {
        Cause.INPUTS: "Arguments start on rank 0. distexec.put keeps an array on the ranks between calls, "
        "and distexec.load lets each rank read its own part of a file.",
        Cause.RESULTS: "Results travel to rank 0. Return less, or leave them on the ranks with gather=False.",
        Cause.MESSAGES: "Tasks need what other ranks made, as halos and sums do. "
        "Larger arrays bring more work for each message.",
    }
    for cause, why in advice.items():
        seconds, nbytes = account.causes[cause], account.moved[cause]
        yield Finding(
            seconds,
            f"{cause.value.capitalize()} take{'s' * (cause is not Cause.MESSAGES)} {_cost(account, seconds)}.",
            f"{size(nbytes)} in all. {why}",
        )
    between: dict[tuple[str, ...], list[tuple[int, int]]] = defaultdict(list)
    for a, b in account.links:
        if profile.ranks[a].host != profile.ranks[b].host:
            between[tuple(sorted(profile.ranks[rank].host for rank in (a, b)))].append((a, b))
    if between:
        hosts, pairs = max(between.items(), key=lambda item: sum(account.links[pair].critical for pair in item[1]))
        links, route = [account.links[pair] for pair in pairs], profile.route(*pairs[0])
        seconds, nbytes = sum(link.critical for link in links), sum(link.nbytes for link in links)
        messages = sum(link.messages for link in links)
        limit = "bandwidth" if nbytes * route.per_byte > messages * route.latency else "latency"
        yield Finding(
            seconds,
            f"The link between {hosts[0]} and {hosts[1]} holds the work up for {_cost(account, seconds)}.",
            f"It carries {size(nbytes)} in {counted(messages, 'message')}. At {size(1 / route.per_byte)}/s and "
            f"{duration(route.latency)} a message, its {limit} is the limit.",
        )


def _overhead(account: Account) -> Iterator[Finding]:
    seconds, tasks = account.causes[Cause.OVERHEAD], sum(totals.tasks for totals in account.lines.values())
    why = (
        f"That is for {counted(account.segments, 'segment')} and {counted(tasks, 'task')}: commands and replies, "
        "allocating, and packing messages. It weighs less beside larger arrays."
    )
    yield Finding(seconds, f"Starting ranks and tasks takes {_cost(account, seconds)}.", why)
    seconds = account.causes[Cause.UNTIMED]
    why = "A GPU's tasks may not be timed one by one, and no rank's are in a segment that failed."
    yield Finding(seconds, f"{_cost(account, seconds)} goes on work that was not timed.", why)


def _surprises(account: Account, profile: Profile, run: Circumstances) -> Iterator[Finding]:
    for host, ranks in Counter(rank.host for rank in profile.ranks if not rank.gpu).items():
        if ranks > (cores := run.cores.get(host, ranks)) and len(account.busy) > 1:
            why = "They take turns, which also makes every message late. Start at most one rank for each core."
            seconds = account.running_seconds * (1 - cores / ranks)
            yield Finding(seconds, f"{ranks} ranks share {counted(cores, 'core')} on {host}.", why)
            return
    ran, expected = account.running_seconds, account.predicted_seconds
    if ran > _FAR_OFF * expected > 0 and not account.causes[Cause.UNTIMED]:
        why = (
            "Other work on these hosts would explain it, as would a stale calibration: distexec calibrate renews that."
        )
        if account.lines:
            line, totals = max(account.lines.items(), key=lambda item: item[1].seconds - item[1].predicted)
            if totals.seconds > _FAR_OFF * totals.predicted:
                why = f"{location(line)} takes {duration(totals.seconds)}, not {duration(totals.predicted)}. {why}"
        yield Finding(ran - expected, f"The ranks take {ran / expected:.1f} times as long as predicted.", why)
