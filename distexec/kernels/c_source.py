"""A chain of nests as one C function: a loop over blocks, and in it the nests, which pass values through scratch.

The function takes a list of NumPy's array objects. Extents of the shared loops, other long extents and large strides
are read from them, so all tiles, and the rounds of a loop whose shapes change, share the code. The rest are literals.
"""

import math
from collections.abc import Sequence

from distexec.graph import FIXED, WHOLE, Operand, Shape, View
from distexec.kernels import c_complex
from distexec.kernels.blocked import Chain, ChainMember
from distexec.kernels.c_expressions import C_TYPES
from distexec.kernels.c_lines import Access, Lines, Loop, Stride, block, nested
from distexec.kernels.c_loops import Stage, sums_floats, vector_loop, wide_type
from distexec.kernels.nest import Nest
from distexec.ops.reduction import ArgReduce

Strides = tuple[tuple[int, ...], ...]
"""In elements, for each operand and then each result."""

OTHER_STRIDES, NO_MEMORY = 1, 2
"""What the function returns if it has done nothing."""

LARGE_STRIDE = 65
"""Stands for any stride that is read at run time."""
_LONG_EXTENT = 129
"""The compiler gains from knowing a shorter one."""
_REUSE_TO_PACK, _LARGEST_PACKED = 16, 1 << 20
"""Rules of thumb: packing an operand pays if each element is read this often, and it has at most so many."""


def stride_classes(strides: Sequence[int], shape: Shape) -> tuple[int, ...]:
    """What the source depends on. Large strides keep only their order."""
    large = sorted({abs(stride) for stride in strides if abs(stride) >= LARGE_STRIDE})
    classes = (
        stride if abs(stride) < LARGE_STRIDE else LARGE_STRIDE << 4 * large.index(abs(stride)) for stride in strides
    )
    return tuple(0 if extent == 1 else stride for stride, extent in zip(classes, shape))


def _product(factors: Sequence[int | str]) -> str:
    number, names = math.prod(x for x in factors if isinstance(x, int)), [x for x in factors if isinstance(x, str)]
    return f"({' * '.join([str(number), *names])})" if names else str(number)


