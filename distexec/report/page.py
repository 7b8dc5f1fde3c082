"""Building a page that needs nothing but itself. Every string given here is text, unless it is `Html`."""

import html
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files

from distexec.files.atomic import atomic_write
from distexec.version import __version__

Destination = str | os.PathLike[str]

_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
_EMPTY_ELEMENTS = ("meta", "link")


class Html(str):
    """Markup that `element` made."""


def element(tag: str, *children: str, **attributes: str) -> Html:
    """`kind` stands for the attribute `class`."""
    names = {"kind": "class", "http_equiv": "http-equiv"}
    given = "".join(f' {names.get(name, name)}="{html.escape(value)}"' for name, value in attributes.items())
    inner = "".join(child if isinstance(child, Html) else html.escape(child) for child in children)
    return Html(f"<{tag}{given}>" if tag in _EMPTY_ELEMENTS else f"<{tag}{given}>{inner}</{tag}>")


def section(title: str, caption: str, *content: str) -> Html:
    return element("section", element("h2", title), caption and element("p", caption, kind="caption"), *content)


def side_by_side(*sections: Html) -> Html:
    return element("div", *sections, kind="columns")


def headline_figures(figures: Mapping[str, str]) -> Html:
    pairs = (element("div", element("dt", name), element("dd", value)) for name, value in figures.items())
    return element("dl", *pairs, kind="figures")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> Html:
    """The columns after the first few hold numbers."""

    def row(tag: str, cells: Sequence[str]) -> Html:
        kinds = ("text" if n < text_columns else "number" for n in range(len(cells)))
        return element("tr", *(element(tag, cell, kind=kind) for cell, kind in zip(cells, kinds)))

    body = element("tbody", *(row("td", cells) for cells in rows))
    return element("div", element("table", element("thead", row("th", headings)), body), kind="scrolling")


def chart(kind: str, **data: object) -> Html:
    """Drawn by the function of that name in charts.js or gantt.js."""
    text = json.dumps({"kind": kind, **data}, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
    return element("div", element("script", Html(text), type="application/json"), kind=f"chart {kind}")


def write_page(path: Destination, title: str, subtitle: str, *content: str) -> None:
    own = files("distexec.report") / "assets"
    head = element(
        "head",
        element("meta", charset="utf-8"),
        element("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("link", rel="icon", href="data:,"),
        element("title", f"{title} · distexec"),
        element("style", Html((own / "page.css").read_text("utf-8"))),
    )
    sources = [files("plotly") / "package_data" / "plotly.min.js", own / "gantt.js", own / "charts.js"]
    scripts = (re.sub(r"<(?=/script|!--)", r"\\x3c", source.read_text("utf-8")) for source in sources)
    header = element("header", element("p", f"distexec {__version__}"), element("h1", title), element("p", subtitle))
    body = element("body", element("main", header, *content), *(element("script", Html(text)) for text in scripts))
    with atomic_write(path) as file:
        file.write(f"<!doctype html>\n{element('html', head, body, lang='en')}\n".encode(errors="replace"))
