"""The sentences on a page: the advice, and then what only the timeline of all the ranks can show."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from distexec.cost.profile import Profile
from distexec.graph import NO_LINE
from distexec.report.account import Account
from distexec.report.advice import WORTH_SAYING, Finding, MeasuredCall, advice, on_lines
from distexec.report.costs import Costs, Way
from distexec.report.outline import Cause
from distexec.report.wording import counted, duration, location, part_of, size

_MOST_FINDINGS = 4
_FAR_OFF = 1.5


def findings_of_run(account: Account, profile: Profile, call: MeasuredCall, cores: Mapping[str, int]) -> list[Finding]:
    """`cores` is by host: how many the ranks may use."""
    return advice(call) + _weightiest(
        account, [*_between_ranks(account, profile), *_surprises(account, profile, cores)]
    )


def findings_of_plan(account: Account, profile: Profile) -> list[Finding]:
    costs = Costs()
    for line, totals in account.lines.items():
        if line != NO_LINE and totals.tasks:
            way = Way.of_computing(totals.seconds / totals.tasks, not totals.untiled and len(account.busy) > 1)
            is_threaded = way is Way.SERIAL and not totals.untiled
            costs.seconds[line, Way.SHARED if is_threaded else way, totals.untiled or "its kernels"] += totals.critical
    found = [*on_lines(costs, account.seconds, len(profile.ranks)), *_between_ranks(account, profile)]
    if list(account.busy) == [0] and len(profile.ranks) > 1:
        why = "Moving the data would cost more than other ranks could save. Alone, it has all its host's cores."
        found.append(Finding(account.seconds, f"The plan leaves all the work to rank 0, of {len(profile.ranks)}.", why))
    return _weightiest(account, found)


def _weightiest(account: Account, found: list[Finding]) -> list[Finding]:
    return sorted((x for x in found if x.seconds >= WORTH_SAYING * account.seconds), reverse=True)[:_MOST_FINDINGS]


def _cost(account: Account, seconds: float) -> str:
    return part_of(seconds, account.seconds)


def _between_ranks(account: Account, profile: Profile) -> list[Finding]:
    return [*_uneven_ranks(account, profile), *_moving(account, profile), *_overhead(account)]


def _uneven_ranks(account: Account, profile: Profile) -> Iterator[Finding]:
    """Computing on the critical path that an even spread would save."""
    ranks, computing = len(profile.ranks), account.causes[Cause.COMPUTING]
    untiled = sum(totals.critical for totals in account.lines.values() if totals.untiled)
    if len(account.busy) > 1 and ranks == profile.cpus and not account.causes[Cause.UNTIMED]:
        seconds = computing - untiled - (sum(account.busy.values()) - untiled) / ranks
        busy = {rank: account.busy.get(rank, 0.0) for rank in range(ranks)}
        least, most = min(busy, key=busy.__getitem__), max(busy, key=busy.__getitem__)
        why = f"Rank {most} computes for {duration(busy[most])} and rank {least} for {duration(busy[least])}."
        yield Finding(seconds, f"The work is uneven for {_cost(account, max(seconds, 0))}.", why)


def _moving(account: Account, profile: Profile) -> Iterator[Finding]:
    cures = {
        Cause.INPUTS: "Arguments start on rank 0. distexec.put keeps an array on the ranks between calls, "
        "and distexec.load lets each rank read its own part of a file.",
        Cause.RESULTS: "Results travel to rank 0. Return less, or leave them on the ranks with gather=False.",
        Cause.MESSAGES: "Tasks need what other ranks made, as halos and sums do. "
        "Larger arrays bring more work for each message.",
    }
    for cause, why in cures.items():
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


def _surprises(account: Account, profile: Profile, cores_of: Mapping[str, int]) -> Iterator[Finding]:
    for host, ranks in Counter(rank.host for rank in profile.ranks if not rank.gpu).items():
        if ranks > (cores := cores_of.get(host, ranks)) and len(account.busy) > 1:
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