class _Writer:
    def __init__(self, chain: Chain, strides: Strides, block: Shape) -> None:
        self.chain, self.block = chain, block
        self.arguments = [*range(chain.arity), *chain.results]
        self.parameters: dict[str, tuple[str, str]] = {}
        """Of the inner function, whose pointers are `restrict`: the type and the argument."""
        self.checks: list[int] = []
        """Each literal stride's argument, dimension and bytes. A table is quicker to compile than conditions are."""
        self.allocations: dict[str, str] = {}
        self.prologue: Lines = []
        self.epilogue: Lines = []
        self.strides: dict[int, list[Stride]] = {}
        for loop in range(len(block)):
            value = next(value for value in self.arguments if loop in chain.follows[value])
            self.parameters[f"n{loop}"] = "long", f"a{value}->shape[{chain.follows[value].index(loop)}]"
        self.long_extents: dict[int, str] = {}
        """The variables that hold those of the loops that are not shared."""
        for value in self.arguments:
            for dim, (extent, loop) in enumerate(zip(chain.types[value].shape, chain.follows[value])):
                if loop == WHOLE and extent >= _LONG_EXTENT and extent not in self.long_extents:
                    name = self.long_extents[extent] = f"e{len(self.long_extents)}"
                    self.parameters[name] = "long", f"a{value}->shape[{dim}]"
        for value, given in zip(self.arguments, strides):
            self._declare_argument(value, given)
        for value in sorted(set(chain.follows) - set(self.arguments)):
            self._declare_scratch(value)

    def _declare_scratch(self, value: int) -> None:
        (shape, dtype), extents = self.chain.type_at(value, self.block), []
        for extent, loop in zip(shape, self.chain.follows[value]):
            is_all_of_a_long_loop = loop != WHOLE and extent == self.chain.extents[loop] >= _LONG_EXTENT
            extents.append(f"n{loop}" if is_all_of_a_long_loop else self._extent(extent) if loop == WHOLE else extent)
        self._allocate(f"p{value}", C_TYPES[dtype], _product(extents))
        order = list(range(len(shape)))[:: -1 if self._is_searched_in_short_rows(value) else 1]
        inner = [order[order.index(dim) + 1 :] for dim in range(len(shape))]
        self.strides[value] = [
            Stride(_product([extents[dim] for dim in dims]), math.prod(shape[dim] for dim in dims)) for dims in inner
        ]

    def _is_searched_in_short_rows(self, value: int) -> bool:
        """As distances are for the nearest. Then it lies by columns, so that each lane can take a row."""
        shape = self.chain.types[value].shape
        (maker,) = (member.op for member in self.chain.members if value in member.outputs)
        readers = [member.op for member in self.chain.members if any(x.value == value for x in member.inputs)]
        search = [op.reduction.axes for op in readers if type(op) is Nest and type(op.reduction) is ArgReduce]
        is_summed = type(maker) is Nest and maker.reduction is not None
        return is_summed and len(shape) == 2 and shape[1] < _LONG_EXTENT and search == [(1,)] * len(readers)

    def _extent(self, extent: int) -> int | str:
        return self.long_extents.get(extent, extent)

    def _declare_argument(self, value: int, strides: tuple[int, ...]) -> None:
        shape, dtype = self.chain.types[value]
        # A result may lie over an operand. Then one part of a complex number must not be stored before both are read.
        self.parameters[f"p{value}"] = f"{C_TYPES[dtype]} *{'restrict' * (dtype.kind != 'c')}", f"a{value}->data"
        self.strides[value] = []
        for dim, stride in enumerate(strides):
            found = f"a{value}->strides[{dim}]"
            if abs(stride) >= LARGE_STRIDE:
                self.parameters[f"s{value}_{dim}"] = "long", f"{found} / {dtype.itemsize}"
            elif shape[dim] > 1:
                self.checks += self.arguments.index(value), dim, stride * dtype.itemsize
            self.strides[value].append(
                Stride(f"s{value}_{dim}" if abs(stride) >= LARGE_STRIDE else str(stride), stride)
            )

    def _allocate(self, pointer: str, c_type: str, count: str) -> None:
        self.allocations[pointer] = f"({count} * sizeof({c_type}) + 127) / 64 * 64"
        self.parameters[pointer] = f"{c_type} *restrict", f"(void *)(memory + {pointer}_at)"

    def _access(self, operand: Operand, axes: Sequence[int], in_block: bool = True) -> Access:
        """`axes` gives the nest's axis for each of the view's."""
        value, view = operand
        offsets: Lines = []
        strides: dict[int, Stride] = {}
        for (axis, step, start), (text, typical), loop in zip(
            view.dims, self.strides[value], self.chain.follows[value]
        ):
            if not typical:
                continue
            offsets += [f"{start} * {text}"] * (start != 0)
            offsets += [f"b{loop} * {text}"] * (loop != WHOLE and in_block and value in self.arguments)
            if axis != FIXED:
                stride = Stride(text if step == 1 else f"{step} * {text}", step * typical)
                if earlier := strides.get(axes[axis]):  # a diagonal
                    stride = Stride(f"({earlier.text} + {stride.text})", earlier.typical + stride.typical)
                strides[axes[axis]] = stride
        return Access(f"p{value}", self.chain.types[value].dtype, " + ".join(offsets), strides)

    def _input(self, operand: Operand, ndim: int) -> Access:
        """Axes beyond the nest's own are those of a table."""
        shape = operand.view.shape
        x = self._access(operand, range(len(shape)))
        picked = [(self._extent(shape[n]), x.strides.pop(n, Stride("0", 0)).text) for n in range(ndim, len(shape))]
        return x._replace(picked=tuple(picked))

    def _stand_in(self, x: Access, whole: Sequence[Loop], shared: dict[int, int], c_type: str) -> tuple[Access, Access]:
        """A dense array over these loops: as seen from outside the loop over blocks, and from inside."""
        pointer, count, typical, strides = f"q{len(self.allocations)}", "1", 1, {}
        for loop in reversed(whole):
            strides[loop.axis] = Stride(count, typical)
            count, typical = f"{loop.rounds}" if count == "1" else f"({count} * {loop.rounds})", typical * loop.typical
        self._allocate(pointer, c_type, count)
        offset = " + ".join(f"b{shared[axis]} * {stride.text}" for axis, stride in strides.items() if axis in shared)
        return Access(pointer, x.dtype, "", strides), Access(pointer, x.dtype, offset, strides)

    def stage(self, member: ChainMember, follows: tuple[int, ...]) -> Lines:
        nest, (output,), chain = member.op, member.outputs, self.chain
        assert isinstance(nest, Nest)
        shape = member.inputs[0].view.shape
        shared = {axis: loop for axis, loop in enumerate(follows) if loop != WHOLE}
        reduced = nest.reduction.axes if nest.reduction else ()
        rounds = [f"n{shared[axis]}" if axis in shared else self._extent(n) for axis, n in enumerate(shape)]
        whole = [Loop(axis, rounds[axis], n, axis in reduced) for axis, n in enumerate(shape) if n > 1]
        loops = [
            n._replace(rounds=f"m{shared[n.axis]}", typical=self.block[shared[n.axis]]) if n.axis in shared else n
            for n in whole
        ]
        kept = [axis for axis in range(len(shape)) if axis not in reduced]
        target = Operand(output, View.whole(chain.types[output].shape))
        inputs, result = [self._input(operand, len(shape)) for operand in member.inputs], self._access(target, kept)

        packable = [
            value < chain.arity
            and not x.picked
            and x.size(whole) <= min(math.prod(shape) // _REUSE_TO_PACK, _LARGEST_PACKED)
            for x, (value, _) in zip(inputs, member.inputs)
        ]
        vector = vector_loop(nest, loops, [x for x, free in zip(inputs, packable) if not free], result)
        for n, (x, operand) in enumerate(zip(inputs, member.inputs)):
            if packable[n] and vector is not None and x.stride(vector) not in (0, 1):
                spanned = sorted((loop for loop in whole if x.stride(loop)), key=lambda loop: loop.axis == vector.axis)
                packed, inputs[n] = self._stand_in(x, spanned, shared, C_TYPES[x.dtype])
                self.prologue += nested(spanned, [f"{packed} = {self._access(operand, range(len(shape)), False)};"])

        is_first = " && ".join(f"b{shared[axis]} == 0" for axis in reduced if axis in shared) or None
        if is_first and vector is not None and vector.reduced and sums_floats(nest, result.dtype):
            spanned = [loop for loop in whole if not loop.reduced]
            totals, result = self._stand_in(result, spanned, shared, wide_type(result.dtype))
            self.epilogue += nested(spanned, [f"{self._access(target, kept, False)} = {totals};"])
        return Stage(nest, loops, inputs, result, vector).lines(is_first)

    def _fences(self, member: ChainMember) -> Lines:
        """Its result may lie over an operand of an earlier nest, whose loads `restrict` would let come later."""
        (result,), chain = member.outputs, self.chain
        operands = chain.overwritable.get(chain.results.index(result), ()) if result in chain.results else ()
        return [f'__asm__ volatile("" :: "g"(p{result}), "g"(p{value}) : "memory");' for value in sorted(operands)]

    def source(self) -> str:
        chain = self.chain
        body: Lines = []
        for member, signature in zip(chain.members, chain.signatures):
            body += (self._fences(member) if body else []) + self.stage(member, signature.inputs[0])
        for n, size in reversed(list(enumerate(self.block))):
            if size >= chain.extents[n]:
                body = block("", [f"const long b{n} = 0, m{n} = n{n};", *body])
            else:
                count = "1" if size == 1 else f"n{n} - b{n} < {size} ? n{n} - b{n} : {size}"
                body = block(
                    f"for (long b{n} = 0; b{n} < n{n}; b{n} += {size})", [f"const long m{n} = {count};", *body]
                )
        entry = [f"const array *a{value} = arrays[{n}];" for n, value in enumerate(self.arguments)]
        entry.append(f"static const long literals[] = {{{', '.join(map(str, [*self.checks, -1]))}}};")
        entry.append(f"if (have_other_strides(arrays, literals)) return {OTHER_STRIDES};")
        extents = [*(f"n{loop}" for loop in range(len(self.block))), *self.long_extents.values()]
        entry += [f"const long {name} = {self.parameters[name][1]};" for name in extents]
        entry.append("long bytes = 0;")
        entry += [
            f"const long {pointer}_at = bytes; bytes += {nbytes};" for pointer, nbytes in self.allocations.items()
        ]
        entry += ["char *memory = bytes ? aligned_alloc(64, bytes) : 0;", f"if (bytes && !memory) return {NO_MEMORY};"]
        entry += [
            f"compute({', '.join(argument for _, argument in self.parameters.values())});",
            "free(memory);",
            "return 0;",
        ]
        parameters = ", ".join(f"{c_type} {name}" for name, (c_type, _) in self.parameters.items())
        compute = block(
            f"static __attribute__((noinline)) void compute({parameters})", self.prologue + body + self.epilogue
        )
        return "\n".join([*compute, "", *block("int kernel(array **arrays)", entry), ""])


def c_source(chain: Chain, strides: Strides, block: Shape) -> str:
    dtypes = [type.dtype for type in chain.types]
    dtypes += [term.dtype for member in chain.members if isinstance(member.op, Nest) for term in member.op.terms]
    return c_complex.definitions() * any(x.kind == "c" for x in dtypes) + _Writer(chain, strides, block).source()
