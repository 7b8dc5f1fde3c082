"""Timelines as a chart: several above each other, on one time axis."""

import base64
import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from distexec.report.outline import Cause
from distexec.report.page import Html, chart
from distexec.report.timeline import HOST_LANE, WAITING, Label, Table, Timeline
from distexec.report.wording import location, shortened

PALETTE = "#3b6fd4", "#e8903a", "#2f9e83", "#a06cd5", "#d9b526", "#4fb4d8", "#d670a5", "#7fa83f"
OTHER = "#8493ab"
CAUSE_COLOURS = {
    Cause.PYTHON: "#b8a58c",
    Cause.PLANNING: "#7d6b58",
    Cause.INPUTS: "#f0b45a",
    Cause.COMPUTING: "#3b6fd4",
    Cause.MESSAGES: "#e07b39",
    Cause.RESULTS: "#c2522d",
    Cause.OVERHEAD: "#9aa3b2",
    Cause.UNTIMED: "#c5bfdc",
    Cause.RECORDING: "#5c6470",
}
_FIXED = {WAITING: "#e1e4ea", **{cause.value: colour for cause, colour in CAUSE_COLOURS.items()}}

Group = str | tuple[str, int]


def colours_of(weights: Mapping[Group, float]) -> dict[Group, str]:
    """For the weightiest groups. All others share one."""
    return dict(zip(sorted(weights, key=lambda group: -weights[group]), PALETTE))


def gantt_chart(
    timelines: Mapping[str, Timeline],
    lanes: Sequence[str],
    colours: Mapping[Group, str],
    unit: str = "s",
    fixed: Mapping[str, str] = _FIXED,
) -> Html:
    """The last timeline's memory, if it has any, is drawn beneath."""
    legend: dict[tuple[str, str], int] = {
        (_name(group), colour): n for n, (group, colour) in enumerate(colours.items())
    }

    def described(label: Label) -> tuple[str, str, int, int]:
        name = _name(label.group)
        colour = colours.get(label.group) or fixed.get(name)
        entry = (name, colour) if colour else ("other", OTHER)
        return label.name, name, legend.setdefault(entry, len(legend)), label.nbytes

    panels = [
        {
            "title": title,
            "labels": list(map(described, timeline.labels)),
            "has_host": HOST_LANE in timeline.bars.numbers[:: len(timeline.bars.columns)],
            **{name: _packed(getattr(timeline, name)) for name in ("bars", "messages", "path")},
        }
        for title, timeline in timelines.items()
    ]
    return chart(
        "gantt",
        panels=panels,
        memory=_packed([*timelines.values()][-1].memory),
        lanes=list(map(shortened, lanes)),
        legend=[(shortened(name), colour) for name, colour in legend],
        end=max(timeline.end for timeline in timelines.values()),
        unit=unit,
    )


def _name(group: Group) -> str:
    return group if isinstance(group, str) else location(group)


def _packed(table: Table) -> dict[str, str]:
    rows = np.asarray(table.numbers, "<f8").reshape(-1, len(table.columns))
    return {
        name: base64.b64encode(zlib.compress(column.tobytes(), 1)).decode()
        for name, column in zip(table.columns, rows.T)
    }
