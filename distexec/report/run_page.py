"""The page of `run --report`."""

from collections import defaultdict
from collections.abc import Sequence

from distexec.cost.profile import Profile
from distexec.report import sections
from distexec.report.advice import MeasuredCall
from distexec.report.findings import findings_of_run
from distexec.report.gantt import CAUSE_COLOURS
from distexec.report.outline import Cause
from distexec.report.page import Destination, Html, element, headline_figures, section, table, write_page
from distexec.report.recording import RecordedCall, Recording
from distexec.report.wording import duration


def write_run_page(
    path: Destination, title: str, recording: Recording, profile: Profile, latest: MeasuredCall, failure: str = ""
) -> None:
    account, calls = recording.account(), recording.calls
    cores: dict[str, set[int]] = defaultdict(set)
    for host, usable in zip(recording.cluster.hosts, recording.cluster.cores):
        cores[host] |= usable
    counts = {host: len(usable) for host, usable in cores.items()}
    figures = {
        "whole call": duration(account.seconds),
        "on the ranks": duration(account.running_seconds),
        "predicted for that": duration(account.predicted_seconds),
    }
    which = "one call" if calls[-1].number == 1 else f"the last of {calls[-1].number:,} calls"
    clocks = f"The hosts' clocks are aligned to within {duration(recording.clock_error)}."
    timelines = {"Predicted": account.predicted, "Measured": account.measured}
    write_page(
        path,
        title,
        f"Run with {sections.describe_ranks(profile)}. This page describes {which}.",
        failure and element("p", element("strong", "The call failed. "), failure, kind="failure"),
        headline_figures(figures | sections.totals_of(account)),
        sections.why_section(account, findings_of_run(account, profile, latest, counts)),
        *(
            (
                sections.timeline_section(account, timelines, profile, clocks if recording.clock_error else ""),
                sections.lines_section(account, is_measured=True, forced=latest.statistics.forced),
                sections.ranks_and_traffic(account, profile),
            )
            if account.segments
            else ()
        ),
        _calls_section(calls) if len(calls) > 1 else "",
    )


def _calls_section(calls: Sequence[RecordedCall]) -> Html:
    longest, rows = max(call.seconds for call in calls), []
    for call in calls:
        parts = [
            (Cause.PYTHON.value, CAUSE_COLOURS[Cause.PYTHON], call.seconds - call.planning - call.running),
            (Cause.PLANNING.value, CAUSE_COLOURS[Cause.PLANNING], call.planning),
            ("on the ranks", CAUSE_COLOURS[Cause.COMPUTING], call.running),
        ]
        bar = element("div", sections.stacked_bar(parts, longest), kind="wide")
        rows.append([str(call.number), bar, duration(call.seconds), *(duration(part) for _, _, part in parts)])
    headings = (element("span", sections.swatch(colour), name) for name, colour, _ in parts)
    return section("Call by call", "", table(["call", "", "whole", *headings], rows, text_columns=2))
