"""The checking mode: every stage is run by the reference interpreter, and must agree with the stage before."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from distexec.errors import InternalError
from distexec.graph import Array, ArrayType, Graph, Region
from distexec.graph.reference import check, evaluate
from distexec.report.differences import difference
from distexec.rewrite.passes import Pass, rewrites
from distexec.tile.exchanging import ExchangeTiling, tiling_of
from distexec.tile.placement import Placement
from distexec.tile.split import Split
from distexec.tile.staging import UNWANTED, Task

_SHAKEN_RUNS, _MARGIN = 4, 30
_STEADY_DIGITS = 0.8
"""The share of a number's digits that shaking leaves alone. A long sum in another order may spoil the rest."""


class _Yardstick:
    """A graph's values, and how far rounding alone can move each: a residual, say, is nothing but rounding.

    That is found by running the graph again with its values shaken in their last places.
    """

    def __init__(self, graph: Graph, inputs: Sequence[Array]) -> None:
        self.graph, self.inputs = graph, inputs
        self.values = evaluate(graph, inputs)

    def difference(self, got: Array, value: int) -> str | None:
        expected = self.values[value]
        found = difference(got, expected)
        if found is None or (got.shape, got.dtype) != (expected.shape, expected.dtype):
            return found
        noise = np.max([_distance(run.get(value, expected), expected) for run in self._shaken_runs], axis=0)
        return found if (_distance(got, expected) > _MARGIN * noise).any() else None

    @cached_property
    def _shaken_runs(self) -> list[dict[int, Array]]:
        graph, runs = self.graph, []
        shaken = partial(_shaken, eps=_coarsest_eps(graph) ** _STEADY_DIGITS, rng=np.random.default_rng(0))
        for _ in range(_SHAKEN_RUNS):
            values = {**graph.constants, **{n: shaken(x) for n, x in zip(graph.inputs, self.inputs)}}
            with np.errstate(all="ignore"), suppress(Exception):  # a matrix may be only just definite
                for node in graph.nodes:
                    results = [np.empty(*graph.types[value]) for value in node.outputs]
                    node.op.run([view.apply(values[value]) for value, view in node.inputs], results)
                    values.update(zip(node.outputs, map(shaken, results)))
            runs.append(values)
        return runs


def _coarsest_eps(graph: Graph) -> float:
    """A result in double precision may have been through single. A graph keeps the types of what it has fused."""
    return max((float(np.finfo(dtype).eps) for _, dtype in graph.types if dtype.kind in "fc"), default=0.0)


def _shaken(x: Array, eps: float, rng: np.random.Generator) -> Array:
    """Whole numbers are taken to be exact."""
    if x.dtype.kind not in "fc":
        return x
    with np.errstate(all="ignore"):
        is_exact = ~np.isfinite(x) | ((x == np.rint(x)) & (np.abs(x) * eps < 1))
        return np.where(is_exact, x, x + x * eps * rng.uniform(-1, 1, x.shape)).astype(x.dtype)


def _distance(got: Array, expected: Array) -> Array:
    """How many elements differ other than by an amount, and the largest amount."""
    unequal = (got != expected) & ((got == got) | (expected == expected))
    if expected.dtype.kind not in "fc":
        return np.array([np.count_nonzero(unequal), 0])
    finite = np.isfinite(got) & np.isfinite(expected)
    with np.errstate(all="ignore"):
        return np.array([np.count_nonzero(unequal & ~finite), np.abs(got[finite] - expected[finite]).max(initial=0)])


def optimise_checked(graph: Graph, passes: Sequence[Pass], inputs: Sequence[Array]) -> Graph:
    try:
        before = _Yardstick(graph, inputs)
    except Exception:
        return graph  # the program itself fails on these inputs, and the run will say so
    for applied, new in rewrites(graph, passes):
        try:
            check(new)
        except InternalError as error:
            raise InternalError(f"pass {applied.name}: {error}") from None
        after = _Yardstick(new, inputs)
        # A value keeps its number for as long as it keeps its meaning, so the first to differ shows the line.
        pairs = [(value, value) for value in graph.producer if value in new.producer]
        pairs += [(old.value, now.value) for old, now in zip(graph.outputs, new.outputs) if old.value in graph.producer]
        for old, now in pairs if applied.tag != "stabilize" else ():
            if found := before.difference(after.values[now], old):
                source = graph.producer[old].source
                rewritten = (node.source for node in graph.nodes if node.outputs[0] not in new.producer)
                culprit = next((line for line in reversed(list(rewritten)) if line.step <= source.step), source)
                raise InternalError(f"pass {applied.name} changed the result of {culprit}: {found}")
        graph, before = new, after
    return graph


def check_tiling(placement: Placement, inputs: Sequence[Array]) -> None:
    graph = placement.tiled.graph
    try:
        expected = _Yardstick(graph, inputs)
    except Exception:
        return
    got, written = _evaluate_tiles(placement, inputs), defaultdict(list)
    for value, view in (output for task in placement.tasks for output in task.outputs):
        written[value].append(view.footprint())
    outputs = {operand.value for operand in graph.outputs}
    for value, node in graph.producer.items():
        if value not in outputs and Region.whole(graph.types[value].shape).minus(written[value]):
            continue  # made only where it is used
        if found := expected.difference(np.asarray(got[value]), value):
            raise InternalError(f"tiling changed the result of {node.source}: {found}")


def _pure_tasks(placement: Placement) -> Iterator[Task]:
    """An exchange means nothing without its ranks, so its operation runs whole."""
    for step, first in zip(placement.steps, placement.first_tasks):
        if isinstance(step.tiling, ExchangeTiling):
            operation = step.tiling.operation
            yield step._replace(tiling=tiling_of(operation, Split.whole(0))).task(0, 0, operation.all_loops)
        else:
            yield from placement.tasks[first : first + len(step.tiling.tiles)]


def _evaluate_tiles(placement: Placement, inputs: Sequence[Array]) -> dict[int, Array]:
    """Every value, as far as the tiles make it."""
    graph, types, _ = placement.tiled
    values = {**graph.constants, **dict(zip(graph.inputs, inputs, strict=True))}
    with np.errstate(all="ignore"):
        for task in _pure_tasks(placement):
            reads = [view.apply(values[value]) for value, view in task.inputs]
            results = [
                np.empty(*type) for type in task.op.result_types(tuple(ArrayType(x.shape, x.dtype) for x in reads))
            ]
            task.op.run(reads, results)
            for (value, view), combine, result in zip(task.outputs, task.combines, results):
                if value != UNWANTED:
                    if value not in values:
                        values[value] = np.empty(*types[value])
                    target = view.apply(values[value])
                    target[...] = result if combine is None else combine(target, result)
    return values
