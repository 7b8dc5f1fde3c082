"""Those of SciPy's filters that pick one of a window's elements by its rank, as vector loops on shifted views.

SciPy ranks each window by itself. Here an extreme takes a few passes for each axis, and another rank a sorting network.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from distexec.functions.separable import Options
from distexec.graph import Array, Shape
from distexec.kernels.correlation import PADDINGS
from distexec.trace.registry import Public

_KINDS = ("minimum", "maximum", "median", "rank", "percentile")
NAMES = ("grey_erosion", "grey_dilation", *(f"{kind}_filter" for kind in _KINDS))
_KNOWN_OPTIONS = frozenset({"size", "footprint", "mode", "cval", "rank", "percentile"})
_EXACT_IN_DOUBLES = "?bBhHiIfd"
_MOST_SORTED, _MOST_SORTED_IN_A_LINE = 49, 13
"""Along a line SciPy keeps a heap, and takes no notice of a footprint's gaps."""
_STRIP_BYTES = 64 << 10


def filtered(function: Public, image: Array, options: Options) -> Array | None:
    """`None` if SciPy is to do it, as where its result depends on its method."""
    if function.name not in NAMES:
        return None
    options = {name: x for name, x in options.items() if x is not None and (name != "origin" or np.any(x))}
    mode, cval = options.get("mode", "reflect"), options.get("cval", 0)
    if not options.keys() <= _KNOWN_OPTIONS or mode not in PADDINGS:
        return None
    footprint = np.asarray(options["footprint"], bool) if "footprint" in options else _box(options["size"], image.ndim)
    filling = {"constant_values": cval} if PADDINGS[mode] == "constant" else {}
    if not _suits(image, footprint) or (filling and cval not in (0, 1)):  # which every dtype holds
        return None
    taps, rank = np.count_nonzero(footprint), _rank_of(function, footprint, options)
    may_sort = taps <= _MOST_SORTED if image.ndim > 1 else taps <= _MOST_SORTED_IN_A_LINE and footprint.all()
    if 0 < rank < taps - 1 and not may_sort:
        return None
    padded = np.pad(image, [(n // 2, n // 2) for n in footprint.shape], PADDINGS[mode], **filling)  # type: ignore[call-overload]
    if footprint.all() and rank in (0, taps - 1):
        return _extreme_in_box(np.maximum if rank else np.minimum, padded, footprint.shape)
    return _ranked(padded, footprint, rank)


def _box(size: Any, ndim: int) -> Array:
    return np.ones(np.broadcast_to(size, ndim).astype(int).clip(0), bool)


def _suits(image: Array, footprint: Array) -> bool:
    """A footprint that has a centre and is its own mirror image means the same to every filter."""
    fits = footprint.ndim == image.ndim and all(n % 2 and n <= m for n, m in zip(footprint.shape, image.shape))
    is_ordered = image.dtype.char in _EXACT_IN_DOUBLES and not np.isnan(image.min())
    return fits and is_ordered and np.array_equal(footprint, np.flip(footprint))


def _rank_of(function: Public, footprint: Array, options: Options) -> int:
    """As SciPy shows on a window that holds the ranks themselves."""
    ranks = (footprint.cumsum() - 1).reshape(1, *footprint.shape)  # never a line
    return int(function(ranks, **{**options, "size": None, "footprint": footprint[None]}).flat[footprint.size // 2])


def _extreme_in_box(ufunc: np.ufunc, padded: Array, shape: Shape) -> Array:
    """Each pass up to doubles the length that an element covers."""
    for axis, length in enumerate(shape):
        lines, covered = padded.swapaxes(0, axis), 1
        while step := min(covered, length - covered):
            lines, covered = ufunc(lines[:-step], lines[step:]), covered + step
        padded = lines.swapaxes(0, axis)
    return padded


def _ranked(padded: Array, footprint: Array, rank: int) -> Array:
    """In one line of memory, a strip at a time, so that each tap is a shift and the network stays in the cache."""
    line, result = padded.ravel(), np.empty(padded.shape, padded.dtype)
    shifts = np.ravel_multi_index(footprint.nonzero(), padded.shape).tolist()
    length, strip = len(line) - shifts[-1], _STRIP_BYTES // line.itemsize
    for start in range(0, length, strip):
        stop = min(start + strip, length)
        result.reshape(-1)[start:stop] = _select([line[start + shift : stop + shift] for shift in shifts], rank)
    return result[tuple(slice(extent - n + 1) for extent, n in zip(padded.shape, footprint.shape))]


def _select(taps: list[Array], rank: int) -> Array:
    if rank in (0, len(taps) - 1):
        return functools.reduce(np.maximum if rank else np.minimum, taps)
    for low, high, needs_low, needs_high in _network(len(taps), rank):
        a, b = taps[low], taps[high]
        taps[low], taps[high] = np.minimum(a, b) if needs_low else a, np.maximum(a, b) if needs_high else b
    return taps[rank]


@functools.cache
def _network(count: int, rank: int) -> Sequence[tuple[int, int, bool, bool]]:
    """The exchanges on which that place depends, and whether it does on each of their two results."""
    needed, kept = {rank}, []
    for low, high in reversed(list(_merge_exchanges(count))):
        if low in needed or high in needed:
            kept.append((low, high, low in needed, high in needed))
            needed |= {low, high}
    return kept[::-1]


def _merge_exchanges(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's, which sort so many elements."""
    spans = [1 << bit for bit in reversed(range((count - 1).bit_length()))]
    for span in spans:
        for distance, side in [(span, 0), *((wider - span, span) for wider in spans if wider > span)]:
            yield from ((low, low + distance) for low in range(count - distance) if low & span == side)
