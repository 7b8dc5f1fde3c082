"""Convolutions and SciPy's local filters. A tile is filtered with its halo as the library would, and then cropped."""

import inspect
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distexec.functions import large, opaque, order_filters, separable, stencils
from distexec.functions.basics import TILED, copy, numeric
from distexec.functions.calls import OVER_OTHER_AXES, along, is_plain, miniature
from distexec.functions.separable import Options, axes_of, for_each
from distexec.graph import WHOLE, Arrays, ArrayType, Op, Region, Shape, Signature, Tile, Types, Work
from distexec.ops.call import Keywords
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Public, Untraceable, spells
from distexec.trace.tracer import Tracer

_NDIMAGE = "scipy.ndimage"
_STEPS_A_TAP, _STEPS_A_PASS = 0.2, 2
_ARRAYS = ("weights", "footprint", "structure")
_WRAPPING = ("wrap", "grid-wrap")


@dataclass(frozen=True)
class Filter(Op):
    """A `window` of the function's result, each element of which depends on the operand's within `reach` of it."""

    function: Public
    keywords: tuple[tuple[str, Hashable], ...]
    arrays: tuple[str, ...]
    """The keywords of the further operands."""
    reach: Shape
    window: Region
    dtype: np.dtype[Any]
    steps: float
    """For each element."""

    def result_types(self, inputs: Types) -> Types:
        return (ArrayType(self.window.shape, self.dtype),)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        keywords = dict(self.keywords) | dict(zip(self.arrays, inputs[1:]))
        image, spare = inputs[0], outputs[0] if self.window.shape == inputs[0].shape else None
        if separable.is_ready(self.function, image.dtype):
            result = separable.filtered(self.function, image, keywords, spare)
        else:
            result = order_filters.filtered(self.function, image, keywords)
        if result is None and spare is not None and self.function.module == _NDIMAGE:
            self.function(image, **keywords, output=spare)
        elif result is None or result is not spare:
            outputs[0][...] = (self.function(image, **keywords) if result is None else result)[self.window.key]

    def signature(self, inputs: Types) -> Signature:
        loops, others = tuple(range(len(self.reach))), tuple((WHOLE,) * len(type.shape) for type in inputs[1:])
        return Signature(self.window.shape, (loops, *others), (loops,), overlaps=tuple(2 * n for n in self.reach))

    def tile(self, inputs: Types, box: Region) -> Tile:
        """It reads no less than the filter is long, since libraries treat shorter operands in other ways."""
        read, window = [], []
        for (low, high), (origin, _), reach, extent in zip(box, self.window, self.reach, inputs[0].shape):
            low, high, least = low + origin, high + origin, 2 * reach + 1
            start = max(0, min(low - reach, extent - least))
            read.append((start, min(extent, max(high + reach, least))))
            window.append((low - start, high - start))
        others = (Region.whole(type.shape) for type in inputs[1:])
        return Tile(replace(self, window=Region(window)), (Region(read), *others), (box,))

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work("sequential", self.steps * inputs[0].size),)

    @property
    def name(self) -> str:
        return self.function.name


def _spell_sliding(name: str, default: str) -> None:
    def length(a: Any, v: Any, mode: str = default) -> Shape:
        short, long = sorted((a.size, v.size))
        if mode not in ("full", "same", "valid"):
            raise Untraceable
        return (long + {"full": short - 1, "same": 0, "valid": 1 - short}[mode],)

    as_one_task = opaque.recorder(function := getattr(np, name), 2, length)

    @spells(function, how=f"{TILED}, if large")
    def record(t: Tracer, a: Any, v: Any, *given: Any, **named: Any) -> Any:
        a, v = t.lift(a), t.lift(v)
        (extent,) = length(a, v, *given, **named)
        line, taps = (v, a) if name == "convolve" and v.size > a.size else (a, v)
        if (a.ndim, v.ndim) != (1, 1) or 16 * taps.size > line.size or not large.is_large(t, line.size, is_light=True):
            return as_one_task(t, a, v, *given, **named)
        dtype, start = function(miniature(a), miniature(v)).dtype, (line.size + taps.size - 1 - extent) // 2
        window, steps = Region([(start, start + extent)]), _STEPS_A_PASS + _STEPS_A_TAP * taps.size
        op = Filter(Public("numpy", name), (("mode", "full"),), ("v",), (taps.size - 1,), window, dtype, steps)
        return t.apply(op, line, taps)


_spell_sliding("convolve", "full")
_spell_sliding("correlate", "valid")


def _arguments(t: Tracer, function: Any, args: Sequence[Any], keywords: Options) -> tuple[LazyArray, dict[str, Any]]:
    """The image, and the other arguments that were given, as plain values or arrays."""
    options = dict(inspect.signature(function).bind(*args, **keywords).arguments)
    options |= options.pop("kwargs", {})
    image = t.lift(options.pop("input"))
    if options.pop("output", None) is not None:
        raise Untraceable
    for name, x in options.items():
        if name in _ARRAYS and x is not None:
            options[name] = t.lift(x)
            continue
        x = t.hand_out(x, to_write=False) if type(x) is LazyArray else x
        options[name] = x = tuple(x) if type(x) in (list, np.ndarray) else x
        if not is_plain(x):
            raise Untraceable
    return image, options


