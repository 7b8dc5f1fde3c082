"""The parts that the pages of a run and of a plan have in common."""

import linecache
from collections import Counter
from collections.abc import Mapping, Sequence

from distexec.cost.profile import Profile
from distexec.graph import NO_LINE, Line
from distexec.report.account import Account
from distexec.report.advice import Finding
from distexec.report.gantt import CAUSE_COLOURS, OTHER, PALETTE, Group, colours_of, gantt_chart
from distexec.report.outline import rank_names
from distexec.report.page import Html, chart, element, section, side_by_side, table
from distexec.report.timeline import Timeline
from distexec.report.wording import counted, duration, location, share, shortened, size

_MOST_LINES = 200
HOW_TO_ZOOM = "Drag to zoom, double-click to zoom out, and click the legend to hide a part."


def describe_ranks(profile: Profile) -> str:
    hosts = Counter(rank.host for rank in profile.ranks)
    where = ", ".join(hosts) if len(hosts) <= 4 else counted(len(hosts), "host")
    gpus = len(profile.ranks) - profile.cpus
    ranks = counted(profile.cpus, "rank")
    return f"{ranks} and {counted(gpus, 'GPU')} on {where}" if gpus else f"{ranks} on {where}"


def swatch(colour: str) -> Html:
    return element("i", kind="swatch", style=f"background:{colour}")


def stacked_bar(parts: Sequence[tuple[str, str, float]], whole: float) -> Html:
    """Of parts with a name, a colour and a size."""
    pieces = (
        element("i", title=name, style=f"background:{colour};width:{part / whole:.3%}")
        for name, colour, part in parts
        if part > 0
    )
    return element("div", *pieces, kind="stack")


def findings_list(found: Sequence[Finding]) -> Html:
    items = (element("li", element("strong", headline), " ", explanation) for _, headline, explanation in found)
    return element("ol", *items, kind="findings")


def why_section(account: Account, found: Sequence[Finding]) -> Html:
    whole = account.seconds
    parts = [(cause.value, CAUSE_COLOURS[cause], part) for cause, part in account.causes.items()]
    key = (
        element("li", swatch(colour), f"{name} ", element("b", share(part, whole)), title=duration(part))
        for name, colour, part in parts
        if part > whole / 200
    )
    caption = "The whole time, split along the critical path: the chain of tasks and messages that decides the end."
    key_list = element("ul", *key, kind="key")
    return section("Why is it not faster?", caption, stacked_bar(parts, whole), key_list, findings_list(found))


def timeline_section(account: Account, timelines: Mapping[str, Timeline], profile: Profile, remark: str = "") -> Html:
    caption = (
        f"Tasks are coloured by their line. A message runs from when it is sent to when it is taken. {HOW_TO_ZOOM}"
    )
    if account.segments_shown < account.segments:
        remark += f" The first {account.segments_shown:,} of {account.segments:,} segments are drawn; totals cover all."
    drawn = gantt_chart(timelines, rank_names(profile), _line_colours(account))
    memory = "Memory counts the arrays that distexec holds for the latest segment, and not the caller's own."
    return section("Timeline", caption, drawn, element("p", f"{memory} {remark}", kind="caption"))


def _line_colours(account: Account) -> dict[Group, str]:
    lines = account.lines.items()
    return colours_of({line: t.seconds or t.predicted for line, t in lines if t.tasks and line != NO_LINE})


def lines_section(account: Account, is_measured: bool, forced: Mapping[tuple[str, int, str], int]) -> Html:
    notes: dict[Line, list[str]] = {line: [] for line in account.lines}
    for line, totals in account.lines.items():
        notes[line] += ["not tiled"] * bool(totals.untiled) + ["bound by memory"] * totals.is_bound_by_memory
    for (file, number, reason), count in forced.items():
        notes.setdefault((file, number), []).append(f"forced {counted(count, 'value')}: {shortened(reason)}")
    lines = sorted(notes, key=lambda line: (-account.lines[line].seconds, line))
    colours, longest = _line_colours(account), max((totals.seconds for totals in account.lines.values()), default=0)
    rows = []
    for line in lines[:_MOST_LINES]:
        totals, colour = account.lines[line], colours.get(line, OTHER)
        text = "copies within a rank, and inputs passed on" if line == NO_LINE else linecache.getline(*line).strip()
        remarks = (element("span", note, kind="note") for note in notes[line])
        rows.append(
            [
                element("span", swatch(colour), location(line), title=line[0], kind="place"),
                element("div", element("code", text), *remarks),
                element("div", duration(totals.seconds), stacked_bar([("", colour, totals.seconds)], longest)),
                *[duration(totals.predicted)] * is_measured,
                duration(totals.critical),
                f"{totals.tasks:,}",
                size(totals.received_bytes),
                size(totals.peak_bytes),
            ]
        )
    times = ["measured", "predicted"] if is_measured else ["predicted"]
    caption = (
        "Times are summed over the ranks. Lines that were fused into one kernel count under one of them. "
        "Memory is the most that the line's new arrays take on one rank."
    )
    if len(lines) > _MOST_LINES:
        caption += f" These are the costliest {_MOST_LINES} of {len(lines):,} lines."
    headings = ["line", "source", *times, "critical path", "tasks", "bytes moved", "memory"]
    return section("By line of the source", caption, table(headings, rows, text_columns=2))


def traffic_section(names: Sequence[str], links: Mapping[tuple[int, int], tuple[float, int]], between: str) -> Html:
    """`links` has the bytes and the messages from one lane to another."""
    title = f"Traffic between {between}"
    if not links:
        return section(title, "Nothing travels.")
    nbytes, messages = (sum(column) for column in zip(*links.values()))
    drawn = chart("traffic", names=list(map(shortened, names)), links=[(*pair, *load) for pair, load in links.items()])
    return section(title, f"{size(nbytes)} in {counted(messages, 'message')}.", drawn)


def ranks_and_traffic(account: Account, profile: Profile) -> Html:
    names = rank_names(profile)
    sent: dict[int, int] = Counter()
    for (sender, _), link in account.links.items():
        sent[sender] += link.nbytes
    rows = []
    for n, rank in enumerate(profile.ranks):
        busy = account.busy.get(n, 0.0)
        bar = stacked_bar([("", PALETTE[0], busy)], account.running_seconds)
        computing = element("div", f"{duration(busy)} · {share(busy, account.running_seconds)}", bar)
        where = f"{rank.host}, {rank.gpu.name}" if rank.gpu else rank.host
        rows.append([names[n], where, computing, size(sent[n]), size(account.peak_bytes[n])])
    caption = "Computing, and its share of the time for which segments run."
    ranks = section("Ranks", caption, table(["rank", "host", "computing", "sent", "peak memory"], rows, 2))
    links = {pair: (link.nbytes, link.messages) for pair, link in account.links.items()}
    return side_by_side(ranks, traffic_section(names, links, "ranks"))


def totals_of(account: Account) -> dict[str, str]:
    return {
        "tasks": f"{sum(totals.tasks for totals in account.lines.values()):,}",
        "segments": f"{account.segments:,}",
        "sent": size(sum(account.moved.values())),
        "peak memory of a rank": size(max(account.peak_bytes.values(), default=0)),
    }
