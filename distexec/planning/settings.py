"""What a call asks of the planner, and what it has done so far."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from distexec.cost.profile import Profile
from distexec.errors import UsageError
from distexec.planning.cache import PlanCache
from distexec.planning.tiers import ONE_CORE, Budget, Means, Tier
from distexec.report.statistics import CallStatistics

if TYPE_CHECKING:
    from distexec.rewrite.passes import Pass

USUAL_MODE = "fast_run"
users_rewrites: set[str] = set()
"""The names of those that have been registered."""
_USABLE_SHARE = 0.8
"""Of a rank's memory, when no limit is given. The interpreter and the caller's arrays need some too."""
_STORED_SHARE = 0.4
_call_numbers = itertools.count()


class Settings(NamedTuple):
    chosen_passes: tuple[Pass, ...] | None = None
    """`None` for the usual ones, which change only speed, so that a segment may go without them."""
    scheduler: str = "auto"
    spread: bool = False
    check_passes: bool = False
    memory_limit: int | None = None
    reproducible: bool = False

    @property
    def passes(self) -> tuple[Pass, ...]:
        from distexec.rewrite.passes import USUAL  # a run that plans nothing does not wait for this import

        return USUAL if self.chosen_passes is None else self.chosen_passes


def passes_of(mode: str) -> tuple[Pass, ...] | None:
    """For `Settings.chosen_passes`."""
    if mode == USUAL_MODE and not users_rewrites:
        return None
    from distexec.rewrite.passes import select

    return select(mode)


def checked_scheduler(name: str) -> str:
    if name != "auto":
        from distexec.schedule import SCHEDULERS

        if name not in SCHEDULERS:
            raise UsageError(f"there is no scheduler {name!r}; choose from {', '.join(SCHEDULERS)}")
    return name


def largest_stored(profile: Profile, limit: int | None) -> float:
    """Bytes. A larger value is better made again than kept between segments."""
    return _STORED_SHARE * sum(memory_limits(profile, limit))


def memory_limits(profile: Profile, limit: int | None) -> list[int]:
    return [limit if limit is not None and not x.gpu else int(_USABLE_SHARE * x.memory) for x in profile.ranks]


class CallContext:
    """All that belongs to one call. It goes along with each of that call's segments."""

    def __init__(
        self, settings: Settings, plans: PlanCache, statistics: CallStatistics, means: Means = ONE_CORE
    ) -> None:
        self.settings, self.statistics, self.number = settings, statistics, next(_call_numbers)
        self.plans = plans
        """The function's, which outlast the call."""
        self.means, self.budget = means, Budget(math.inf if settings.reproducible else plans.calls)
        self.means_with_gpus: Means | None = None
        """While there are some whose start has not been earned."""
        is_asked = settings.spread or settings.check_passes or settings.scheduler != "auto"
        self.demands_search = is_asked or settings.memory_limit is not None
        self.lowest_tier = Tier.STEPWISE if settings.chosen_passes is None else Tier.LOCAL
        self.evaluations = Counter[object]()
        """By ufunc: the elements that steps without a plan have given it."""
        self.collects_garbage = False
        plans.calls += 1
        if settings.reproducible:
            plans.start_afresh()
