"""A segment's decisions as JSON. Even cuts and regular grids take the same few bytes for any number of ranks."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from distexec.files.fields import Field
from distexec.tile.distribution import Distribution
from distexec.tile.placement import Decisions
from distexec.tile.split import Cut, Split

FORMAT = 2
_MOST_LISTED, _MOST_PARTS = 8, 1 << 20


def decision_fields(decisions: Decisions) -> dict[str, Any]:
    splits, order, transient_over = decisions
    optional = {"order": None if order is None else list(order), "transient_over": transient_over}
    return {"tiling": list(map(_split_fields, splits))} | {name: x for name, x in optional.items() if x is not None}


def _split_fields(split: Split) -> dict[str, Any]:
    if split.is_whole:
        return {"ranks": list(split.ranks[:1])}
    fields = {"cuts": list(map(_cut_fields, split.cuts)), "ranks": _rank_fields(split.ranks)}
    if owners := split.owners:
        fields["owners"] = {"axes": list(map(_bounds_fields, owners.bounds)), "ranks": _rank_fields(owners.ranks)}
    return fields | ({"streamed": True} if split.is_streamed else {})


def _cut_fields(cut: Cut) -> dict[str, Any]:
    return {"loop": cut.loop, **_bounds_fields(cut.bounds)} | ({"waves": cut.waves} if cut.waves > 1 else {})


def _bounds_fields(bounds: tuple[int, ...]) -> dict[str, Any]:
    extent, parts = bounds[-1], len(bounds) - 1
    is_even = parts > _MOST_LISTED and bounds == _even_bounds(extent, parts)
    return {"extent": extent, "parts": parts} if is_even else {"bounds": list(bounds)}


def _even_bounds(extent: int, parts: int) -> tuple[int, ...]:
    return tuple(np.rint(extent * np.arange(parts + 1) / parts).astype(int).tolist())


def _rank_fields(ranks: Sequence[int]) -> list[int] | dict[str, Any]:
    """As nested loops, each with a count and a step, where they are that regular."""
    loops: list[list[int]] = []
    starts = np.array(ranks)
    while len(starts) > 1:
        steps = np.diff(starts)
        count = 1 + int(np.append(steps != steps[0], True).argmax())
        loops.insert(0, [count, max(int(steps[0]), 0)])
        starts = starts[::count]
    is_regular = len(ranks) > _MOST_LISTED and _nested(ranks[0], loops) == tuple(ranks)
    return {"first": ranks[0], "loops": loops} if is_regular else list(ranks)


def _nested(first: int, loops: Sequence[Sequence[int]]) -> tuple[int, ...]:
    ranks = [first]
    for count, step in loops:
        ranks = [rank + n * step for rank in ranks for n in range(count)]
    return tuple(ranks)


def decisions_in(field: Field) -> Decisions:
    order = list(integers(field["order"])) if "order" in field else None
    return Decisions([_split(x) for x in field["tiling"].items()], order, transient_over_in(field))


def transient_over_in(field: Field) -> int | None:
    return integer(field["transient_over"]) if "transient_over" in field else None


def _split(field: Field) -> Split:
    cuts = tuple(map(_cut, field["cuts"].items())) if "cuts" in field else ()
    if "streamed" in field and type(field["streamed"].value) is not bool:
        field["streamed"].fail("must be true or false")
    owners = None
    if "owners" in field:
        owners = Distribution(tuple(map(_bounds, field["owners"]["axes"].items())), _ranks(field["owners"]["ranks"]))
    return Split(cuts, _ranks(field["ranks"]), field.get("streamed", False).value is True, owners)


def _cut(field: Field) -> Cut:
    return Cut(integer(field["loop"]), _bounds(field), integer(field.get("waves", 1.0)))


def _bounds(field: Field) -> tuple[int, ...]:
    if "parts" not in field:
        return tuple(integers(field["bounds"]))
    if not 1 <= (parts := integer(field["parts"])) <= _MOST_PARTS:
        field["parts"].fail(f"must be from 1 to {_MOST_PARTS:,}")
    return _even_bounds(integer(field["extent"]), parts)


def _ranks(field: Field) -> tuple[int, ...]:
    if not isinstance(field.value, dict):
        return tuple(integers(field))
    loops, total = [], 1
    for loop in field["loops"].items():
        if len(pair := loop.items()) != 2:
            loop.fail("must be a count and a step")
        loops.append((integer(pair[0]), integer(pair[1])))
        if (total := total * max(loops[-1][0], 1)) > _MOST_PARTS:
            field.fail(f"must not come to more than {_MOST_PARTS:,} parts")
    return _nested(integer(field["first"]), loops)


def integer(field: Field) -> int:
    if not (number := field.number()).is_integer():
        field.fail(f"must be a whole number, not {number:g}")
    if number > 2**40:
        field.fail(f"is too large ({number:g})")
    return int(number)


def integers(field: Field) -> Iterator[int]:
    return map(integer, field.items())
