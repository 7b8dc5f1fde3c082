"""Large draws from NumPy's default generator, bit for bit its own, with each block made where it is used.

PCG64 can jump ahead by any number of words. A uniform draw takes one, so its blocks start exactly. The others reject
some words, so a block starts a little before its expected place, and soon falls in with the true stream. Where its
first values appear in the block before tells how far it is off, and it is shifted by that.
"""

from __future__ import annotations  # or every start would import numpy.random

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distexec.functions import large
from distexec.functions.axes import iota, reshaped
from distexec.functions.basics import TILED, copy
from distexec.functions.calls import Function, Result, call
from distexec.graph import WHOLE, Array, Arrays, ArrayType, Op, Shape, Signature, Types, Work
from distexec.ops.call import Call
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Public, Untraceable, spells
from distexec.trace.tracer import Tracer

_NEEDLE = 128
"""Values that identify a place in the stream, even if each is one bit. So many also suffice to fall in with it."""
_DEVIATIONS, _ERROR_OF_RATES = 6, 2e-5
_STATE_WORDS, _ROWS = 6, (0, WHOLE)
_SHORTEST_ROW, _FEWEST_ROWS = 16, 16
STEPS_TO_EARN_A_KERNEL = 1.2e7
_DOUBLE = np.dtype(np.float64)


class _Appetite(NamedTuple):
    """Of one draw."""

    words: float
    deviation: float
    """Of the draws in a stretch of the stream, over the root of their number."""
    steps: float


_UNIFORM, _NORMAL, _EXPONENTIAL = _Appetite(1, 0, 1.5), _Appetite(1.02204, 0.2, 6), _Appetite(1.03358, 0.25, 4)
_INVERTED = _Appetite(1, 0, 10)
"""It rejects one word in 2**53, so it too finds its place."""
_TRANSFORMED = {
    **dict.fromkeys(("gumbel", "laplace", "logistic"), (("loc", "scale"), (0.0, 1.0), _INVERTED)),
    **{name: (("a",), (), _EXPONENTIAL._replace(steps=14)) for name in ("pareto", "weibull", "power")},
    "lognormal": (("mean", "sigma"), (0.0, 1.0), _NORMAL._replace(steps=10)),
    "rayleigh": (("scale",), (1.0,), _EXPONENTIAL._replace(steps=6)),
}
"""Functions of one simple draw: their parameters, the defaults of those, and their appetites."""
_APPETITES = {"random": _UNIFORM, "uniform": _UNIFORM, "normal": _NORMAL, "exponential": _EXPONENTIAL}


def packed(bits: np.random.BitGenerator) -> Array:
    state = bits.state
    halves = (half for name in ("state", "inc") for half in divmod(state["state"][name], 1 << 64))
    return np.array([*halves, state["has_uint32"], state["uinteger"]], np.uint64)


def restore(bits: np.random.BitGenerator, words: Array) -> None:
    a, b, c, d, has_half, half = words.tolist()
    state = {"state": a << 64 | b, "inc": c << 64 | d}
    bits.state = {"bit_generator": "PCG64", "state": state, "has_uint32": has_half, "uinteger": half}


@dataclass(frozen=True)
class Draw(Op):
    """Rows of draws. Its operands are the rows' consecutive numbers, the generator's state and the method's parameters.

    With a `margin` it has three more results: so many draws before each row; so many at its end, and as many after it;
    and the state before those.
    """

    method: str
    dtype: np.dtype[Any]
    appetite: _Appetite
    row: Shape
    margin: int

    def result_types(self, inputs: Types) -> Types:
        (rows,), margin = inputs[0].shape, self.margin
        states = [ArrayType((rows, _STATE_WORDS), np.dtype(np.uint64))] * bool(margin)
        shapes = (self.row, (margin,), (2 * margin,)) if margin else (self.row,)
        return *(ArrayType((rows, *shape), self.dtype) for shape in shapes), *states

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        (numbers, start, *parameters), (rows, *seams), margin = inputs, outputs, self.margin
        fill = _filler(self, [x.item() for x in parameters], rows.size)
        if not margin:
            dense = np.ascontiguousarray(rows)
            fill(start[None].copy(), numbers[:1] * math.prod(self.row), dense.reshape(1, -1))
            if dense is not rows:
                rows[...] = dense
            return
        before, around_end, states = seams
        words, no_skips = np.tile(start, (len(rows), 1)), np.zeros(len(rows), np.intp)
        fill(words, np.rint((numbers * self.row[0] - margin).clip(0) * self.appetite.words).astype(np.intp), before)
        words[numbers == 0] = start  # no draws come before the first row
        fill(words, no_skips, rows[:, :-margin])
        states[...] = words
        fill(words, no_skips, around_end)
        rows[:, -margin:] = around_end[:, :margin]

    def draw(self, rng: np.random.Generator, parameters: Sequence[Any], count: int) -> Any:
        return getattr(rng, self.method)(*parameters, count, *[self.dtype] * (self.dtype != _DOUBLE))

    def signature(self, inputs: Types) -> Signature:
        results = tuple((0, *[WHOLE] * len(type.shape[1:])) for type in self.result_types(inputs))
        return Signature(inputs[0].shape, ((0,), (WHOLE,), *[()] * len(inputs[2:])), results)

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work("sequential", self.appetite.steps * inputs[0].size * (math.prod(self.row) + 2 * self.margin)),)

    @property
    def name(self) -> str:
        return self.method


