"""Exact products of integer matrices through floating-point BLAS. NumPy's own are a plain triple loop.

A float holds every integer up to `2**24`, and a double up to `2**53`. If the terms' magnitudes add up to no more,
no partial sum is ever rounded, in whatever order BLAS adds them, with or without FMA. So the product is taken a
block at a time, in the narrowest type that the block's actual values allow. Values too large even for doubles are
cut into digits. The blocks and digits are then added as integers, which wrap as NumPy's do.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from distexec.graph import Array, Arrays, ArrayType, Shape, Types, Work

_LONGEST_SUM = 512
_DIGIT_BITS = 22
"""The longest sum of products of two digits is exact in a double, and three digits make 64 bits."""
_BLOCK_ELEMENTS = 1 << 20
"""Of both operands and the result. It bounds the memory of the floating-point copies."""
_FEWEST_PRODUCTS, _LEAST_REUSE = 1 << 16, 6


def pays(inputs: Types | Arrays) -> bool:
    """Whether each element takes part in enough products to be worth converting."""
    a, b = inputs
    *batch, m, k = a.shape
    n, k = b.shape[-1], min(k, _LONGEST_SUM)
    is_large = math.prod(batch) * m * n * k >= _FEWEST_PRODUCTS
    return a.dtype.kind in "biu" and is_large and m * n * k >= _LEAST_REUSE * (m * k + k * n + m * n)


def work(a: ArrayType, b: ArrayType) -> Sequence[Work]:
    """Plans see no values, so wide integers are taken to need one product of doubles. They may need up to six."""
    itemsize = 4 if a.dtype.itemsize == b.dtype.itemsize == 1 else 8
    products = a.size * b.shape[-1]
    rows, columns, terms = a.shape[-2], b.shape[-1], a.shape[-1]
    side = math.isqrt(_BLOCK_ELEMENTS) // 2
    converted = sum(products / extent * math.ceil(extent / side) for extent in (rows, columns, terms))
    return Work("product", products * itemsize), Work("numpy arithmetic", 2 * converted * itemsize)


def multiply(a: Array, b: Array, result: Array) -> None:
    """`result = a @ b`, for stacks of matrices with the same leading axes. The operands may be the narrower."""
    if not pays((a, b)):
        np.matmul(a, b, out=result, dtype=result.dtype)
        return
    if result.dtype.kind == "u":  # equal modulo the result's width, and values that have wrapped stay small
        a, b, result = (x.view(f"i{x.itemsize}") if x.dtype == result.dtype else x for x in (a, b, result))
    extents = (*result.shape, a.shape[-1])
    block = _block(extents)
    scratch = np.empty(_elements(block))  # fresh memory for each block would cost as much as the product
    spans = ([slice(start, start + n) for start in range(0, end, n)] for end, n in zip(extents, block))
    for *batch, rows, columns, terms in itertools.product(*spans):
        total = result[(*batch, rows, columns)]
        left, right = _distinct(a[(*batch, rows, terms)]), _distinct(b[(*batch, terms, columns)])
        for n, part in enumerate(_parts(left, right, 8 * result.itemsize, scratch)):
            # A float must become an integer that can hold it before it is wrapped into a narrower one.
            integer = f"i{max(part.itemsize, total.itemsize)}"
            if n == terms.start == 0:
                np.positive(part, out=total, dtype=integer, casting="unsafe")
            else:
                np.add(total, part, out=total, dtype=integer, casting="unsafe")


def _elements(block: Sequence[int]) -> int:
    *batch, m, n, k = block
    return math.prod(batch) * (m * k + k * n + m * n)


def _block(extents: Shape) -> Shape:
    """Fewer matrices of the stack first, and then the squarest part of one."""
    *block, k = extents
    k = math.ceil(k / math.ceil(k / _LONGEST_SUM))
    while _elements([*block, k]) > _BLOCK_ELEMENTS:
        stacked = (axis for axis, extent in enumerate(block[:-2]) if extent > 1)
        axis = next(stacked, -2 if block[-2] >= block[-1] else -1)
        block[axis] = math.ceil(block[axis] / 2)
    return (*block, k)


def _distinct(stack: Array) -> Array:
    """Without the repeats of a broadcast matrix."""
    return stack[tuple(slice(None if stride else 1) for stride in stack.strides[:-2])]


def _parts(a: Array, b: Array, bits: int, scratch: Array) -> Iterator[Array]:
    """Arrays of whole numbers whose sum is `a @ b`, modulo `2**bits`. Each is valid until the next."""
    of_a, of_b = _magnitude(a), _magnitude(b)
    bound = of_a * of_b * a.shape[-1]
    if bound <= 2**53:
        yield _product(a, b, scratch.view(np.float32) if bound <= 2**24 else scratch)
        return
    for (i, left), (j, right) in itertools.product(_digits(a, of_a), _digits(b, of_b)):
        if i + j < bits:
            yield _product(left, right, scratch).astype(np.int64) << (i + j)


def _product(a: Array, b: Array, scratch: Array) -> Array:
    """In the dtype and the memory of `scratch`."""
    shape = (*map(max, a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    product = scratch[a.size + b.size :][: math.prod(shape)].reshape(shape)
    return np.matmul(_converted(a, scratch), _converted(b, scratch[a.size :]), out=product)


def _converted(x: Array, scratch: Array) -> Array:
    if abs(x.strides[-2]) < abs(x.strides[-1]):  # BLAS transposes for nothing
        return _converted(x.mT, scratch).mT
    converted = scratch[: x.size].reshape(x.shape)
    converted[...] = x
    return converted


def _magnitude(x: Array) -> int:
    return max(-int(x.min()), int(x.max()))


def _digits(x: Array, magnitude: int) -> Iterator[tuple[int, Array]]:
    """Each with its place in bits. Only the highest has a sign."""
    for place in range(0, magnitude.bit_length(), _DIGIT_BITS):
        is_highest = place + _DIGIT_BITS >= magnitude.bit_length()
        shifted = x >> place if place else x
        yield place, shifted if is_highest else shifted & (2**_DIGIT_BITS - 1)
