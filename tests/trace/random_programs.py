"""Random NumPy programs, with views, writes and forced values, and some that also deal with the rest of Python.

A program grows a line at a time, and each line is tried on NumPy. Only lines that keep every number a small
multiple of a quarter are kept, so sums are exact in any order, and no comparison can go either way.
"""

import io
import json
import warnings
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import scipy.ndimage
from case_tools import assert_same
from hypothesis import strategies as st

DTYPES = ["f8", "f8", "f8", "f4", "i8", "i4", "i1", "u1", "?", "c16"]
LARGEST, MOST_ELEMENTS = 256, 400


def argument(seed, shape, dtype, layout):
    values = np.array(np.random.default_rng(seed).integers(0 if dtype in "u1?" else -4, 5, shape), dtype)
    if layout == "F":
        return np.array(values, order="F")
    if layout == "strided" and shape:
        return np.repeat(values, 2, axis=-1)[..., ::-2]
    if layout == "big-endian":
        return values.astype(values.dtype.newbyteorder(">"))
    values.flags.writeable = layout != "read-only"
    return values


def surroundings(arguments):
    """The program's globals: libraries, places to keep values in, and second names for its arguments."""
    return {
        **{"np": np, "pd": pd, "io": io, "json": json, "ndimage": scipy.ndimage},
        "box": SimpleNamespace(),
        "Shelf": type("Shelf", (), {}),
        "table": {n: [x] for n, x in enumerate(arguments)},
        "getters": [lambda x=x: x for x in arguments],
    }


def _kept(namespace):
    return vars(namespace["box"]), {name: x for name, x in vars(namespace["Shelf"]).items() if name[0] == "k"}


@dataclass(frozen=True, repr=False)
class Program:
    parameters: tuple[str, ...]
    """The expressions that make its arguments, `v0`, `v1`, ..."""
    lines: tuple[str, ...]

    def __repr__(self):
        return "\n".join(["", *(f"v{n} = {text}" for n, text in enumerate(self.parameters)), *self.lines, ""])

    def arguments(self):
        made = {}
        for n, text in enumerate(self.parameters):
            made[f"v{n}"] = eval(text, {"argument": argument}, made)
        return list(made.values())

    def function(self, namespace=None):
        names = ", ".join(f"v{n}" for n in range(len(self.parameters)))
        namespace = namespace or {"np": np}
        exec(f"def program({names}):\n    " + "\n".join(self.lines or ["pass"]).replace("\n", "\n    "), namespace)
        return namespace["program"]

    def check(self, wrap):
        """Assert that `wrap(function)` returns, raises and changes in its arguments what the function does."""

        def outcome(wrap):
            namespace = surroundings(arguments := self.arguments())
            try:
                result = wrap(self.function(namespace))(*arguments)
            except (ArithmeticError, LookupError, TypeError, ValueError) as error:
                result = type(error).__name__
            return result, arguments, _kept(namespace)

        with warnings.catch_warnings(action="ignore"):
            assert_same(
                outcome(wrap), outcome(lambda function: function), signed_zeros=False, exact_python_floats=False
            )


def programs(most_lines=14):
    return st.randoms(use_true_random=False).map(lambda random: write_program(random, most_lines))


def write_worldly_program(random):
    with warnings.catch_warnings(action="ignore"):
        return _WorldlyAuthor(random).program(most_lines=18)


def write_program(random, most_lines=14):
    with warnings.catch_warnings(action="ignore"):
        return _Author(random).program(most_lines)


