"""SciPy's morphology, spelt in its grey erosion and dilation."""

import inspect
import operator
from typing import Any

import numpy as np

from distexec.functions import large
from distexec.functions.basics import TILED, cast, copy
from distexec.trace.registry import Public, Untraceable, spells
from distexec.trace.tracer import Tracer

_NDIMAGE, _HOW = "scipy.ndimage", f"{TILED}, if large"
_STAGES = {
    "erosion": ("grey_erosion",),
    "dilation": ("grey_dilation",),
    "opening": ("grey_erosion", "grey_dilation"),
    "closing": ("grey_dilation", "grey_erosion"),
}
_MOST_ITERATIONS = 16
"""SciPy's later rounds visit only the elements that have changed."""


def _filtered(t: Tracer, stages: tuple[str, ...], image: Any, options: dict[str, Any]) -> Any:
    from scipy import ndimage

    for name in stages:
        image = t.call(getattr(ndimage, name), (image,), options)
    return image


def _arguments(t: Tracer, function: Any, args: Any, keywords: Any) -> tuple[Any, dict[str, Any]]:
    given = (signature := inspect.signature(function)).bind(*args, **keywords).arguments
    options = {name: x for name, x in given.items() if x is not signature.parameters[name].default}
    if "output" in options or {"size", "footprint"} <= options.keys() or (image := t.lift(given["input"])).ndim == 0:
        raise Untraceable
    del options["input"]
    return image, options


def _spell_grey(name: str, minuend: tuple[str, ...], subtrahend: tuple[str, ...] | None = None) -> None:
    @spells(Public(_NDIMAGE, name), how=_HOW, when=large.has_large_operand)
    def record(t: Tracer, function: Any, /, *args: Any, **keywords: Any) -> Any:
        image, options = _arguments(t, function, args, keywords)
        result = _filtered(t, minuend, image, options)
        if subtrahend is None:
            return result
        return copy(t, t.lift(result - _filtered(t, subtrahend, image, options)), "C")


def _spell_binary(name: str) -> None:
    @spells(Public(_NDIMAGE, f"binary_{name}"), how=_HOW, when=large.has_large_operand)
    def record(t: Tracer, function: Any, /, *args: Any, **keywords: Any) -> Any:
        from scipy.ndimage import generate_binary_structure

        image, options = _arguments(t, function, args, keywords)
        footprint = np.asarray(options.pop("structure", generate_binary_structure(image.ndim, 1)), bool)
        iterations, border = operator.index(options.pop("iterations", 1)), options.pop("border_value", 0)
        is_usual = footprint.ndim == image.ndim and footprint.any() and image.dtype.char in "?bBhHiIlLfd"
        is_usual = is_usual and all(n <= extent for n, extent in zip(footprint.shape, image.shape))
        if options or not is_usual or not 1 <= iterations <= _MOST_ITERATIONS or operator.index(border) not in (0, 1):
            raise Untraceable
        stages = tuple(stage for stage in _STAGES[name] for _ in range(iterations))
        options = {"footprint": footprint, "mode": "constant", "cval": int(border)}
        return _filtered(t, stages, cast(t, image, np.dtype(bool)), options)


for _name in _STAGES:
    _spell_binary(_name)
_spell_grey("grey_opening", _STAGES["opening"])
_spell_grey("grey_closing", _STAGES["closing"])
_spell_grey("white_tophat", (), _STAGES["opening"])
_spell_grey("black_tophat", _STAGES["closing"], ())
_spell_grey("morphological_gradient", _STAGES["dilation"], _STAGES["erosion"])
