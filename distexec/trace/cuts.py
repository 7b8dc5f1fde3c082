"""Where to cut a long loop, so that each segment has the same structure and little is stored between them."""

from collections import Counter
from collections.abc import Callable

from distexec.trace.frames import Place, Site, place_of

SEGMENT_STEPS = 1000
"""About how many steps a segment has. More would take long to plan; fewer would pay the ranks' round trip too often."""
WATCHED_FROM = SEGMENT_STEPS // 2
_LARGEST_PILE = 12 << 20
"""Bytes of arrays that a loop has drawn or read, and that wait for their steps to run."""


class Cutter:
    """Watches the second half of a segment, picks a place in the program, and from then on cuts only there."""

    def __init__(self) -> None:
        self._place: Place | None = None
        self._visits: Counter[Place] = Counter()
        self._live: dict[Place, int] = {}
        self._piles: dict[Place, int] = {}

    def is_piling_up(self, at: Site, nbytes: int) -> bool:
        """Asked when an array is adopted. A loop's next would take fresh pages, and find nothing in the cache."""
        place = place_of(*at)
        self._piles[place] = (earlier := self._piles.get(place, 0)) + nbytes
        return earlier >= _LARGEST_PILE

    def start_segment(self, at: Site | None = None, nbytes: int = 0) -> None:
        """With the array that was adopted last, if that is what ended the one before."""
        self._piles = {} if at is None else {place_of(*at): nbytes}

    def is_due(self, at: Site, steps: int, live_bytes: Callable[[], int]) -> bool:
        """Asked before each operation, once the segment has `WATCHED_FROM` steps."""
        if self._place is not None and steps < 3 * SEGMENT_STEPS:
            return steps >= SEGMENT_STEPS and place_of(*at) == self._place
        site = place_of(*at)
        self._visits[site] += 1
        if self._visits[site] <= 2:  # the first visit may fall in an untypical round, and later ones tell nothing new
            self._live[site] = live_bytes()
        if steps >= SEGMENT_STEPS and self._visits.total() % max(SEGMENT_STEPS // 16, 1) == 0:
            if self._place is None:
                self._choose()
            elif steps >= 3.5 * SEGMENT_STEPS:  # the program has moved on to another loop
                self._choose()
                return True
        return steps >= 4 * SEGMENT_STEPS

    def _choose(self) -> None:
        """Of the places that recur least, which belong to the outermost loop, the one where least is live."""
        recurring = {site: count for site, count in self._visits.items() if count > 1}
        self._place = None
        if recurring:
            rarest = min(recurring.values())
            self._place = min((s for s, count in recurring.items() if count <= rarest + 1), key=self._live.__getitem__)
            self._visits.clear()
            self._live.clear()
