"""Fusion, second step: operations that share a loop become a chain, and pass their values on block by block.

It runs twice. Nests are chained into C kernels, with blocks for the first-level cache. Then kernels are chained with
products and other library calls, with blocks large enough for those.
"""

import math
from functools import lru_cache

from distexec.graph import FIXED, Graph, Node, Operand, Shape, View, dense_strides
from distexec.kernels.blocked import Blocked, block_shape
from distexec.kernels.c_source import stride_classes
from distexec.kernels.kernel import Kernel
from distexec.kernels.nest import Nest
from distexec.ops.update import Update
from distexec.rewrite.grouping import SHORT_LOOP, Group, Grouping

SMALLEST_BLOCKED = 2 << 20
"""Bytes. A smaller value stays in cache without help."""
_BLOCK_OVER_FIXED = 4
"""A library call reads its other operands anew for each block, so a block is to be this much larger than those."""


def form_kernels(graph: Graph) -> Graph:
    grouping = Grouping(graph, lambda op: isinstance(op, Nest))
    for n, node in enumerate(graph.nodes):
        grouping.add(n)
        if n not in grouping.signatures:
            continue
        for value in grouping.producers(n):
            if merged := grouping.merged(grouping.group[grouping.position[value]], grouping.group[n]):
                grouping.commit(merged)
        # Two nests that walk through the same large array need only one pass, unless either is to write into place.
        large = max(node.inputs, key=lambda operand: operand.view.distinct_size)
        siblings = [m for m in grouping.readers[large.value] if m < n and m in grouping.signatures][-1:]
        users = (user for m in (n, *siblings) for user in grouping.readers[graph.nodes[m].outputs[0]])
        if siblings and graph.types[large.value].nbytes >= SMALLEST_BLOCKED // 8:
            merged = grouping.merged(grouping.group[siblings[0]], grouping.group[n], large.value)
            if merged and not any(isinstance(graph.nodes[user].op, Update) for user in users):
                grouping.commit(merged)

    def fuse(group: Group) -> Node:
        # A short loop inside a long one is better known to the C compiler than open to tiling.
        kept = [s for s, n in enumerate(group.extents) if n > SHORT_LOOP or math.prod(group.extents[:s]) <= SHORT_LOOP]
        loops = {n: tuple(own[s] for s in kept) for n, own in group.loops.items()}
        chain, operands, results = grouping.chain(Group(loops, tuple(group.extents[s] for s in kept)))
        strides = tuple(strides_of(graph.types[x.value].shape, x.view) for x in (*operands, *map(graph.whole, results)))
        return Node(Kernel.of(chain, strides), operands, results, graph.nodes[max(group.loops)].source)

    return grouping.finish(fuse)


def strides_of(base: Shape, view: View) -> tuple[int, ...]:
    return stride_classes(view.strides(dense_strides(base)), view.shape)


def block_for_cache(graph: Graph, has_convoys: bool = False) -> Graph:
    """If the rank `has_convoys`, kernels alone are left to those, unless that would store much more."""
    grouping = Grouping(graph, lambda op: op.follows_signature and not op.can_raise and not isinstance(op, Update))

    def traffic(group: Group) -> tuple[list[tuple[int, set[int]]], int]:
        """The arrays that move with the outermost loop, and the bytes of those that every block reads or adds to."""
        streamed: dict[int, tuple[int, set[int]]] = {}
        fixed: dict[Operand, int] = {}
        for n, loops in group.loops.items():
            node, signature = graph.nodes[n], grouping.signatures[n]
            operands = [*node.inputs, *map(graph.whole, node.outputs)]
            for (value, view), dims in zip(operands, signature.inputs + signature.outputs):
                followed = {loops.index(dims[axis]) for axis in view.axes if axis != FIXED and dims[axis] in loops}
                nbytes = view.distinct_size * graph.types[value].dtype.itemsize
                if 0 in followed:
                    streamed[value] = nbytes, followed
                else:
                    fixed[Operand(value, view)] = nbytes
        return list(streamed.values()), sum(fixed.values())

    for n in range(len(graph.nodes)):
        grouping.add(n)
        for value in grouping.producers(n) if n in grouping.signatures else ():
            nbytes = graph.types[value].nbytes
            first = grouping.group[grouping.position[value]]
            merged = grouping.merged(first, grouping.group[n]) if nbytes >= SMALLEST_BLOCKED else None
            if merged and 2 * _BLOCK_OVER_FIXED * traffic(merged)[1] <= nbytes:
                grouping.commit(merged)

    def is_left_to_convoys(group: Group) -> bool:
        nodes = [graph.nodes[n] for n in group.loops]
        if not all(type(node.op) is Kernel and node.op.compiled for node in nodes):
            return False
        chain = grouping.chain(group)[0]
        inner = [value for member in chain.members for value in member.outputs if value not in chain.results]
        passed = sum(chain.types[value].nbytes for value in inner)
        return passed <= sum(chain.types[value].nbytes for value in chain.results)

    def fuse(group: Group) -> Node | list[Node] | None:
        if len(group.loops) == 1:
            return None
        if has_convoys and is_left_to_convoys(group):
            return [graph.nodes[n] for n in group.loops]
        (chain, operands, results), (streamed, fixed) = grouping.chain(group), traffic(group)
        block = block_shape(chain, streamed, max(SMALLEST_BLOCKED // 2, _BLOCK_OVER_FIXED * fixed * 5 // 4))
        return Node(_blocked(chain, block), operands, results, graph.nodes[max(group.loops)].source)

    return grouping.finish(fuse)


_blocked = lru_cache(maxsize=1024)(Blocked)
