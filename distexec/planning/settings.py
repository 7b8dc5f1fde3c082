"""What a call asks of the planner, and what it has done so far."""

import itertools
from dataclasses import dataclass, field

from distexec.cost.profile import Profile
from distexec.planning.cache import PlanCache
from distexec.report.statistics import CallStatistics
from distexec.rewrite.passes import Pass


@dataclass(frozen=True)
class Settings:
    passes: tuple[Pass, ...]
    scheduler: str = "auto"
    spread: bool = False
    check_passes: bool = False
    memory_limit: int | None = None

    def usable_passes(self, profile: Profile) -> list[Pass]:
        return [p for p in self.passes if p.pays(profile)]


@dataclass(frozen=True)
class CallContext:
    """All that belongs to one call. It goes along with each of that call's segments."""

    settings: Settings
    plans: PlanCache
    """The function's, which outlast the call."""
    statistics: CallStatistics
    number: int = field(default_factory=itertools.count().__next__)
