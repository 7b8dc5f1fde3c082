"""The CUDA of a chain of nests: a kernel for each pass, and another for a reduction that several blocks share.

Extents, offsets and strides are parameters unless they are tiny, so that most tiles and sizes use the same code.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from distexec.graph import ArrayType, Shape, Types, dense_strides
from distexec.kernels.blocked import ChainMember
from distexec.kernels.c_expressions import C_TYPES, DType, variable_type
from distexec.kernels.c_lines import Lines, block
from distexec.kernels.cuda_expressions import PREAMBLE, expression, identity
from distexec.kernels.cuda_passes import Applied, Element, MemoryPass, Output, passes, stored_values
from distexec.kernels.cuda_threads import THREADS, MergedLoop, Threads, share
from distexec.ops.elementwise import Elementwise
from distexec.ops.reduction import ArgReduce, Reduce

LARGEST_NARROW_INDEX = 1 << 30
"""Beyond this, indices have 64 bits, which makes them several times dearer."""
_LARGEST_LITERAL = 4
_FEW_TERMS, _UNROLLED = 48, 4
"""A rule of thumb: only a pass of few terms has the registers to be unrolled."""
_LONGEST_SINGLE_SUM = 32
"""A thread that adds more single precision numbers than this does so in double precision."""
_PLACE = np.dtype(np.int64)


class CudaKernel(NamedTuple):
    source: str
    """Of a function named `kernel`, whose blocks have `THREADS` threads."""
    grid: tuple[int, int]
    arrays: tuple[int, ...]
    """Whose addresses are its first parameters."""
    numbers: tuple[int, ...]
    """The others, of 64 bits each."""
    rounds: int


class Launches(NamedTuple):
    launches: list[CudaKernel]
    scratch: dict[int, int]
    """The bytes of each array that is neither operand nor result."""


@lru_cache(maxsize=4096)
def cuda_launches(
    members: tuple[ChainMember, ...], types: Types, results: tuple[int, ...], strides: tuple[Shape, ...]
) -> Launches:
    """`strides` are in elements, for the operands and then the results. Arrays are numbered as the values are."""
    known = dict(zip([*range(len(strides) - len(results)), *results], strides))
    stored = stored_values(members, results)
    scratch = {value: types[value] for value in stored if value not in results}
    known |= {value: dense_strides(type.shape) for value, type in scratch.items()}
    launches = [x for pass_ in passes(members, types, stored, known) for x in _launches(pass_, scratch, len(types))]
    return Launches(launches, {array: type.nbytes for array, type in scratch.items()})


def _launches(
    pass_: MemoryPass, scratch: dict[int, ArrayType], values: int, places: Sequence[int] = ()
) -> Iterator[CudaKernel]:
    """`places` are the terms that hold an arg-reduction's candidates, if it joins those of an earlier pass."""
    threads = share(pass_)
    if threads.parts == 1 or places:
        yield _Writer(pass_, threads._replace(parts=1), [(x,) for _, x in pass_.outputs], places).launch()
        return
    assert pass_.reduction is not None
    is_search = isinstance(pass_.reduction, ArgReduce)
    extents = (*(loop.extent for loop in threads.parallel), threads.parts)

    def partial(dtype: DType) -> Element:
        scratch[array := values + len(scratch)] = ArrayType(extents, dtype)
        return Element(array, dtype, 0, dense_strides(extents))

    partials = [tuple(map(partial, [pass_.terms[term].dtype, _PLACE][: 1 + is_search])) for term, _ in pass_.outputs]
    yield _Writer(pass_, threads, partials).launch()
    terms = tuple(x for elements in partials for x in elements)
    outputs = tuple(
        Output(terms.index(elements[0]), x._replace(strides=(*(x.strides[n.axis] for n in threads.parallel), 0)))
        for elements, (_, x) in zip(partials, pass_.outputs)
    )
    last = len(extents) - 1
    reduction = replace(pass_.reduction, **{"axis": last} if is_search else {"axes": (last,)})
    joining = MemoryPass(extents, terms, outputs, reduction)
    yield from _launches(joining, scratch, values, [term + 1 for term, _ in outputs] * is_search)


