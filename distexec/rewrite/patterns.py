"""Elementwise rewrites, written as two NumPy expressions: what to look for, and what to put in its place."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from distexec.errors import UsageError
from distexec.graph import ArrayType, Node, Operand
from distexec.ops.elementwise import Elementwise
from distexec.rewrite.builder import Builder, Rule

_COMMUTATIVE = (np.add, np.multiply)
Bindings = dict["Expression | int", Operand]
"""Of variables, and under their values' numbers, of the constants that matched."""


class Expression(NDArrayOperatorsMixin):
    """A ufunc applied to expressions and numbers, or with no ufunc, a variable."""

    def __init__(self, ufunc: np.ufunc | None = None, arguments: tuple[Any, ...] = ()) -> None:
        self.ufunc, self.arguments = ufunc, arguments

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **keywords: Any) -> Expression:
        numbers_only = all(isinstance(x, (Expression, int, float)) for x in inputs)
        if method != "__call__" or keywords or ufunc.nout != 1 or ufunc.signature or not numbers_only:
            raise UsageError("a rewrite may only apply elementwise ufuncs to its variables and to numbers")
        if ufunc is np.power and not isinstance(inputs[1], Expression) and inputs[1] in (2, 0.5, -1):  # as when tracing
            return Expression({2: np.square, 0.5: np.sqrt, -1: np.reciprocal}[inputs[1]], inputs[:1])
        return Expression(ufunc, inputs)

    __hash__ = object.__hash__


def pattern_rule(*pairs: tuple[Callable[..., Any], Callable[..., Any]]) -> Rule:
    """Each pair is two functions of the same variables. They apply to real floating-point arrays."""
    rewrites: dict[np.ufunc | None, list[tuple[Expression, Any]]] = {}
    for before, after in pairs:
        variables = [Expression() for _ in inspect.signature(before).parameters]
        pattern = before(*variables)
        if not isinstance(pattern, Expression) or pattern.ufunc is None:
            raise UsageError("a rewrite's pattern must apply at least one ufunc to its variables")
        rewrites.setdefault(pattern.ufunc, []).append((pattern, after(*variables)))

    def rule(g: Builder, node: Node) -> Operand | None:
        type = g.types[node.outputs[0]]
        if not isinstance(node.op, Elementwise) or type.dtype.kind != "f":
            return None
        for pattern, replacement in rewrites.get(node.op.ufunc, ()):
            for bindings in _match_arguments(g, pattern, list(node.inputs), {}):
                if all(g.type_of(operand) == type for operand in bindings.values()):
                    g.assume(*(operand for key, operand in bindings.items() if isinstance(key, int)))
                    result = _build(g, replacement, bindings, type)
                    return result if g.type_of(result) == type else None
        return None

    return rule


def _match(g: Builder, pattern: Any, operand: Operand, bindings: Bindings) -> Iterator[Bindings]:
    if not isinstance(pattern, Expression):
        known = g.constant(operand)
        if (
            known is not None
            and known.dtype.kind == "f"
            and known == pattern
            and np.signbit(known) == np.signbit(pattern)
        ):
            yield {**bindings, operand.value: operand}
    elif pattern.ufunc is None:
        if bindings.get(pattern, operand) == operand:
            yield {**bindings, pattern: operand}
    elif (arguments := g.made_by(operand, pattern.ufunc)) is not None:
        yield from _match_arguments(g, pattern, arguments, bindings)


def _match_arguments(
    g: Builder, pattern: Expression, operands: list[Operand], bindings: Bindings
) -> Iterator[Bindings]:
    for order in (operands, operands[::-1]) if pattern.ufunc in _COMMUTATIVE else (operands,):
        candidates = [bindings]
        for argument, operand in zip(pattern.arguments, order):
            candidates = [more for found in candidates for more in _match(g, argument, operand, found)]
        yield from candidates


def _build(g: Builder, expression: Any, bindings: Bindings, type: ArrayType) -> Operand:
    if not isinstance(expression, Expression):
        return g.scalar(expression, type)
    if expression.ufunc is None:
        return bindings[expression]
    return g.ufunc(expression.ufunc, *(_build(g, argument, bindings, type) for argument in expression.arguments))
