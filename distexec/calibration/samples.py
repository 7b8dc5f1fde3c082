"""The work that the sweep times: each kind, by size and dtype, through the operations that real programs run."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from distexec.cost.fitting import Sample
from distexec.cost.profile import CACHED_BYTES, OUTER_BYTES, STREAMED_BYTES, Load
from distexec.graph import Array, ArrayType, Op, Operand, Shape, Source, View, Work
from distexec.kernels.blocked import Chain, ChainMember
from distexec.kernels.c_source import stride_classes
from distexec.kernels.kernel import Kernel
from distexec.kernels.nest import Nest, Term
from distexec.lower.program import Allocate, Free, Instruction, Program, Run, Window
from distexec.ops.elementwise import Cast, Elementwise
from distexec.ops.linalg import Factor
from distexec.ops.product import MatMul
from distexec.ops.reduction import Reduce
from distexec.runtime.executor import execute
from distexec.runtime.worker import Worker

Action = Callable[[], object]

_ROW = 128
_REPEATS = 100
_LARGEST_IN_NUMPY = 1 << 17
"""NumPy is run a block at a time, so it is timed on a quarter of the sizes up to this."""
_MIXES = {"arithmetic": (np.multiply, np.add) * 4, "division": (np.sqrt, np.divide) * 2, "function": (np.log, np.exp)}
_INTEGER_MIXES = {"arithmetic": _MIXES["arithmetic"], "function": (np.floor_divide, np.add)}


class Benchmark(NamedTuple):
    sample: Sample
    prepare: Callable[[Worker], Action]
    """Makes the operands, which live only as long as the action."""
    kernel: Kernel | None = None


class _Sizes(NamedTuple):
    streamed: Sequence[int]
    """Bytes."""
    pointwise: Sequence[int]
    """Elements."""
    products: Sequence[Shape]
    factors: Sequence[int]


_QUICK = _Sizes((CACHED_BYTES, STREAMED_BYTES), (1 << 16,), ((512, 48, 512), (768, 640, 640)), (256, 768))
_THOROUGH = _Sizes(
    (CACHED_BYTES // 4, CACHED_BYTES, 4 << 20, OUTER_BYTES, STREAMED_BYTES, 2 * STREAMED_BYTES),
    (1 << 15, 1 << 17, 1 << 20),
    ((128, 128, 128), (512, 48, 512), (2048, 512, 32), (384, 384, 384), (768, 640, 640), (1024, 1280, 1024)),
    (128, 256, 768, 1280),
)


@functools.cache
def benchmarks(thorough: bool) -> list[Benchmark]:
    """The same on every rank."""
    sizes = _THOROUGH if thorough else _QUICK
    found = [_streaming(nbytes) for nbytes in sizes.streamed]
    found += [Benchmark(_sample("call", _REPEATS), _calls), Benchmark(_sample("task", _REPEATS), _tasks)]
    for dtype in ("float64", "float32", "int64", "int32") if thorough else ("float64",):
        found += [benchmark for size in sizes.pointwise for benchmark in _pointwise(dtype, size)]
    for dtype in ("float64", "float32") if thorough else ("float64",):
        found += [benchmark for size in sizes.pointwise for benchmark in _along_rows(dtype, size)]
    # BLAS comes last, because its threads spin for a while afterwards.
    for dtype in ("float64", "float32", "complex128") if thorough else ("float64", "float32"):
        shapes = sizes.products[:-1] if dtype == "complex128" else sizes.products
        found += [_of_op("product", MatMul(), dtype, (m, k), (k, n)) for m, k, n in shapes]
    return found + [_of_op("factor", Factor(), "float64", (order, order)) for order in sizes.factors]


def _sample(kind: str, amount: float, traffic: int = 0, dtype: str = "float64") -> Sample:
    return Sample(kind, Load((Work(kind, amount),), traffic, dtype))


def sample_array(shape: Shape, dtype: Any) -> Array:
    """With ordinary numbers, in no order: from 1 to 2, or integers from 1 to 1,000."""
    uniform = np.random.default_rng(0).random(shape, np.float32)
    return (1 + (1000 * uniform if np.dtype(dtype).kind == "i" else uniform)).astype(dtype)


def _streaming(nbytes: int) -> Benchmark:
    def prepare(_: Worker) -> Action:
        a, b, result = np.ones((3, nbytes // 24))
        return lambda: np.add(a, b, out=result)

    return Benchmark(Sample("memory", Load((), nbytes)), prepare)


def _calls(_: Worker) -> Action:
    x = np.ones(2)
    return lambda: [np.add(x[:2], x[:2]) for _ in range(_REPEATS)]


def _tasks(worker: Worker) -> Action:
    x = np.ones(2)
    windows = [(Window(n, x.shape, x.dtype, 0, x.strides),) for n in range(_REPEATS + 1)]
    steps: list[Instruction] = []
    for n in range(_REPEATS):
        steps += [Allocate(n + 1, x.nbytes), Run(Cast(x.dtype), windows[n], windows[n + 1], Source()), Free(n)]
    program = Program(tuple(steps), (), (), 0)
    return lambda: execute(program, {0: x}, worker.transport, worker.pool)


def _of_op(kind: str, op: Op, dtype: str, *shapes: Shape) -> Benchmark:
    inputs = tuple(ArrayType(shape, np.dtype(dtype)) for shape in shapes)
    outputs = op.result_types(inputs)

    def prepare(_: Worker) -> Action:
        operands, results = [sample_array(*type) for type in inputs], [np.empty(*type) for type in outputs]
        return lambda: op.run(operands, results)

    amount = sum(work.amount for work in op.work(inputs) if work.kind == kind)
    sample = _sample(kind, amount, sum(type.nbytes for type in inputs + outputs), dtype)
    return Benchmark(sample, prepare, op if isinstance(op, Kernel) else None)


def chained_terms(ufuncs: Sequence[np.ufunc], dtype: np.dtype[Any]) -> tuple[Term, ...]:
    """For a nest of two operands. Each ufunc takes the result before it and, if it takes two, an operand."""
    return tuple(Term(Elementwise(f, (dtype,)), (n + 1, n % 2)[: f.nin], dtype) for n, f in enumerate(ufuncs))


def _pointwise(name: str, size: int) -> Iterator[Benchmark]:
    """The mix of arithmetic ends in a sum, as most real kernels of that kind do, which is far from the ideal speed."""
    dtype, shape = np.dtype(name), (size // _ROW, _ROW)
    operand, whole = ArrayType(shape, dtype), View.whole(shape)
    for kind, ufuncs in (_INTEGER_MIXES if dtype.kind == "i" else _MIXES).items():
        terms = chained_terms(ufuncs, dtype)
        nest = Nest(terms, Reduce(np.add, (1,)) if kind == "arithmetic" and dtype.kind == "f" else None)
        (result,) = nest.result_types((operand, operand))
        member = ChainMember(nest, (Operand(0, whole), Operand(1, whole)), (2,), (0, 1))
        chain = Chain((operand, operand, result), 2, (member,), (2,), shape)
        strides = tuple(stride_classes((_ROW, 1)[-len(type.shape) :], type.shape) for type in chain.types)
        yield _of_op(kind, Kernel.of(chain, strides), name, shape, shape)
        if size <= _LARGEST_IN_NUMPY:
            yield _of_op(f"numpy {kind}", Nest(terms), name, *[(size // _ROW // 4, _ROW)] * 2)


def _along_rows(dtype: str, size: int) -> Iterator[Benchmark]:
    length, nbytes = 512, size * np.dtype(dtype).itemsize

    def benchmark(kind: str, function: Callable[..., object], steps: float) -> Benchmark:
        sample = _sample(kind, size * steps, 2 * nbytes, dtype)
        return Benchmark(
            sample, lambda _: functools.partial(function, sample_array((size // length, length), dtype), axis=1)
        )

    yield benchmark("sequential", np.cumsum, 1)
    yield benchmark("sort", np.sort, math.log2(length))
    yield benchmark("fft", np.fft.fft, math.log2(length))
