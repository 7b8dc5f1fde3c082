"""The checking mode: every stage is run by the reference interpreter, and must agree with the stage before."""

from collections.abc import Sequence

import numpy as np

from distexec.errors import InternalError
from distexec.graph import Array, Graph
from distexec.graph.reference import check, evaluate
from distexec.report.differences import difference
from distexec.rewrite.passes import Pass, rewrites
from distexec.tile.tasks import TaskGraph


def optimise_checked(graph: Graph, passes: Sequence[Pass], inputs: Sequence[Array]) -> Graph:
    try:
        before = evaluate(graph, inputs)
    except Exception:
        return graph  # the program itself fails on these inputs, and the run will say so
    for applied, new in rewrites(graph, passes):
        try:
            check(new)
        except InternalError as error:
            raise InternalError(f"pass {applied.name}: {error}") from None
        after = evaluate(new, inputs)
        # A value keeps its number for as long as it keeps its meaning, so the first to differ shows the line.
        pairs = [(graph.producer[v].source, after[v], before[v]) for v in graph.producer if v in new.producer]
        pairs += [(graph.producer[old.value].source, after[now.value], before[old.value])
                  for old, now in zip(graph.outputs, new.outputs) if old.value in graph.producer]  # fmt: skip
        for source, got, expected in pairs if applied.tag != "stabilize" else ():
            if found := difference(got, expected):
                rewritten = (node.source for node in graph.nodes if node.outputs[0] not in new.producer)
                culprit = next((line for line in reversed(list(rewritten)) if line.step <= source.step), source)
                raise InternalError(f"pass {applied.name} changed the result of {culprit}: {found}")
        graph, before = new, after
    return graph


def check_tiling(tiled: TaskGraph, inputs: Sequence[Array]) -> None:
    graph = tiled.graph
    try:
        expected = evaluate(graph, inputs)
    except Exception:
        return
    got = tiled.evaluate(inputs)
    for value, node in graph.producer.items():
        if found := difference(np.asarray(got[value]), expected[value]):
            raise InternalError(f"tiling changed the result of {node.source}: {found}")
