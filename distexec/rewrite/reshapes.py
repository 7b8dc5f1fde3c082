"""Reshapes that would be slow to copy, or that could hardly be cut."""

import math

from distexec.graph import FIXED, ArrayType, Node, Operand, Region, Shape, View, dense_strides, innermost_run
from distexec.kernels import kernel
from distexec.kernels.c_expressions import C_TYPES
from distexec.ops.elementwise import Cast
from distexec.ops.layout import Reshape
from distexec.ops.update import Piece, Update
from distexec.rewrite.builder import Builder

SMALLEST_BYTES = 16 << 20
_FEW = 32


def copy_for_reshapes(g: Builder, node: Node) -> Operand | None:
    """NumPy copies short runs slowly, as those of `repeat` are. A kernel does, and the reshape is then a view."""
    if not isinstance(node.op, Reshape) or (x := node.inputs[0]).view.size < kernel.SMALLEST_COMPILED:
        return None
    type = g.types[x.value]
    if type.dtype not in C_TYPES or innermost_run(x.view.shape, [x.view.strides(dense_strides(type.shape))]) > _FEW:
        return None
    return g.emit(node.op, g.emit(Cast(type.dtype), x))


def cuttable_reshapes(g: Builder, node: Node) -> Operand | None:
    """A reshape is cut only where both shapes divide alike. With too few such places, it goes through a single axis."""
    if not isinstance(node.op, Reshape) or (type := g.types[node.outputs[0]]).nbytes < SMALLEST_BYTES:
        return None
    (x,), parts = node.inputs, math.prod(node.op.signature((g.type_of(node.inputs[0]),)).extents)
    before, after = (tuple(extent for extent in shape if extent > 1) for shape in (x.view.shape, type.shape))
    if parts > _FEW or any(max(shape[:2]) <= _FEW for shape in (before, after)):
        return None
    result = _shaped(g, _flattened(g, _with_unit_axes(x, before)), after)
    return _with_unit_axes(result, type.shape)


def _with_unit_axes(x: Operand, shape: Shape) -> Operand:
    view = x.view.with_unit_axes(shape)
    assert view is not None
    return Operand(x.value, view)


def _row(shape: Shape, number: int) -> View:
    return View.of(shape[1:], [(FIXED, 0, number), *((axis, 1, 0) for axis in range(len(shape) - 1))])


def _stretches(shape: Shape) -> list[View]:
    """Of the flattened array: one for each row."""
    length = math.prod(shape[1:])
    return [View.box(Region([(n * length, (n + 1) * length)])) for n in range(shape[0])]


def _flattened(g: Builder, x: Operand) -> Operand:
    """A few long rows are laid end to end, since only their number would otherwise be cut."""
    shape, dtype = g.type_of(x)
    if len(shape) == 1 or shape[0] > _FEW:
        return x if len(shape) == 1 else g.emit(Reshape((x.view.size,)), x)
    rows = [_flattened(g, x.then(_row(shape, n))) for n in range(shape[0])]
    return g.emit(Update(ArrayType((x.view.size,), dtype), tuple(map(Piece, _stretches(shape))), has_base=False), *rows)


def _shaped(g: Builder, line: Operand, shape: Shape) -> Operand:
    if len(shape) == 1 or shape[0] > _FEW:
        return line if len(shape) == 1 else g.emit(Reshape(shape), line)
    rows = [_shaped(g, line.then(stretch), shape[1:]) for stretch in _stretches(shape)]
    pieces = tuple(Piece(_row(shape, n)) for n in range(shape[0]))
    return g.emit(Update(g.type_of(line)._replace(shape=shape), pieces, has_base=False), *rows)