class _Writer:
    """In the CUDA that it writes, `p` counts the elements of the outputs, and `r` the rounds of a reduction."""

    def __init__(
        self, pass_: MemoryPass, threads: Threads, targets: Sequence[tuple[Element, ...]], places: Sequence[int] = ()
    ) -> None:
        self.pass_, self.threads, self.targets, self.places = pass_, threads, targets, places
        self.pointers: dict[int, DType] = {}
        self.numbers: dict[str, int] = {}
        self.reach = threads.size * threads.parts + threads.rounds
        self.unroll = f"#pragma unroll {_UNROLLED if len(pass_.terms) <= _FEW_TERMS else 1}"

    def _number(self, name: str, value: int) -> str:
        if abs(value) <= _LARGEST_LITERAL:
            return str(value)
        self.numbers[name] = value
        return name

    def _at(self, x: Element) -> str:
        self.pointers[x.array] = x.dtype
        pointer = list(self.pointers).index(x.array)

        def number(value: int) -> str:
            """Equal numbers of one array share a parameter, so that the compiler sees what is common."""
            own = [name for name in self.numbers if name.startswith(f"s{pointer}_")]
            return self._number(next((n for n in own if self.numbers[n] == value), f"s{pointer}_{len(own)}"), value)

        loops = [loop for loop in self.threads.parallel + self.threads.reduced if x.strides[loop.axis]]
        self.reach = max(self.reach, abs(x.offset) + sum(abs(x.strides[axis]) * extent for axis, extent in loops))
        steps = [f"i{axis} * {number(x.strides[axis])}".removesuffix(" * 1") for axis, _ in loops]
        return f"a{pointer}[{' + '.join(steps + [number(x.offset)] * (x.offset != 0)) or 0}]"

    def _indices(self, counter: str, loops: Sequence[MergedLoop]) -> Lines:
        lines, rest = [], f"(count){counter}"
        for axis, extent in loops[:0:-1]:
            divisor = f"(count){self._number(f'n{axis}', extent)}"
            lines.append(f"const index i{axis} = {rest} % {divisor};")
            rest += f" / {divisor}"
        return lines + [f"const index i{axis} = {rest};" for axis, _ in loops[:1]]

    def _terms(self) -> Lines:
        lines = []
        for n, term in enumerate(self.pass_.terms):
            if isinstance(term, Applied):
                first = self.pass_.terms[term.arguments[0]].dtype
                text = expression(term.op, [f"t{argument}" for argument in term.arguments], first)
            else:
                text = self._at(term) if isinstance(term, Element) else term.text
            lines.append(f"const {variable_type(term.dtype)} t{n} = {text};")
        return lines

    def _mapping(self) -> tuple[Lines, int]:
        span = THREADS * (_UNROLLED if self.threads.size > 1 << 18 else 1)
        self.numbers |= {"size": self.threads.size, "span": span}
        body = [*self._indices("p", self.threads.parallel), *self._terms()]
        body += [f"{self._at(x)} = t{term};" for term, x in self.pass_.outputs]
        return [
            "const index first = blockIdx.x * span, end = first + span < size ? first + span : size;",
            self.unroll,
            *block(f"for (index p = first + threadIdx.x; p < end; p += {THREADS})", body),
        ], span

    def _fold(self, n: int, dtype: DType, value: str, place: str) -> Lines:
        reduction, best = self.pass_.reduction, f"sum{n}"
        if isinstance(reduction, Reduce):
            return [f"{best} = {expression(Elementwise(reduction.ufunc, (dtype,)), [best, value], dtype)};"]
        assert reduction is not None
        is_better = f"{value} {'>' if reduction.largest else '<'} {best} || ({value} != {value} && {best} == {best})"
        is_equal = f"{value} == {best} || ({value} != {value} && {best} != {best})"
        return [f"if ({is_better} || (({is_equal}) && {place} < place{n})) {best} = {value}, place{n} = {place};"]

    def _reducing(self) -> tuple[Lines, int]:
        threads, reduction = self.threads, self.pass_.reduction
        lanes, rows = threads.lanes, THREADS // threads.lanes
        span = math.ceil(threads.rounds / threads.parts / lanes) * lanes
        self.numbers |= {"size": threads.size, "rounds": threads.rounds, "span": span}
        is_search = isinstance(reduction, ArgReduce)
        start, fold, publish, join, finish = [], [], [], [], []
        partner = f"[threadIdx.x + half * {1 if threads.along else rows}]"
        for n, ((term, _), targets) in enumerate(zip(self.pass_.outputs, self.targets)):
            dtype = self.pass_.terms[term].dtype
            name = reduction.ufunc.__name__ if isinstance(reduction, Reduce) else ""
            name = name or ("maximum" if isinstance(reduction, ArgReduce) and reduction.largest else "minimum")
            if name == "add" and dtype == np.float32 and span > _LONGEST_SINGLE_SUM * lanes:
                dtype = np.dtype(np.float64)
            state = {f"sum{n}": (C_TYPES[dtype], identity(name, dtype))}
            if is_search:
                state[f"place{n}"] = "int64_t", identity("minimum", _PLACE)
            start += [f"{c_type} {variable} = {first};" for variable, (c_type, first) in state.items()]
            start += [f"__shared__ {c_type} all_{v}[{THREADS}];" for v, (c_type, _) in state.items() if lanes > 1]
            fold += self._fold(n, dtype, f"t{term}", f"t{self.places[n]}" if self.places else "r")
            publish += [f"all_{variable}[threadIdx.x] = {variable};" for variable in state]
            join += self._fold(n, dtype, f"all_sum{n}{partner}", f"all_place{n}{partner}")
            for x, variable in zip(targets, list(state)[-len(targets) :]):
                finish.append(f"{self._at(x) if threads.parts == 1 else self._partial(x)} = {variable};")
        lane, row = (f"% {lanes}", f"/ {lanes}") if threads.along else (f"/ {rows}", f"% {rows}")
        rounds = block(
            f"for (index r = first + lane; r < end; r += {lanes})",
            [*self._indices("r", threads.reduced), *self._terms(), *fold],
        )
        tree = block(
            f"for (int half = {lanes // 2}; half; half /= 2)",
            ["__syncthreads();", *block("if (lane < half)", join + publish)],
        )
        return [
            f"const int lane = threadIdx.x {lane};",
            f"const index p = (index)blockIdx.x * {rows} + threadIdx.x {row};",
            "const index first = blockIdx.y * span, end = first + span < rounds ? first + span : rounds;",
            *self._indices("p", threads.parallel),
            *start,
            *block("if (p < size)", [self.unroll, *rounds]),
            *(publish + tree if lanes > 1 else ()),
            *block("if (p < size && lane == 0)", finish),
        ], rows

    def _partial(self, x: Element) -> str:
        self.pointers[x.array] = x.dtype
        return f"a{list(self.pointers).index(x.array)}[p * gridDim.y + blockIdx.y]"

    def launch(self) -> CudaKernel:
        body, per_block = self._reducing() if self.pass_.reduction else self._mapping()
        written = {x.array for targets in self.targets for x in targets}
        parameters = [
            f"{'' if array in written else 'const '}{C_TYPES[dtype]} *__restrict__ a{n}"
            for n, (array, dtype) in enumerate(self.pointers.items())
        ]
        parameters += [f"int64_t given_{name}" for name in self.numbers]
        bits = 32 if self.reach <= LARGEST_NARROW_INDEX else 64
        lines = block(
            f'extern "C" __global__ void __launch_bounds__({THREADS}) kernel({", ".join(parameters)})',
            [
                f"typedef int{bits}_t index;",
                f"typedef uint{bits}_t count;",
                f"const index {', '.join(f'{name} = given_{name}' for name in self.numbers)};",
                *body,
            ],
        )
        threads = self.threads
        return CudaKernel(
            PREAMBLE + "\n".join(lines) + "\n",
            (math.ceil(threads.size / per_block), threads.parts),
            tuple(self.pointers),
            tuple(self.numbers.values()),
            threads.size * threads.rounds,
        )
