"""Names that tell arrays apart, in a .npz file too."""

from collections.abc import Callable, Iterable
from itertools import count
from typing import TypeVar

T = TypeVar("T")


def distinctly_named(items: Iterable[tuple[str, T]], notify: Callable[[str], object] = lambda _: None) -> dict[str, T]:
    """The first to ask for a name keeps it. Later ones become `NAME~2`, `NAME~3`, ..., which nothing asked for."""
    pairs = [(_storable(name), value) for name, value in items]
    wanted = {name for name, _ in pairs}
    named: dict[str, T] = {}
    for name, value in pairs:
        # Under "x.npy", numpy.load finds the array "x".
        if name in named or (name.endswith(".npy") and name[:-4] in wanted):
            numbered = (f"{name}~{n}" for n in count(2))
            free = next(x for x in numbered if x not in named and not {x, f"{x}.npy"} & wanted)
            notify(f"the name {name} is taken, so another result is named {free}")
            name = free
        named[name] = value
    return named


def _storable(name: str) -> str:
    """A zip file cuts a name off at a null, and has no lone surrogates."""
    return name.replace("\0", "\\0").encode(errors="backslashreplace").decode()