class _Author:
    def __init__(self, random):
        self.random, self.variables = random, {}
        self.extents = [random.randint(2, 7), random.randint(1, 6)]

    def pick(self, *choices):
        return self.random.choice(choices)

    def rarely(self, one_in):
        return self.random.randrange(one_in) == one_in - 1

    def program(self, most_lines):
        parameters = [self.parameter(n) for n in range(self.random.randint(1, 3))]
        if self.rarely(6):
            parameters.append(self.pick("v0", "v0.T", "v0[..., None]", "v0[1:] if v0.ndim else v0"))
        program = Program(tuple(parameters), ())
        self.variables = self.run(program)
        for _ in range(self.random.randint(1, most_lines)):
            longer = Program(program.parameters, (*program.lines, line := self.statement()))
            try:
                variables = self.run(longer)
            except (ArithmeticError, LookupError, TypeError, ValueError):
                if self.rarely(16):
                    return longer
                if self.rarely(4):
                    guarded = f"try:\n    {line.splitlines()[-1].strip()}\n    raise SystemError\nexcept ERRORS: pass"
                    guarded = guarded.replace("ERRORS", "(ArithmeticError, LookupError, TypeError, ValueError)")
                    program = Program(program.parameters, (*program.lines, guarded)) if "\n" not in line else program
                variables = self.run(program)
            else:
                program = longer if all(map(_is_exact, variables.values())) else program
            self.variables = variables if program is longer else self.run(program)
        results = [name for name in self.variables if not self.rarely(3)]
        name = self.name()
        results.append(self.pick("None", f"np.sin({name} * 1.0 + 0.0)", f"({name} + 300.0).mean()", f"{name} / 3"))
        return Program(program.parameters, (*program.lines, f"return {', '.join(results)}"))

    def run(self, program):
        variables = {f"v{n}": x for n, x in enumerate(program.arguments())}
        exec("\n".join(program.lines), surroundings(list(variables.values())), variables)
        return {name: x for name, x in variables.items() if name.startswith("v")}

    def shape(self):
        return tuple(0 if self.rarely(30) else self.pick(*self.extents) for _ in range(self.pick(1, 2, 2, 2, 3, 0)))

    def parameter(self, seed):
        layout = self.pick("C", "C", "C", "C", "F", "F", "strided", "strided", "read-only", "big-endian")
        return f"argument({seed}, {self.shape()}, {self.pick(*DTYPES)!r}, {layout!r})"

    def name(self):
        return self.pick(*reversed(self.variables))

    def value(self, text):
        return eval(text, {"np": np}, self.variables)

    def key(self, shape):
        def index(n):
            start = self.random.randrange(-n, n) if n else 0
            return self.pick(":", "1:", ":-1", "::2", "::-1", f"{start}", f"{start}:", f"{start}::-2", "None, :")

        return ", ".join([*map(index, shape[: self.random.randint(0, len(shape))]), *self.pick([], ["..."])]) or "()"

    def fancy_key(self, shape):
        def index(n):
            picks = [self.random.randrange(-n, n) if n else 0 for _ in range(3)]
            computed = f"(np.zeros(3, int) + {picks})"
            return self.pick(
                computed, f"{picks}", ":", "::-1", f"{picks[0]}", f"{computed}[:, None]", f"{computed} * 2"
            )

        return self.pick("", "", "", "None, ") + ", ".join(map(index, shape or (1,)))

    def place(self):
        """A variable or a part of one, and its shape."""
        name = self.name()
        text = name if self.rarely(3) else f"{name}[{self.key(np.shape(self.variables[name]))}]"
        try:
            return text, np.shape(self.value(text))
        except IndexError:
            return name, np.shape(self.variables[name])

    def partner(self, shape):
        """Something that is likely to broadcast to `shape`."""
        for _ in range(0 if self.rarely(5) else 6):
            text, other = self.place()
            if len(other) <= len(shape) and all(a in (1, b) for a, b in zip(other[::-1], shape[::-1])):
                return text
        return self.pick("2", "-1", "0.5", "True", "np.float32(2)", "np.int16(3)", f"np.ones({shape[-1:]})", "300")

    def expression(self):
        (x, shape), pick = self.place(), self.pick
        y, dtype, order = self.partner(shape), repr(pick(*DTYPES)), repr(pick("C", "F"))
        axis = self.random.randrange(-len(shape), len(shape)) if shape else 0
        along = pick("", f"axis={axis}", f"axis={axis}", f"axis={axis}, keepdims=True")
        families = (
            [f"{x} {op} {y}" for op in ("+", "-", "*", "<", "==", "//", "%", "&")] + [f"{y} - {x}", f"{x} ** 2"],
            [f"-{x}", f"np.maximum({x}, {y})", f"np.where({x} > 0, {x}, {y})", f"np.clip({x}, 0, 2)", f"{x} / 2"],
            [x, f"{x}.T", f"np.flip({x}, {axis})", f"{x}.diagonal()", f"np.broadcast_to({x}, {(2, *shape)})"],
            [f"{x}.reshape(-1)", f"{x}.reshape({shape[::-1]}, order={order})", f"{x}.ravel({order})", f"{x}.real"],
            [f"{x}.copy()", f"np.copy({x})", f"{x}.astype({dtype})", f"np.asarray({x})", f"np.array({x})"],
            [f"{x}.{method}({along})" for method in ("sum", "sum", "max", "min", "any", "argmax")],
            [f"{x} @ {x}.T", f"{x}.T @ {x}", f"np.dot({x}, {y})", f"np.outer({x}, {y})", f"{x}.cumsum({axis})"],
            [f"np.roll({x}, {pick(1, -2)}, {pick(None, axis)})", f"np.concatenate([{x}, {x} * 2], {axis})"],
            [f"np.zeros({self.shape()}, {dtype}, {order})", f"np.ones_like({x})", f"np.full({shape}, 2)"],
            [f"{x}[{self.fancy_key(shape)}]", f"{x}[{x} > 0]", f"np.sort({x}, {axis})"],
            [f"{x} * int({x}.real.max())", f"np.array({x}.tolist())", f"{x}[: ({x} > 1).sum()]", f"{x}.view()"],
        )
        return pick(*pick(*families))

    def write(self):
        (x, shape), pick = self.place(), self.pick
        y, fancy = self.partner(shape), self.fancy_key(shape)
        # NumPy's own answer depends on its loop's direction where 1-d operands of unequal strides overlap.
        source = y if len(shape) > 1 else f"np.copy({y})" if y.startswith("v") else y
        return pick(
            f"{x}[...] = {source}",
            f"{x} {pick('+=', '-=', '*=')} {y}",
            f"{x} += {y}",
            f"np.subtract({y}, {x}, out={x})",
            f"np.add({x}, {y}, out={x}, where={self.partner(shape)} > 0)",
            f"{x}[{x} < 1] = {self.partner(())}",
            f"{x}[{fancy}] {pick('=', '+=')} {self.partner(())} * 1",
            f"np.add.at({x}, np.s_[{fancy}], {self.partner(())} * 1)",
            pick(f"{x}.fill(1)", f"{x}.sort()", f"np.asarray({x})[...] = 3", f"np.copyto({x}, {source})"),
        )

    def statement(self):
        if self.rarely(3):
            form = self.pick("{}", "{}", "{}", "for _ in range(2):\n    {}", f"if np.any({self.name()} > 2):\n    {{}}")
            return form.format(self.write())
        return f"{self.name() if self.rarely(5) else f'v{len(self.variables)}'} = {self.expression()}"


