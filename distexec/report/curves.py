"""The page of `calibrate --report`: fitted curves over their samples."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from distexec.report.page import Destination, Html, chart, element, section, side_by_side, write_page

Points = Sequence[tuple[float, float]]


class Curve(NamedTuple):
    name: str
    samples: Points
    fitted: Points = ()


class Chart(NamedTuple):
    title: str
    x_label: str
    y_label: str
    curves: Sequence[Curve]
    log_x: bool = True
    log_y: bool = True


def write_curves_page(path: Destination, title: str, charts: Sequence[Chart], notes: Sequence[str] = ()) -> None:
    remarks = (
        section("What was found", "", element("ul", *(element("li", note) for note in notes), kind="findings"))
        if notes
        else ""
    )
    subtitle = "Points are measured. Lines are the fitted model, by which plans are made."
    write_page(path, title, subtitle, remarks, side_by_side(*map(_section, charts)))


def _section(given: Chart) -> Html:
    curves = [
        {"name": name, "samples": _finite(samples), "fitted": sorted(_finite(fitted))}
        for name, samples, fitted in given.curves
    ]
    return section(given.title, "", chart("curves", **given._asdict() | {"curves": curves}))


def _finite(points: Points) -> list[tuple[float, float]]:
    return [(float(x), float(y)) for x, y in points if math.isfinite(x) and math.isfinite(y)]
