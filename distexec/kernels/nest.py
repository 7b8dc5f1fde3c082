"""A loop nest: one expression over operands of one shape, stored or reduced."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from distexec.graph import WHOLE, Arrays, ArrayType, Op, Signature, Types, Work
from distexec.ops.elementwise import Elementwise, Pointwise
from distexec.ops.reduction import ArgReduce, Reduce


class Term(NamedTuple):
    """Its arguments are numbered through the nest's operands, then through the earlier terms."""

    op: Pointwise
    arguments: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Nest(Op):
    """The expression is the last term or, if there is none, the only operand.

    The tables of `Pick` terms are the last operands, and have further axes.
    """

    terms: tuple[Term, ...]
    reduction: Reduce | ArgReduce | None = None

    def expression_type(self, inputs: Types) -> ArrayType:
        return ArrayType(inputs[0].shape, self.terms[-1].dtype) if self.terms else inputs[0]

    def result_types(self, inputs: Types) -> Types:
        expression = (self.expression_type(inputs),)
        return self.reduction.result_types(expression) if self.reduction else expression

    def signature(self, inputs: Types) -> Signature:
        signature = (self.reduction or self.terms[-1].op).signature((self.expression_type(inputs),) * 3)
        loops = signature.inputs[0]
        return signature._replace(inputs=tuple(loops + (WHOLE,) * (len(x.shape) - len(loops)) for x in inputs))

    @cached_property
    def _last_reads(self) -> list[list[int]]:
        """For each term, the arguments that no later one reads."""
        last = {argument: n for n, term in enumerate(self.terms) for argument in term.arguments}
        return [[argument for argument in last if last[argument] == n] for n in range(len(self.terms))]

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        values: list[Any] = list(inputs)
        for (op, arguments, dtype), dying in zip(self.terms if self.reduction else self.terms[:-1], self._last_reads):
            operands, spare = [values[argument] for argument in arguments], None
            for argument in dying:  # so that few arrays are in the cache at a time
                if argument >= len(inputs) and values[argument].dtype == dtype and values[argument].ndim:
                    spare = values[argument]
                values[argument] = None
            if type(op) is Elementwise:
                values.append(op.ufunc(*operands, out=spare))
            elif made := op.make(operands):
                values += made
            else:
                values.append(np.empty_like(operands[0], dtype))
                op.run(operands, values[-1:])
        if self.reduction:
            self.reduction.run(values[-1:], outputs)
        else:
            self.terms[-1].op.run([values[argument] for argument in self.terms[-1].arguments], outputs)

    def work(self, inputs: Types) -> Sequence[Work]:
        size = inputs[0].size
        work = [Work(f"numpy {term.op.effort}", size * max(term.dtype.itemsize, 4)) for term in self.terms]
        work += self.reduction.work((self.expression_type(inputs),)) if self.reduction else ()
        return [*work, Work("call", len(work))]

    @property
    def name(self) -> str:
        names = [term.op.name for term in self.terms] + ([self.reduction.name] if self.reduction else [])
        return " ".join(dict.fromkeys(names))
