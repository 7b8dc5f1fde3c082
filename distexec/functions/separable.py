"""Those of SciPy's filters that are a correlation along one axis after another, as passes of a compiled loop."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distexec.graph import Array
from distexec.kernels import correlation
from distexec.kernels.correlation import Pass
from distexec.trace.registry import Public

Options = Mapping[str, Any]

_SMOOTHING = {"sobel": (1, 2, 1), "prewitt": (1, 1, 1)}
_GAUSSIAN = {"sigma": None, "order": 0, "radius": None}
_NARROWEST_GAUSSIAN = 1e-15
"""`gaussian_filter` skips an axis with no greater a sigma."""
_TRIALS: dict[str, Options] = {
    "gaussian_filter": {"sigma": (1, 0.7), "order": (0, 1), "mode": ("mirror", "constant"), "cval": 0.3},
    "gaussian_filter1d": {"sigma": 1.2, "axis": 0, "order": 2},
    "sobel": {"axis": 0},
    "prewitt": {"mode": "nearest"},
    "correlate1d": {"weights": np.sqrt(np.arange(5)), "origin": 1},
    "convolve1d": {"weights": np.sqrt(np.arange(4)), "origin": -1, "mode": "wrap"},
}


def axes_of(ndim: int, options: Options, is_1d: bool) -> tuple[int, ...]:
    axes = options.get("axis", -1) if is_1d else options.get("axes")
    return normalize_axis_tuple(range(ndim) if axes is None else axes, ndim)


def for_each(value: Any, axes: tuple[int, ...]) -> list[Any]:
    return np.broadcast_to(np.array(value, object), len(axes)).tolist()  # type: ignore[no-any-return]


def is_ready(function: Public, dtype: np.dtype[Any]) -> bool:
    """The first call starts the compiler."""
    return function.name in _TRIALS and bool(correlation.compiled(dtype)) and _matches_scipy(function, dtype)


def filtered(function: Public, image: Array, options: Options, spare: Array | None = None) -> Array | None:
    """In `spare`, if that suits. `None` if SciPy is to do it."""
    passes, kernel = list(_passes(function, image.ndim, options)), correlation.compiled(image.dtype)
    if kernel is None or not passes or not all(one.suits(image.shape) for one in passes):
        return None
    result = spare if spare is not None and spare.flags.c_contiguous else np.empty(image.shape, image.dtype)
    for one in passes:
        correlation.correlate(kernel, np.ascontiguousarray(image), result, one)
        image = result
    return result


@cache
def _matches_scipy(function: Public, dtype: np.dtype[Any]) -> bool:
    """To the bit. A SciPy that was compiled to fuse products with sums does not."""
    image, options = np.sin(np.arange(13 * 11, dtype=dtype)).reshape(13, 11), _TRIALS[function.name]
    ours = filtered(function, image, options)
    return ours is not None and np.array_equal(ours, function(image, **options))


def _passes(function: Public, ndim: int, options: Options) -> Iterator[Pass]:
    name, cval = function.name, options.get("cval", 0.0)
    axes = axes_of(ndim, options, name.endswith("1d"))
    modes = dict(zip(axes, for_each(options.get("mode", "reflect"), axes)))
    if name in _SMOOTHING:
        (axis,) = axes_of(ndim, options, is_1d=True)
        yield Pass(np.array([-1, 0, 1]), axis, modes.pop(axis), cval)
        yield from (Pass(np.array(_SMOOTHING[name]), other, mode, cval) for other, mode in modes.items())
    elif name.startswith("gaussian"):
        for axis, *values in zip(axes, *(for_each(options.get(key, x), axes) for key, x in _GAUSSIAN.items())):
            if values[0] > _NARROWEST_GAUSSIAN or name.endswith("1d"):
                yield Pass(_gaussian(*values, options.get("truncate", 4.0)), axis, modes[axis], cval)  # type: ignore[call-arg]
    else:
        weights, origin = options["weights"], options.get("origin", 0)
        if name == "convolve1d":
            weights, origin = weights[::-1], -origin - (len(weights) % 2 == 0)
        yield Pass(weights, axes[0], modes[axes[0]], cval, origin)


def _gaussian(sigma: float, order: int, radius: int | None, truncate: float) -> Array:
    """SciPy's own weights, as its response to an impulse."""
    from scipy.ndimage import gaussian_filter1d

    radius = int(truncate * float(sigma) + 0.5) if radius is None else radius
    impulse = np.eye(1, 2 * radius + 1, radius)[0]
    return gaussian_filter1d(impulse, sigma, order=order, mode="constant", radius=radius)[::-1]  # type: ignore[no-any-return]
