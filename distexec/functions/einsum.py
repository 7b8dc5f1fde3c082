"""Contractions of tensors whose axes have labels: `einsum`, and the step that other products share with it."""

import math
import string
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from distexec.functions.axes import reshaped
from distexec.functions.basics import TILED, DType, cast, copy, deliver, numeric
from distexec.functions.orders import ordered_as
from distexec.graph import FIXED, Shape, View
from distexec.ops.product import MatMul
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Untraceable, spells
from distexec.trace.tracer import Tracer

Labels = Sequence[Any]
Sizes = dict[Any, int]


class Labelled(NamedTuple):
    array: Any
    labels: Labels

    def seen_as(self, labels: Labels, sizes: Sizes) -> Any:
        """The view with these axes: it transposes, takes the diagonal of a repeated label, and broadcasts."""
        places = (FIXED if n == 1 else labels.index(label) for label, n in zip(self.labels, self.array.shape))
        return self.array.through(View.of(tuple(sizes[label] for label in labels), ((axis, 1, 0) for axis in places)))

    def summed_to(self, wanted: Labels, sizes: Sizes) -> "Labelled":
        """With each label once, and summed over those that are not wanted."""
        labels = list(dict.fromkeys(self.labels))
        array, axes = self.seen_as(labels, sizes), tuple(i for i, label in enumerate(labels) if label not in wanted)
        return Labelled(array.sum(axes, array.dtype) if axes else array, [label for label in labels if label in wanted])


def contract(t: Tracer, a: Labelled, b: Labelled, wanted: Labels, sizes: Sizes) -> Labelled:
    """The product of two terms of one dtype, summed over the labels that are not wanted."""
    if a.array.dtype == np.float16:  # NumPy sums these in single precision
        raise Untraceable
    a, b = a.summed_to([*wanted, *b.labels], sizes), b.summed_to([*wanted, *a.labels], sizes)
    shared = [label for label in a.labels if label in b.labels]
    batch, inner = [x for x in shared if x in wanted], [x for x in shared if x not in wanted]
    left, right = ([label for label in term.labels if label not in shared] for term in (a, b))
    m, k, n = (math.prod(sizes[label] for label in group) for group in (left, inner, right))
    if k == 1 or m * n == 1 or (batch and min(m, n) == 1):
        # No operand is reused enough for BLAS to gain, while a multiplication and a sum fuse with their neighbours.
        labels = list(dict.fromkeys([*wanted, *a.labels]))
        labels = [label for label in labels if label in a.labels or label in b.labels]
        product = a.seen_as(labels, sizes) * b.seen_as(labels, sizes)
        if not inner and product.dtype.kind in "fc":
            product = product + 0  # NumPy's sums start from +0, even those of one term
        return Labelled(product, labels).summed_to(wanted, sizes)
    stack = tuple(sizes[label] for label in batch)
    rows = reshaped(t, a.seen_as(batch + left + inner, sizes), (*stack, m, k))
    columns = reshaped(t, b.seen_as(batch + inner + right, sizes), (*stack, k, n))
    labels = batch + left + right
    return Labelled(reshaped(t, t.apply(MatMul(), rows, columns), tuple(sizes[label] for label in labels)), labels)


class _Plan(NamedTuple):
    inputs: list[str]
    output: str
    sizes: Sizes
    path: list[tuple[int, ...]]
    dtype: DType


@lru_cache(maxsize=1024)
def _plan(subscripts: str, shapes: tuple[Shape, ...], dtypes: tuple[DType, ...], dtype: Any) -> _Plan:
    import opt_einsum

    # NumPy is the stricter about subscripts, so it has the first look, at arrays of no more than a few elements.
    samples = [np.broadcast_to(np.ones((), d), [min(n, 2) for n in shape]) for shape, d in zip(shapes, dtypes)]
    dtype = numeric(np.einsum(subscripts, *samples, dtype=dtype).dtype)
    path, found = opt_einsum.contract_path(subscripts, *shapes, shapes=True)
    return _Plan(found.input_subscripts.split(","), found.output_subscript, found.size_dict, path, dtype)


def _from_sublists(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """`einsum(a, [0, 1], b, [1], [0])`, as subscripts and operands."""
    letters: dict[Any, str] = {**dict(enumerate(string.ascii_uppercase + string.ascii_lowercase)), ...: "..."}

    def spelt(sublist: Any) -> str:
        return "".join(letters.get(label, "?") for label in sublist)

    output = "->" + spelt(arguments[-1]) if len(arguments) % 2 else ""
    return ",".join(map(spelt, arguments[1::2])) + output, *arguments[:-1:2]


@spells(np.einsum, how=TILED)
def _einsum(t: Tracer, *arguments: Any, out: Any = None, dtype: Any = None, optimize: Any = False) -> Any:
    subscripts, *operands = arguments if type(arguments[0]) is str else _from_sublists(arguments)
    arrays = [t.lift(x) for x in operands]
    plan = _plan(subscripts, tuple(x.shape for x in arrays), tuple(x.dtype for x in arrays), dtype)
    terms = [Labelled(cast(t, x, plan.dtype), labels) for x, labels in zip(arrays, plan.inputs)]
    for step in plan.path:
        term, *others = (terms.pop(place) for place in sorted(step, reverse=True))
        while others:
            other = others.pop()
            needed = [*plan.output, *(label for rest in terms + others for label in rest.labels)]
            term = contract(t, other, term, list(dict.fromkeys(needed)), plan.sizes)
        terms.append(term)
    result: LazyArray = terms[0].summed_to(plan.output, plan.sizes).seen_as(plan.output, plan.sizes)
    if result.cell is arrays[0].cell and (out is not None or not result.ndim or arrays[0] is not operands[0]):
        result = copy(t, result)  # else it is a view, as in NumPy
    if result.cell is not arrays[0].cell and out is None and (not optimize or len(arrays) < 3):
        result = ordered_as(t, result, np.einsum, subscripts, *arrays, optimize=optimize)
    return deliver(t, result, out)
