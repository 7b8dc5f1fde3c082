"""Calls of NumPy that kernels can do themselves: the parts of complex numbers, gathers, scatters and some more."""

from dataclasses import replace

import numpy as np

from distexec.functions.complex_parts import _replace_part
from distexec.graph import ArrayType, Graph, Node, Operand, View
from distexec.kernels import kernel
from distexec.kernels.c_expressions import C_TYPES
from distexec.kernels.kernel import Kernel
from distexec.kernels.scatter import Scatter
from distexec.kernels.substitutes import compiled_substitute
from distexec.ops.call import Call
from distexec.ops.elementwise import Cast, Complex, Imaginary
from distexec.ops.picking import ByIndex, CheckIndex, Pick, Picking
from distexec.ops.rates import NOMINAL_RATES
from distexec.rewrite.builder import Builder, apply_rule

_INTP = np.dtype(np.intp)
_WIDEST_FED_ROW = 64
"""Threads share the columns of wider ones, which they could not if the values came a block of rows at a time."""


def complex_parts(g: Builder, node: Node) -> Operand | None:
    if not isinstance(node.op, Call) or node.op.function not in (np.real, np.imag, _replace_part):
        return None
    z, dtype = node.inputs[0], g.type_of(node.inputs[0]).dtype
    if dtype.kind != "c" or dtype not in C_TYPES or node.op.can_raise:
        return None
    real = Cast(np.finfo(dtype).dtype)
    if node.op.function is not _replace_part:
        return g.emit(real if node.op.function is np.real else Imaginary(), z)
    if dict(node.op.keywords)["part"] == "real":
        return g.emit(Complex(), node.inputs[1], g.emit(Imaginary(), z))
    return g.emit(Complex(), g.emit(real, z), node.inputs[1])


def gathers(graph: Graph, ranks: int) -> Graph:
    """A gather becomes a check of its indices, which keeps its line and its error, and a `Pick`, which can fuse."""
    checks: dict[tuple[CheckIndex, tuple[Operand, ...]], Operand] = {}

    def checked(g: Builder, check: CheckIndex, *operands: Operand) -> Operand:
        if (check, operands) not in checks:
            checks[check, operands] = g.emit(check, *operands)
        return checks[check, operands]

    def rule(g: Builder, node: Node) -> Operand | None:
        how = _by_index(g, node)
        if how is None or how.writes or not _should_fuse(g, node, ranks):
            return None
        base, shape = node.inputs[0], g.types[node.outputs[0]].shape
        picked, others = how.order[: how.arrays], how.order[how.arrays :]
        own = range(how.position, how.position + len(node.inputs[1].view.shape))
        indices: list[Operand] = []
        passed: list[Operand] = []
        for axis, given in zip(picked, node.inputs[1:]):
            distinct, stretch = given.view.without_broadcast()
            index, extent = _before_widening(g, Operand(given.value, distinct)), base.view.shape[axis]
            if node.op.can_raise:
                passed = [checked(g, CheckIndex(axis, extent), index, *passed)]
            index = index if how.mode == "raise" else _brought_in(g, index, extent, how.mode)
            indices.append(index.then(stretch.rearranged(shape, own)))
        places = dict(zip(others, (axis for axis in range(len(shape)) if axis not in own)))
        places |= {axis: len(shape) + n for n, axis in enumerate(picked)}
        extents = (*shape, *(base.view.shape[axis] for axis in picked))
        table = Operand(base.value, base.view.rearranged(extents, [places[axis] for axis in sorted(places)]))
        return g.emit(Pick(how.arrays), *indices, *(x.then(View.whole(()).broadcast(shape)) for x in passed), table)

    return apply_rule(graph, rule)


def _by_index(g: Builder, node: Node) -> ByIndex | None:
    picking = Picking.of(node.op, tuple(map(g.type_of, node.inputs))) if isinstance(node.op, Call) else None
    return picking.how if picking and isinstance(picking.how, ByIndex) else None