def _reach_of_gaussian(options: Options, axes: tuple[int, ...]) -> list[int]:
    pairs = zip(for_each(options["sigma"], axes), for_each(options.get("radius"), axes))
    return [int(options.get("truncate", 4.0) * sigma + 0.5) if radius is None else radius for sigma, radius in pairs]


def _reach_of_window(options: Options, axes: tuple[int, ...]) -> list[int]:
    shapes = [x.shape for name in _ARRAYS if (x := options.get(name)) is not None] or [options.get("size")]
    if len(shapes) > 1 and shapes[0] != shapes[1]:
        raise Untraceable
    return [
        size // 2 + abs(origin)
        for size, origin in zip(for_each(shapes[0], axes), for_each(options.get("origin", 0), axes))
    ]


def _spell_filter(name: str, reach_of: Callable[[Options, tuple[int, ...]], list[int]], steps_a_tap: float = 0) -> None:
    """Without `steps_a_tap` it is separable: a pass along each axis."""
    public = Public(_NDIMAGE, name)

    @spells(public, how=f"{TILED}, if large", when=large.has_large_operand)
    def record(t: Tracer, function: Any, /, *args: Any, **keywords: Any) -> Any:
        image, options = _arguments(t, function, args, keywords)
        axes = axes_of(image.ndim, options, name.endswith("1d"))
        found = dict(zip(axes, reach_of(options, axes)))
        reach, mode = tuple(found.get(axis, 0) for axis in range(image.ndim)), options.get("mode")
        if list(axes) != sorted(axes) or min(reach) < 0 or (type(mode) is tuple and set(mode) & set(_WRAPPING)):
            raise Untraceable
        arrays = {key: x for key, x in options.items() if type(x) is LazyArray}
        plain = {key: x for key, x in options.items() if key not in arrays}
        # On a sample SciPy shows the dtype, and refuses what it would refuse, which a footprint's values may decide.
        samples = {key: np.ones(x.shape, x.dtype) if key == "weights" else np.asarray(x) for key, x in arrays.items()}
        sample = np.ones([min(2 * n + 1, extent) for n, extent in zip(reach, image.shape)], image.dtype)
        dtype = numeric(function(sample, **plain, **samples).dtype)
        if (fused := stencils.of_ndimage(t, name, image, options)) is not None:
            return fused
        margins = reach if mode in _WRAPPING else (0,) * image.ndim
        window = Region((n, n + extent) for n, extent in zip(margins, image.shape))
        lengths = [2 * n + 1 for n in reach if n]
        steps = steps_a_tap * math.prod(lengths) or sum(_STEPS_A_PASS + _STEPS_A_TAP * n for n in lengths)
        padded: Any = np.pad(image, [(n, n) for n in margins], "wrap") if any(margins) else image
        separable.is_ready(public, dtype)  # so that it is by the time that this runs
        op = Filter(public, Keywords(plain.items()), tuple(arrays), reach, window, dtype, steps)
        return t.apply(op, padded, *arrays.values())


for _name in ("gaussian_filter", "gaussian_filter1d", "gaussian_laplace", "gaussian_gradient_magnitude"):
    _spell_filter(_name, _reach_of_gaussian)
for _name in ("sobel", "prewitt", "laplace"):
    _spell_filter(_name, lambda _, axes: [1] * len(axes))
for _name in ("correlate1d", "convolve1d", "minimum_filter1d", "maximum_filter1d", "minimum_filter", "maximum_filter"):
    _spell_filter(_name, _reach_of_window)
for _name in ("correlate", "convolve", "grey_erosion", "grey_dilation"):
    _spell_filter(_name, _reach_of_window, 2 * _STEPS_A_TAP)
for _name in ("median_filter", "rank_filter", "percentile_filter"):
    _spell_filter(_name, _reach_of_window, 20 * _STEPS_A_TAP)

_UNIFORM, _UNIFORM_1D = Public(_NDIMAGE, "uniform_filter"), Public(_NDIMAGE, "uniform_filter1d")


@spells(_UNIFORM, _UNIFORM_1D, how=f"{OVER_OTHER_AXES}, if large", when=large.has_large_operand)
def _uniform_filter(t: Tracer, function: Any, /, *args: Any, **keywords: Any) -> Any:
    """A running sum carries its rounding, and any NaN, along the whole line. So lines are not cut."""
    image, options = _arguments(t, function, args, keywords)
    axes = axes_of(image.ndim, options, is_1d := _UNIFORM_1D.stands_for(function))
    dtype, result = numeric(function(miniature(image), **options).dtype), image
    defaults = {"size": 3, "mode": "reflect", "cval": 0.0, "origin": 0}
    for axis, *values in zip(axes, *(for_each(options.get(name, x), axes) for name, x in defaults.items())):
        if values[0] > 1 or is_1d:
            length, own = image.shape[axis], dict(zip(defaults, values)) | {"size": int(values[0])}
            result = along(
                t, _UNIFORM_1D, result, axis, length, dtype, Work("sequential", _STEPS_A_PASS * length), **own
            )
    return copy(t, result, "C")
