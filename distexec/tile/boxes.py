"""Many regions at once, as an array, so that planning for a thousand ranks takes no loop over them."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from distexec.graph import Region

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Boxes = NDArray[np.int64]
"""By region and dimension: the start and the stop."""

_FEW_PAIRS = 4096


def boxes_of(regions: Iterable[Region], ndim: int) -> Boxes:
    listed = [tuple(region) for region in regions]
    return np.array(listed, np.int64).reshape(len(listed), ndim, 2)


def regions_of(boxes: Boxes) -> list[Region]:
    return [Region(map(tuple, box)) for box in boxes.tolist()]


def extents(boxes: Boxes) -> Ints:
    return boxes[..., 1] - boxes[..., 0]


def sizes(boxes: Boxes) -> Ints:
    lengths = np.maximum(boxes[..., 1] - boxes[..., 0], 0)
    if not lengths.shape[-1]:
        return np.ones(lengths.shape[:-1], np.int64)
    product: Ints = lengths[..., 0]
    for dim in range(1, lengths.shape[-1]):  # NumPy is slow to reduce a short last axis
        product = product * lengths[..., dim]
    return product


def overlaps(a: Boxes, b: Boxes) -> Boxes:
    common: Boxes = np.maximum(a, b)
    np.minimum(a[..., 1], b[..., 1], out=common[..., 1])
    return common


def hulls(a: Boxes, b: Boxes) -> Boxes:
    both: Boxes = np.minimum(a, b)
    np.maximum(a[..., 1], b[..., 1], out=both[..., 1])
    return both


def run_lengths(boxes: Boxes, outer: Ints) -> Ints:
    """How many of each one's elements lie side by side, in a C-ordered array of these extents."""
    own = extents(boxes)
    lengths, goes_on = np.ones(len(boxes), np.int64), np.ones(len(boxes), bool)
    for dim in reversed(range(own.shape[1])):
        np.multiply(lengths, own[:, dim], out=lengths, where=goes_on)
        goes_on &= own[:, dim] == outer[..., dim]
    return lengths


def ragged(counts: Ints) -> tuple[Ints, Ints]:
    """For the items of lists of these lengths: the list, and the place in it."""
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]


def totals(keys: Ints, amounts: Ints | Floats, count: int) -> Floats:
    """For each of so many keys."""
    return np.bincount(keys, amounts, count).astype(np.float64, copy=False)


def changes(*columns: Ints) -> Mask:
    """Where a run of equal rows starts."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def classes(*columns: Ints) -> tuple[Ints, Ints]:
    """Numbers the distinct rows in ascending order. Returns each row's number, and the first row with each."""
    order = np.lexsort(columns[::-1])
    starts = changes(*(column[order] for column in columns))
    numbers = np.empty(len(order), np.int64)
    numbers[order] = starts.cumsum() - 1
    return numbers, order[starts]


def ordinals(keys: Ints) -> Ints:
    """For each row: how many earlier ones have its key."""
    order = keys.argsort(kind="stable")
    found = np.empty(len(keys), np.int64)
    found[order] = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    return found


def columns_of(boxes: Boxes) -> list[Ints]:
    return list(boxes.reshape(len(boxes), 2 * boxes.shape[1]).T)


def meeting(keys: Ints, boxes: Boxes, other_keys: Ints, others: Boxes) -> tuple[Ints, Ints, Boxes]:
    """The pairs of rows that have equal keys and overlap, in the order of the first, and their overlaps."""
    if len(keys) * len(other_keys) <= _FEW_PAIRS:
        rows, partners = (keys[:, None] == other_keys).nonzero()
    else:
        dims = range(boxes.shape[1])
        sweeps = [_sweep(keys, boxes[:, dim], other_keys, others[:, dim]) for dim in dims]
        order, first, counts = min(sweeps or [_sweep(keys, _UNIT, other_keys, _UNIT)], key=lambda x: x[2].sum())
        rows, nth = ragged(counts)
        partners = order[first[rows] + nth]
    common = overlaps(boxes[rows], others[partners])
    meets = sizes(common) > 0
    return rows[meets], partners[meets], common[meets]


_UNIT = np.array([[0, 1]])


def _sweep(keys: Ints, spans: Ints, other_keys: Ints, others: Ints) -> tuple[Ints, Ints, Ints]:
    """An order of the others, and for each span the first and the number of those in it that it may meet."""
    stride = max(spans.max(), others.max()) + 1
    spans, others = spans + stride * keys[:, None], others + stride * other_keys[:, None]
    order = others[:, 0].argsort(kind="stable")
    first = np.maximum.accumulate(others[order, 1]).searchsorted(spans[:, 0], "right")
    return order, first, np.maximum(others[order, 0].searchsorted(spans[:, 1]) - first, 0)


def minus(boxes: Boxes, rows: Ints, holes: Boxes) -> tuple[Ints, Boxes]:
    """What is left, in disjoint parts with their rows. Each hole lies within the box of its row."""
    origins, left = np.arange(len(boxes)), []
    if not len(rows):
        return origins, boxes
    while len(rows):
        is_clear = np.bincount(rows, minlength=len(boxes)) == 0
        left.append((origins[is_clear], boxes[is_clear]))
        order = np.lexsort((-sizes(holes), rows))  # the largest first, which makes the fewest parts
        rows, holes = rows[order], holes[order]
        (first,) = changes(rows).nonzero()
        parents, boxes = _around(boxes[rows[first]], holes[first])
        origins = origins[rows[first]][parents]
        rows, nth = ragged(np.bincount(rows)[rows[first]][parents] - 1)
        holes = overlaps(holes[first[parents][rows] + 1 + nth], boxes[rows])
        meets = sizes(holes) > 0
        rows, holes = rows[meets], holes[meets]
    origins, boxes = map(np.concatenate, zip(*left, (origins, boxes)))
    order = origins.argsort(kind="stable")
    return origins[order], boxes[order]


def _around(boxes: Boxes, holes: Boxes) -> tuple[Ints, Boxes]:
    """As `Region.minus` does it, in parts that are as long as can be in the last dimensions."""
    ndim = boxes.shape[1]
    parts = boxes[:, None].repeat(2 * ndim, axis=1)
    for dim in range(ndim):
        parts[:, 2 * dim, dim, 1], parts[:, 2 * dim + 1, dim, 0] = holes[:, dim, 0], holes[:, dim, 1]
        parts[:, 2 * dim + 2 :, dim] = holes[:, None, dim]
    exists = sizes(parts) > 0
    return exists.nonzero()[0], parts[exists]


def subtract(keys: Ints, boxes: Boxes, hole_keys: Ints, holes: Boxes) -> tuple[Ints, Boxes]:
    """What the holes with its key leave of each box."""
    rows, _, common = meeting(keys, boxes, hole_keys, holes)
    return minus(boxes, rows, common)