class _WorldlyAuthor(_Author):
    """It also hands values to libraries, keeps them on objects and classes, and uses the arguments' second names."""

    def run(self, program):
        self.count = len(program.parameters)
        self.kept = [line.split(" = ")[0] for line in program.lines if line.startswith(("box.", "Shelf."))]
        return super().run(program)

    def second_name(self):
        n = self.random.randrange(self.count)
        return self.pick(f"table[{n}][0]", f"getters[{n}]()")

    def statement(self):
        if self.rarely(2):
            return super().statement()
        (x, _), new, pick = self.place(), f"v{len(self.variables)}", self.pick
        other, total = pick(self.second_name(), *self.kept), f"np.real({x}).sum() * 1.0"
        return pick(
            f"{pick('box', 'Shelf')}.k{self.random.randrange(3)} = {pick(x, f'{x} * 2', total)}",
            pick(f"{new} = {other}", f"{new} = {other} + 1", f"{new} = {other}.sum()"),
            pick(f"np.asarray({other})[...] = {pick(1, 2)}", f"np.add({other}, True, out={other})"),
            pick(
                f"{new} = pd.Series([{total}, {total}]).to_numpy(copy=True)",
                f"{new} = pd.DataFrame({{'a': np.ravel({x}) * 1}}).sum().to_numpy(copy=True)",
                f"{new} = json.loads(json.dumps([np.float64({total})]))[0] + {x}",
                f"{new} = np.ma.array({x}).data",
                f"{new} = np.ma.filled(np.ma.masked_less({x}, 1), 2)",
            ),
            pick(
                f"ndimage.maximum_filter(np.ones(np.shape({x}) or 1), 1, output=np.atleast_1d({x}))",
                f"np.ma.array({x}).fill(2)",
                f"io.BytesIO(bytes(2)).readinto(np.ravel({x}))",
            ),
        )


def _is_exact(x):
    x = np.asarray(x)
    parts = np.array([x.real, x.imag], float) * 4
    fits = x.size <= MOST_ELEMENTS and x.dtype != np.float16
    return fits and bool(np.all((abs(parts) <= 4 * LARGEST) & (parts == np.round(parts))))