def _should_fuse(g: Builder, node: Node, ranks: int) -> bool:
    """Each rank will need the whole table. That must cost no more than exchanging the picks would."""
    (table, *indices), result = node.inputs, g.types[node.outputs[0]]
    if result.dtype not in C_TYPES or result.size < kernel.SMALLEST_COMPILED:
        return False
    if any(g.type_of(x).dtype not in C_TYPES for x in indices):
        return False
    picks = result.nbytes + sum(x.view.size for x in indices) * _INTP.itemsize
    return ranks == 1 or table.view.footprint().size * result.dtype.itemsize * ranks <= picks


def _before_widening(g: Builder, index: Operand) -> Operand:
    maker = g.maker(index.value)
    if maker is not None and maker.op == Cast(_INTP) and maker.inputs[0].value not in g.overwritten:
        dtype = g.type_of(maker.inputs[0]).dtype
        if dtype.kind in "iu" and np.can_cast(dtype, _INTP):
            return maker.inputs[0].then(index.view)
    return index


def _brought_in(g: Builder, index: Operand, extent: int, mode: str) -> Operand:
    type = ArrayType(index.view.shape, _INTP)
    index = g.emit(Cast(_INTP), index)
    if mode == "wrap":
        return g.ufunc(np.remainder, index, g.scalar(extent, type))
    return g.ufunc(np.minimum, g.ufunc(np.maximum, index, g.scalar(0, type)), g.scalar(extent - 1, type))


def scatters(graph: Graph, ranks: int, is_memory_short: bool) -> Graph:
    """Scatters run as C, and take over the kernel that makes their values.

    Over ranks, a write by index stays a call, which the tiler can make into an exchange.
    """
    position = {value: n for n, node in enumerate(graph.nodes) for value in node.outputs}

    def rule(g: Builder, node: Node) -> Operand | None:
        types = tuple(map(g.type_of, node.inputs))
        op = Scatter.of(node.op, types) if isinstance(node.op, Call) else None
        if op is None or types[-1].size < kernel.SMALLEST_COMPILED or (ranks > 1 and op.call.mutates):
            return None
        maker, here = g.sole_producer(node.inputs[-1], Kernel), position[node.outputs[0]]
        if maker is not None and isinstance(maker.op, Kernel) and not (is_memory_short and op.call.mutates):
            made = position[maker.outputs[0]]
            may_wait = not any(made < g.overwritten.get(value, -1) <= here for value, _ in maker.inputs)
            # As in `a[i] += x`. It must not see the writes, and so all of `a` would be copied.
            reads_base = op.call.mutates and any(value == node.inputs[0].value for value, _ in maker.inputs)
            if may_wait and not reads_base and _should_feed(op, maker.op, tuple(map(g.type_of, maker.inputs))):
                return g.emit(replace(op, feeder=maker.op), *node.inputs[:-1], *maker.inputs)
        return g.emit(op, *node.inputs) if op.call.mutates else None  # alone, NumPy's `bincount` is as quick

    return apply_rule(graph, rule)


def _should_feed(op: Scatter, feeder: Kernel, inputs: tuple[ArrayType, ...]) -> bool:
    """A write by index has one thread. So must its feeder then, which is to take no longer than storing would."""
    (values, *more), signature = feeder.result_types(inputs), feeder.signature(inputs)
    if more or signature.outputs[0][0] != 0:
        return False
    seconds = sum(NOMINAL_RATES[kind] * amount for kind, amount in feeder.work(inputs) if kind != "call")
    is_cheap = seconds <= 2 * values.nbytes * NOMINAL_RATES["memory"]
    return not op.call.mutates or (is_cheap and values.size <= values.shape[0] * _WIDEST_FED_ROW)


def own_loops(g: Builder, node: Node) -> Operand | None:
    substitute = compiled_substitute(node.op, tuple(map(g.type_of, node.inputs)))
    return None if substitute is None else g.emit(substitute, *node.inputs)
