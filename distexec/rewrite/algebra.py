"""Rewrites of elementwise arithmetic: cheaper forms, and for the mode `stabilize`, more accurate ones."""

import math

import numpy as np

from distexec.graph import Node, Operand, View
from distexec.ops.elementwise import Elementwise, Where
from distexec.ops.reduction import Reduce
from distexec.rewrite.builder import Builder
from distexec.rewrite.patterns import pattern_rule

_LARGEST_EXPONENT = 8

log1p = pattern_rule((lambda x: np.log(1 + x), np.log1p), (lambda x: np.log(1 - x), lambda x: np.log1p(-x)))
expm1 = pattern_rule((lambda x: np.exp(x) - 1, np.expm1), (lambda x: 1 - np.exp(x), lambda x: 0 - np.expm1(x)))
softplus = pattern_rule(
    (lambda x: np.log1p(np.exp(x)), lambda x: np.logaddexp(x, 0)),
    (lambda x, y: np.log(np.exp(x) + np.exp(y)), np.logaddexp),
)


def _applies(node: Node, ufunc: np.ufunc) -> bool:
    return isinstance(node.op, Elementwise) and node.op.ufunc is ufunc


def log_sum_exp(g: Builder, node: Node) -> Operand | None:
    """`log(sum(exp(x)))`, with the largest of `x` taken out first."""
    total = g.maker(node.inputs[0].value) if _applies(node, np.log) else None
    if total is None or not isinstance(total.op, Reduce) or total.op.ufunc is not np.add:
        return None
    (x,) = g.made_by(total.inputs[0], np.exp) or (None,)
    if x is None or g.type_of(x).dtype.kind != "f" or _is_shifted(g, x):
        return None
    top = g.emit(Reduce(np.maximum, total.op.axes), x)
    top = g.emit(Where(), g.ufunc(np.isfinite, top), top, g.scalar(0, g.type_of(top)))
    kept = [axis for axis in range(len(x.view.shape)) if axis not in total.op.axes]
    shifted = g.ufunc(np.subtract, x, top.then(View.whole(top.view.shape).rearranged(x.view.shape, kept)))
    result = g.ufunc(np.add, g.ufunc(np.log, g.emit(total.op, g.ufunc(np.exp, shifted))), top)
    return result.then(node.inputs[0].view)


def _is_shifted(g: Builder, x: Operand) -> bool:
    """Whether this is what `log_sum_exp` makes."""
    shift = g.made_by(x, np.subtract)
    chosen = None if shift is None else g.maker(shift[1].value)
    return chosen is not None and isinstance(chosen.op, Where) and g.made_by(chosen.inputs[0], np.isfinite) is not None


def exact_division(g: Builder, node: Node) -> Operand | None:
    """Dividing by a power of two is multiplying by its reciprocal."""
    divisor = g.constant(node.inputs[1]) if _applies(node, np.divide) else None
    if divisor is None or divisor.dtype.kind != "f" or not 2**-14 <= abs(divisor) <= 2**14:
        return None
    if abs(math.frexp(divisor)[0]) != 0.5:
        return None
    g.assume(node.inputs[1])
    return g.ufunc(np.multiply, node.inputs[0], g.scalar(1 / divisor, g.type_of(node.inputs[0])))


def constant_powers(g: Builder, node: Node) -> Operand | None:
    """Small whole and half exponents, by multiplying and one square root."""
    exponent = g.constant(node.inputs[1]) if _applies(node, np.power) else None
    if exponent is None or exponent.dtype.kind not in "iuf" or exponent.dtype == np.float16:
        return None
    x, type, size = node.inputs[0], g.type_of(node.inputs[0]), abs(float(exponent))
    if not 0 < size <= _LARGEST_EXPONENT or size % 0.5 or (exponent < 0 and type.dtype.kind != "f"):
        return None
    g.assume(node.inputs[1])
    factors = []
    if size % 1:
        # Unlike a root, a fractional power of -0.0 or of -inf is that of its magnitude.
        magnitude = g.ufunc(np.absolute, x)
        is_lowest = g.ufunc(np.equal, x, g.scalar(-np.inf, type))
        factors.append(g.ufunc(np.absolute, g.ufunc(np.sqrt, g.emit(Where(), is_lowest, magnitude, x))))
        x = magnitude
    for bit in range(int(size).bit_length()):
        x = g.ufunc(np.square, x) if bit else x
        factors += [x] * (int(size) >> bit & 1)
    result = factors[0]
    for factor in factors[1:]:
        result = g.ufunc(np.multiply, result, factor)
    return g.ufunc(np.reciprocal, result) if exponent < 0 else result