_Fill = Callable[[Array, Array, Array], None]
"""Takes for each line a packed state, which it moves on, and how many words to skip first; and the lines to fill."""
_steps_taken: dict[str, float] = defaultdict(float)


def earns_a_kernel(name: str, steps: float) -> bool:
    """With so many more."""
    _steps_taken[name] += steps
    return _steps_taken[name] >= STEPS_TO_EARN_A_KERNEL


def earned_kernel(method: str, parameters: Sequence[float], count: int) -> _Fill | None:
    """For so many more doubles, once it has been built."""
    appetite = _APPETITES[method.removeprefix("standard_")]
    fill = _by_kernel(method, parameters) if earns_a_kernel(method, count * appetite.steps) else None
    return fill if fill and _is_exact(method) else None


def _filler(op: Draw, parameters: Sequence[Any], count: int) -> _Fill:
    if op.dtype == _DOUBLE and op.method not in _TRANSFORMED and (fill := earned_kernel(op.method, parameters, count)):
        return fill
    rng = np.random.default_rng(0)

    def by_numpy(states: Array, skips: Array, lines: Array) -> None:
        for words, skip, line in zip(states, skips.tolist(), lines):
            restore(bits := rng.bit_generator, words)
            if skip:
                bits.advance(skip)  # type: ignore[attr-defined]
            for block in large.blocks(len(line)):
                line[block] = op.draw(rng, parameters, len(line[block]))
            words[...] = packed(bits)

    return by_numpy


def _by_kernel(method: str, parameters: Sequence[float]) -> _Fill | None:
    from distexec.kernels import ziggurat  # a short program does not wait for this import

    offset, scale = [*(-0.0, 1.0)[: 2 - len(parameters)], *parameters]  # adding -0.0 changes nothing
    scale = scale - offset if method == "uniform" else scale
    if (fill := ziggurat.compiled("uniform" if method == "random" else method.removeprefix("standard_"))) is None:
        return None
    return lambda states, skips, lines: fill(states, skips, lines, offset, scale)


@functools.cache
def _is_exact(method: str) -> bool:
    """NumPy may have changed its method, or been built to fuse the scaling."""
    parameters = {"uniform": (0.3, 1.7), "normal": (0.3, 1.7), "exponential": (1.7,)}.get(method, ())
    rng, line, fill = np.random.default_rng(1), np.empty(20_000), _by_kernel(method, parameters)
    assert fill is not None
    fill((words := packed(rng.bit_generator))[None], np.array([skip := 12_345]), line[None])
    rng.bit_generator.advance(skip)  # type: ignore[attr-defined]
    expected = getattr(rng, method)(*parameters, len(line))
    return np.array_equal(line, expected) and np.array_equal(words, packed(rng.bit_generator))


def _find(haystacks: Array, needles: Array) -> Array:
    """By row: the one place at which the needle lies, or -1."""
    found = []
    for haystack, needle in zip(haystacks, needles):
        (places,), matched = (haystack[: len(haystack) - len(needle) + 1] == needle[0]).nonzero(), 1
        while len(places) > 1 and matched < len(needle):
            places, matched = places[haystack[places + matched] == needle[matched]], matched + 1
        is_there = len(places) == 1 and (haystack[places[0] :][: len(needle)] == needle).all()
        found.append(places[0] if is_there else -1)
    return np.array(found, np.intp)


