"""In a loop, `u[t, 1:-1]` becomes a view of `u[t]`, which is one run of memory and so needs no copy.

Views of `u[..., t]` become views of one copy.
"""

from collections import Counter

from distexec.graph import FIXED, Graph, Node, Operand, Region, View
from distexec.ops.layout import Fetch
from distexec.rewrite.builder import Builder, apply_rule

_MOST_WIDENING = 2

Read = tuple[Fetch, tuple[Operand, ...]]


def fetch_slabs(graph: Graph) -> Graph:
    readers = Counter(found[0] for node in graph.nodes if (found := _widened(graph, node)))
    fetched: dict[Read, Operand] = {}

    def rule(g: Builder, node: Node) -> Operand | None:
        if (found := _widened(g, node)) is None:
            return None
        read, within = found
        fetch, operands = read
        is_one_run = set(fetch.view.axes[: max(fetch.moving)]) <= {FIXED}
        is_as_it_was = within == View.whole(fetch.view.shape).with_unit_axes(within.shape)
        if readers[read] < 2 and (is_as_it_was or not is_one_run):
            return None
        if read not in fetched:
            fetched[read] = g.emit(fetch, *operands)
        return fetched[read].then(within)

    return apply_rule(graph, rule) if readers else graph


def _widened(g: Graph | Builder, node: Node) -> tuple[Read, View] | None:
    """The fetch of all of each dimension in which it walks but does not move, and its own view of that."""
    if type(op := node.op) is not Fetch or node.source.pin is not None:
        return None
    ((value, read), *offsets), view = node.inputs, op.view
    reach, shape, own = read.footprint(), g.types[value].shape, view.footprint().shape
    if read != View.box(reach) or any(view.steps[dim] < 0 for dim in op.moving):
        return None
    widened = [dim for dim, axis in enumerate(view.axes) if axis != FIXED and dim not in op.moving]
    slab = View.whole(tuple(shape[dim] if dim in widened else extent for dim, extent in enumerate(own)))
    if slab.size > _MOST_WIDENING * view.size:
        return None
    wider = Region((0, shape[dim]) if dim in widened else span for dim, span in enumerate(reach))
    starts = tuple(start + reach[dim][0] if dim in widened else 0 for dim, start in enumerate(view.starts))
    return (Fetch(slab, op.moving), (Operand(value, View.box(wider)), *offsets)), view._replace(starts=starts)
