"""Draws that are not worth sharing out, or cannot be, by loops that are quicker than NumPy's and give the same bits.

Nothing is recorded: the user's code gets a real array, as from NumPy.
"""

from __future__ import annotations  # or every start would import numpy.random

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distexec.functions import draws
from distexec.graph import Array
from distexec.trace.registry import Public, has_substitute

FEWEST_DRAWS = 1 << 13
_REALS, _WHOLES = (int, float, np.float64), (int, np.intp)
_STANDARD = {"loc": 0.0, "scale": 1.0, "low": 0.0, "high": 1.0}
_STEPS = {"uniform": 2.5, "normal": 12}
"""Of the legacy generator's draws."""

_Fill = Callable[[Any, Sequence[float], Array], bool]
"""Takes the method and its parameters. Returns whether it has filled the line."""


def _from_pcg(method: Any, parameters: Sequence[float], line: Array) -> bool:
    bits, name = method.__self__.bit_generator, method.__name__
    fill = draws.earned_kernel(name, parameters, len(line)) if type(bits) is np.random.PCG64 else None
    if fill is not None:
        with bits.lock:
            fill((words := draws.packed(bits))[None], np.zeros(1, np.intp), line[None])
            draws.restore(bits, words)
    return fill is not None


def _from_twister(method: Any, parameters: Sequence[float], line: Array) -> bool:
    family = "normal" if method.__name__ in ("randn", "standard_normal", "normal") else "uniform"
    if type(getattr(method.__self__, "_bit_generator", None)) is not np.random.MT19937:
        return False
    is_earned = draws.earns_a_kernel("twister", len(line) * _STEPS[family])
    return is_earned and _twist(method.__self__, family, parameters, line, is_trusted=False)


def _twist(state: Any, family: str, parameters: Sequence[float], line: Array, is_trusted: bool = True) -> bool:
    from distexec.kernels import twister  # a short program does not wait for this import

    if (kernel := twister.compiled()) is None or not (is_trusted or _twister_is_exact(family)):
        return False
    offset, scale = parameters or (-0.0, 1.0)  # adding -0.0 changes nothing
    if family == "uniform":
        twister.fill(kernel, state._bit_generator, line, False, offset, scale - offset)
        return True
    # NumPy keeps the second of a pair for its next call, so it makes any odd one at either end.
    first = state.get_state(legacy=False)["has_gauss"]
    last = len(line) - (len(line) - first) % 2
    line[:first] = offset + scale * state.standard_normal(first)
    twister.fill(kernel, state._bit_generator, line[first:last], True, offset, scale)
    line[last:] = offset + scale * state.standard_normal(len(line) - last)
    return True


@functools.cache
def _twister_is_exact(family: str) -> bool:
    """NumPy may have been built to fuse products with sums."""
    ours, numpys, line = np.random.RandomState(1), np.random.RandomState(1), np.empty(5001)
    _twist(ours, family, (0.3, 1.7), line)
    return np.array_equal(line, getattr(numpys, family)(0.3, 1.7, len(line))) and ours.randn() == numpys.randn()


def _substitute(owner: str, name: str, fill: _Fill, *names: str) -> None:
    """`names` are those of the method's parameters before its size."""

    @has_substitute(Public("numpy.random", name, owner))
    def find(method: Any, /, *args: Any, **keywords: Any) -> Callable[..., Any] | None:
        if name in ("rand", "randn"):
            args = (args,)
        given = dict(zip([*names, "size"], args)) | keywords
        if len(given) != len(args) + len(keywords) or not given.keys() <= {*names, "size"}:
            return None
        shape: Any = size if type(size := given.get("size")) in (tuple, list) else (size,)
        parameters = [given.get(parameter, _STANDARD[parameter]) for parameter in names]
        if not all(type(n) in _WHOLES and n > 0 for n in shape) or math.prod(map(int, shape)) < FEWEST_DRAWS:
            return None
        if not all(type(x) in _REALS for x in parameters):
            return None

        def draw(*args: Any, **keywords: Any) -> Any:
            method(*parameters, 0)  # which raises if they are refused
            drawn = np.empty(shape)
            return drawn if fill(method, list(map(float, parameters)), drawn.reshape(-1)) else method(*args, **keywords)

        return draw


_substitute("Generator", "standard_normal", _from_pcg)
_substitute("Generator", "normal", _from_pcg, "loc", "scale")
_substitute("Generator", "standard_exponential", _from_pcg)
_substitute("Generator", "exponential", _from_pcg, "scale")
for _name in ("rand", "random", "random_sample", "randn", "standard_normal"):
    _substitute("RandomState", _name, _from_twister)
_substitute("RandomState", "normal", _from_twister, "loc", "scale")
_substitute("RandomState", "uniform", _from_twister, "low", "high")