def _shift(rows: Array, befores: Array, afters: Array, drifts: Array) -> None:
    """A row's drift is by how many draws it starts too late."""
    for row, before, after, drift in zip(rows, befores, afters, drifts.tolist()):
        if drift > 0:
            row[drift:] = row[:-drift]
            row[:drift] = before[-drift:]
        elif drift < 0:
            row[:drift] = row[-drift:]
            row[drift:] = after[:-drift]


@functools.lru_cache(maxsize=64)
def _is_as_assumed(op: Draw, *parameters: float, spelling: str) -> bool:
    """Whether this NumPy's draws go on in a second call as in one, and take a word each if they are meant to.

    The `spelling` keeps a scale of -0.0, which is refused, from passing for 0.0.
    """
    whole, parts, jumped = (np.random.default_rng(1) for _ in range(3))
    expected, drawn = op.draw(whole, parameters, 500), [op.draw(parts, parameters, count) for count in (7, 493)]
    other = parts.bit_generator if op.margin else jumped.bit_generator.advance(500)  # type: ignore[attr-defined]
    return np.array_equal(expected, np.concatenate(drawn)) and other.state == whole.bit_generator.state


def _rows(shape: Shape, margin: int) -> tuple[int, Shape]:
    """How many, and the shape of each. If they are the array's own, its readers can take it a block at a time."""
    count = math.prod(shape)
    if not margin and _SHORTEST_ROW <= count // shape[0] <= count // _FEWEST_ROWS:
        return shape[0], shape[1:]
    most = max(1, count // max(large.BLOCK, 16 * margin))
    fewest = min(most // 2, max(most // 8, _FEWEST_ROWS))  # rows that do not divide the count cost a copy
    rows = next((n for n in range(most, fewest, -1) if count % n == 0), most)
    return rows, (math.ceil(count / rows),)


def _draw(t: Tracer, method: Any, parameters: Sequence[Any], size: Any, dtype: Any, appetite: _Appetite) -> Any:
    shape = tuple(map(operator.index, size if np.ndim(size) else [size]))
    if type(bits := method.__self__.bit_generator) is not np.random.PCG64 or min(shape) < 1:
        raise Untraceable
    drift = _DEVIATIONS * appetite.deviation * math.sqrt(count := math.prod(shape)) + _ERROR_OF_RATES * count
    rows, row = _rows(shape, margin := 0 if appetite is _UNIFORM else 2 * _NEEDLE + math.ceil(drift))
    op = Draw(method.__name__, dtype, appetite, row, margin)
    if rows < 2 or not _is_as_assumed(op, *parameters, spelling=repr(parameters)):  # which raises if NumPy would
        raise Untraceable
    with bits.lock:  # as NumPy, or another thread would draw the same words
        drawn, end = _drawn_from(t, op, rows, count, packed(bits), parameters)
        restore(bits, end)
    return reshaped(t, drawn if drawn.size == count else copy(t, reshaped(t, drawn, (drawn.size,))[:count]), shape)


def _drawn_from(
    t: Tracer, op: Draw, length: int, count: int, start: Array, parameters: Sequence[Any]
) -> tuple[Any, Array]:
    """So many rows from this state, and the state after `count` of their draws."""
    rows, *seams = t.apply_all(op, iota(t, length), t.lift(start), *map(t.lift, parameters))
    restore((scratch := np.random.default_rng(0)).bit_generator, start)
    if not seams:
        scratch.bit_generator.advance(count)  # type: ignore[attr-defined]
    elif t.computes:
        rows, state, left = _aligned(t, op, count, rows, *seams)
        restore(scratch.bit_generator, state)
        op.draw(scratch, parameters, left)
    end = packed(scratch.bit_generator)
    if op.appetite.words >= 1:  # it takes whole words, so a spare half stays as it was
        end[4:] = start[4:]
    return rows, end


def _aligned(
    t: Tracer, op: Draw, count: int, rows: Any, befores: Any, ends: Any, states: Any
) -> tuple[Any, Array, int]:
    """The rows, a state of the true stream, and how many draws it is short of `count`."""
    operands, result = (
        [(ends[:-1], _ROWS), (rows[1:, :_NEEDLE], _ROWS)],
        Result((len(rows) - 1,), np.dtype(np.intp), (0,)),
    )
    (found,) = call(t, _find, operands, [result], Work("sequential", op.margin))
    places, state = large.awaited(t, "a draw moves its generator on", found, states[-1].copy())
    drifts = np.append(0, (places - op.margin).cumsum())
    left = count - (rows.size + int(drifts[-1]) - op.margin)
    if places.min() < 0 or abs(drifts).max() > op.margin - _NEEDLE or left < 0:
        raise Untraceable
    types, cost = (ArrayType(rows.shape, rows.dtype),), Work("numpy arithmetic", op.row[0] * rows.itemsize)
    shift = Call(_shift, (), (_ROWS, _ROWS, _ROWS, (0,)), (_ROWS,), types, cost, mutates=True)
    return t.apply(shift, rows, befores, ends[:, op.margin :], t.lift(drifts)), state, left


def _number(t: Tracer, x: Any, kinds: str) -> Any:
    x = t.hand_out(x, to_write=False) if type(x) is LazyArray and not x.ndim else x
    if type(x) is LazyArray or not np.isscalar(x) or np.asarray(x).dtype.kind not in kinds:
        raise Untraceable
    return float(x) if "f" in kinds else int(x)  # type: ignore[arg-type]


def _spells_method(name: str, place_of_size: int, is_light: bool = False) -> Callable[[Function], Function]:
    def is_worthwhile(generator: Any, /, *args: Any, size: Any = None, **_: Any) -> bool:
        size = args[place_of_size] if len(args) > place_of_size else size
        extents = size if type(size) in (tuple, list) else (size,)
        fewest = large.FEWEST_FOR_LIGHT_WORK if is_light else large.FEWEST_ELEMENTS // 2
        return all(isinstance(n, (int, np.integer)) for n in extents) and math.prod(map(int, extents)) >= fewest

    method = Public("numpy.random", name, "Generator")
    return spells(method, how=f"{TILED}, if large", repeatable=False, when=is_worthwhile)


def _of_floats(t: Tracer, method: Any, appetite: _Appetite, size: Any, *parameters: Any, dtype: Any = _DOUBLE) -> Any:
    if (dtype := np.dtype(dtype)) == np.float32:
        appetite = appetite._replace(words=appetite.words / 2)
    elif dtype != _DOUBLE:
        raise Untraceable
    return _draw(t, method, [_number(t, x, "iuf") for x in parameters], size, dtype, appetite)


def _spell_standard(name: str, appetite: _Appetite) -> None:
    @_spells_method(name, 0)
    def record(t: Tracer, method: Any, /, size: Any, dtype: Any = _DOUBLE) -> Any:
        return _of_floats(t, method, appetite, size, dtype=dtype)


_spell_standard("random", _UNIFORM)
_spell_standard("standard_normal", _NORMAL)
_spell_standard("standard_exponential", _EXPONENTIAL)


def _spell_transformed(name: str, names: tuple[str, ...], defaults: tuple[float, ...], appetite: _Appetite) -> None:
    @_spells_method(name, len(names))
    def record(t: Tracer, method: Any, /, *args: Any, **keywords: Any) -> Any:
        given = dict(zip((*names, "size"), args))
        if len(given) < len(args) or not keywords.keys() <= {*names, "size"} - given.keys():
            raise Untraceable
        given = dict(zip(names, defaults)) | given | keywords
        return _of_floats(t, method, appetite, given["size"], *map(given.get, names))


for _name, _form in _TRANSFORMED.items():
    _spell_transformed(_name, *_form)


@_spells_method("uniform", 2)
def _uniform(t: Tracer, method: Any, /, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    return _of_floats(t, method, _UNIFORM, size, low, high)


@_spells_method("normal", 2)
def _normal(t: Tracer, method: Any, /, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return _of_floats(t, method, _NORMAL, size, loc, scale)


@_spells_method("exponential", 1)
def _exponential(t: Tracer, method: Any, /, scale: Any = 1.0, size: Any = None) -> Any:
    return _of_floats(t, method, _EXPONENTIAL, size, scale)


@_spells_method("integers", 2, is_light=True)
def _integers(
    t: Tracer,
    method: Any,
    /,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = np.int64,
    endpoint: bool = False,
) -> Any:
    """Lemire's method takes half a word or a whole one, and rejects those that would favour some values."""
    low, high = (_number(t, x, "iu") for x in ((0, low) if high is None else (low, high)))
    dtype, span = np.dtype(dtype), high + bool(endpoint) - low
    if dtype.itemsize < 4 or span < 2:
        raise Untraceable  # narrower ones share a buffer that lasts for one call
    bits = 32 if span <= 1 << 32 else 64
    rejected = (1 << bits) % span / (1 << bits)
    appetite = _Appetite(bits / 64 / (1 - rejected), math.sqrt(rejected), 2)
    return _draw(t, method, [low, low + span], size, dtype, appetite)
