"""Reading what a page holds, without a browser."""

import base64
import json
import zlib
from html.parser import HTMLParser

import numpy as np

MARKUP = "<b>x</b></script><a href='y'>&amp;%{x}\"\\N"
"""A name that would do something in HTML, in a script, in a label of plotly's, or in Graphviz."""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.charts, self.text, self._within = set(), [], "", None
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self._within = dict(attributes).get("type", tag)

    def handle_endtag(self, tag):
        self._within = None

    def handle_data(self, data):
        if self._within == "application/json":
            self.charts.append(json.loads(data))
        elif self._within not in ("script", "style"):
            self.text += data

    def chart(self, kind):
        (found,) = (chart for chart in self.charts if chart["kind"] == kind)
        return found


def columns(table):
    return {name: np.frombuffer(zlib.decompress(base64.b64decode(text)), "<f8") for name, text in table.items()}


def write_graph(path, names, machines=("m0", "m1")):
    """A ladder: each task needs two earlier ones."""
    graph = {
        "machines": [{"name": name} for name in machines],
        "links": [{"between": [a, b], "bandwidth": 100} for n, a in enumerate(machines) for b in machines[:n]],
        "tasks": [{"name": name, "work": 1 + n % 3} for n, name in enumerate(names)],
        "edges": [{"from": a, "to": b, "bytes": 10} for gap in (2, 3) for a, b in zip(names, names[gap:])],
    }
    path.write_text(json.dumps(graph))
    return path
