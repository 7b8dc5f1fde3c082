"""A placed task graph in Graphviz's language, with a cluster for each rank."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from distexec.graph import Region
from distexec.report.wording import duration, location, shortened, size
from distexec.tile.index import grouped
from distexec.tile.placement import Placement
from distexec.tile.staging import Task

_STYLE = """\
  newrank=true;
  graph [fontname="Helvetica", style="rounded,filled", color="#d5dae1", fillcolor="#f6f7f9", labeljust=l];
  node [fontname="Helvetica", fontsize=11, shape=box, style="rounded,filled", color="#3b6fd4", fillcolor=white];
  edge [fontname="Helvetica", fontsize=10, color="#8a93a2"];"""


def to_dot(placement: Placement) -> str:
    """Edges that carry data from one rank to another are red, and state its size."""
    tasks, graph = placement.tasks, placement.tiled.graph
    lines = ["digraph plan {", _STYLE]
    by_rank = defaultdict(list)
    for number, task in enumerate(tasks):
        by_rank[task.rank].append(number)
    for rank, numbers in sorted(by_rank.items()):
        lines += [f"  subgraph cluster_{rank} {{", f'    label="rank {rank}";']
        for number in numbers:
            task = tasks[number]
            where = f"{location(task.source[:2])}, {duration(placement.end[number] - placement.start[number])}"
            lines.append(f"    t{number} [label={_label(shortened(task.op.name), task.writes, where)}];")
        lines.append("  }")
    readers = defaultdict(list)
    for number, task in enumerate(tasks):
        for value in {value for value, _ in task.inputs}:
            readers[value].append(number)
    for value in graph.inputs:
        if readers[value] and graph.types[value].shape:
            lines.append(f'  v{value} [label={_label(f"input v{value}", str(graph.types[value]))}, color="#8a93a2"];')
            lines += [f"  v{value} -> t{number} [style=dashed];" for number in readers[value]]
    for writer, reader, nbytes in _edges(placement):
        crosses = tasks[writer].rank != tasks[reader].rank
        style = f' [label=" {size(nbytes)}", color="#d1453b", fontcolor="#d1453b"]' if crosses else ""
        lines.append(f"  t{writer} -> t{reader}{style};")
    return "\n".join([*lines, "}\n"])


def _edges(placement: Placement) -> Iterator[tuple[int, int, int]]:
    writes: dict[int, list[tuple[Region, int]]] = defaultdict(list)
    for number, task in enumerate(placement.tasks):
        nbytes: Counter[int] = Counter()
        for value, region in _regions_read(task):
            for written, writer in writes[value]:
                if (part := region.overlap(written)) is not None:
                    nbytes[writer] += part.size * placement.tiled.types[value].dtype.itemsize
        yield from ((writer, number, total) for writer, total in nbytes.items())
        for value, view in task.outputs:
            writes[value].append((view.footprint(), number))


def _regions_read(task: Task) -> Iterator[tuple[int, Region]]:
    for value in dict.fromkeys(value for value, _ in task.inputs):
        yield from ((value, x) for x in grouped(view.footprint() for read, view in task.inputs if read == value))


def _label(*lines: str) -> str:
    """Graphviz reads entities and backslashes even within quotes."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join("".join(filter(str.isprintable, line)).translate(escapes) for line in lines) + '"'
