"""The ways to run a segment, and when a dearer one has been earned.

As in renting skis: a tier is bought once it would have saved its price on the runs so far, the present one included.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from distexec.planning.estimate import Estimate
from distexec.trace.counted_loops import Rounds


class Tier(IntEnum):
    STEPWISE = 0
    """No plan: step by step through NumPy, on rank 0's threads."""
    LOCAL = 1
    """Rewritten and fused for rank 0's threads. Its kernels are compiled in the background."""
    SEARCHED = 2
    """The quickest of several tilings over the ranks, by measured times."""


# Shares of a step's time.
_SAVED_BY_FUSING, _SAVED_BY_REWRITING, _SAVED_BY_THREADS, _SAVED_BY_SPREADING = 0.6, 0.15, 0.2, 0.2
_SAVED_BY_FINISHING = 0.05
_USUALLY_SAVED_BY_REWRITING = 0.03
"""Most products stay as they are. The hope is worth one plan, but not the tracing of every round."""
# Seconds.
_STEP, _FUSED_STEP, _SEGMENT, _PLANNED_SEGMENT = 12e-6, 4e-6, 150e-6, 300e-6
_PLAN, _PLAN_A_STEP = 3e-3, 0.25e-3
_SEARCH, _SEARCH_A_STEP_AND_RANK, _CALIBRATION = 0.1, 0.3e-3, 2.0
_GPU_START, _LONG_LOOP, _COPYING_A_BYTE = 4.0, 0.13, 2e-10
_SCIPY, _COMPILER, _COMPILER_A_STEP, _MOST_STEPS_COMPILED = 0.22, 0.06, 0.003, 60
_MOST_RANKS_PRICED, _MOST_COMPILERS = 16, 4

_BUDGETS = (0.12, 0.12), (0.0, 0.04)
"""For a function's first and second call: the seconds that it may spend on plans, and the share of its work's."""
_HABIT = 5
"""A function that is called a third time is expected to do this many times what it has done so far."""
_RUNS_BY_CHANCE = 2
"""Where a loop's rounds branch, some of their many structures recur this often and never again."""
_SMALLEST_BLOCKED = 4 << 20
"""Bytes a step. On smaller arrays, a kernel that runs as NumPy in blocks is no quicker than its steps."""


class Means(NamedTuple):
    """What the ranks offer."""

    ranks: int
    threads: int
    """Rank 0's, while the others sleep."""
    cores: float
    """All the ranks' together, with a GPU as many more."""
    is_calibrated: Callable[[], bool]


ONE_CORE = Means(1, 1, 1, lambda: True)


class Kin:
    """The segments that the same lines make at any shapes. They share their kernels, which take extents at run time."""

    seconds = 0.0
    has_kernels = False
    forms: Sequence[object] = ()
    """Of the latest one's steps."""


@dataclass
class Standing:
    """Of the segments of one structure."""

    estimate: Estimate
    kin: Kin
    threads: int = 1
    tier: Tier = Tier.STEPWISE
    runs: int = 0
    seconds: float = 0.0
    """What its runs have taken."""
    latest_seconds: float = 0.0
    runs_ahead: float = 1
    """Those that only an error could prevent, with the present one."""
    is_looping: bool = False
    """Whether it keeps recurring in a first call."""
    may_use_scipy: bool = False
    _saved: dict[Tier, float] = field(default_factory=dict)
    _first_met: dict[int, tuple[int, int]] = field(default_factory=dict)
    """By loop in progress: its rounds before the first of these segments in it, and their runs before that."""

    def look_ahead(self, recorded: int, loops: Sequence[Rounds]) -> None:
        """Before a run, with so many `recorded`. What has recurred over a loop's rounds will do so in the rest."""
        self._first_met = {x.loop: self._first_met.get(x.loop, (x.before, self.runs)) for x in loops}
        self.runs_ahead = recorded
        for loop, (rounds_before, runs_before) in zip(loops, self._first_met.values()):
            rounds, runs = loop.begun - rounds_before, self.runs - runs_before + recorded - _RUNS_BY_CHANCE
            if rounds > 1:
                self.runs_ahead = max(self.runs_ahead, recorded + runs / rounds * (loop.total - loop.begun))

    def note_run(self, seconds: float) -> None:
        self.runs, self.seconds, self.latest_seconds = self.runs + 1, self.seconds + seconds, seconds
        self.kin.seconds += seconds

    def saved(self, tier: Tier, means: Means) -> float:
        if tier not in self._saved:
            self._saved[tier] = seconds_saved(self.estimate, tier, means)
        return self._saved[tier]

    @property
    def expected_seconds(self) -> float:
        if self.runs:
            return self.latest_seconds or self.seconds / self.runs
        return self.estimate.seconds - self.estimate.in_blas * (1 - 1 / self.threads)

    @property
    def seconds_ahead(self) -> float:
        return self.expected_seconds * self.runs_ahead

    @property
    def _seconds_hoped_for(self) -> float:
        """A loop is expected to go on for as long as it has, once it is too long for a short program's."""
        return self.seconds * (self.is_looping and self.seconds >= _LONG_LOOP)

    @property
    def is_cheap_to_plan(self) -> bool:
        return 2 * _PLAN_A_STEP * self.estimate.steps <= self.estimate.seconds

    @property
    def prefers_blocks(self) -> bool:
        """To steps, while kernels are missing. Blocks spare memory, and give way to the kernels in mid-run."""
        is_large = self.estimate.nbytes >= _SMALLEST_BLOCKED * self.estimate.steps
        return is_large or self.expected_seconds > self._price_of_compiling

    def promote(self, means: Means, budget: Budget) -> None:
        """Before a run. Only what that run will not repay is charged to the budget."""
        estimate, self.threads = self.estimate, means.threads
        if self.tier is Tier.SEARCHED or estimate.seconds < _PLANNED_SEGMENT:
            return
        so_far = (self.seconds + self.seconds_ahead) * budget.weight
        if self._earns_search(means, budget, so_far):
            self.tier, self.latest_seconds = Tier.SEARCHED, 0.0
        elif self.tier is Tier.STEPWISE and self._earns_plan(budget, so_far):
            self.tier, self.kin.has_kernels = Tier.LOCAL, True

    def _earns_search(self, means: Means, budget: Budget, so_far: float) -> bool:
        has_more_cores = means.cores > means.threads
        so_far *= budget.weight if has_more_cores else 1  # the user asked for them, so this is the likelier to go on
        if so_far < _SEARCH or not (has_more_cores or means.ranks > 1):
            return False
        price = _SEARCH + _SEARCH_A_STEP_AND_RANK * self.estimate.steps * min(means.ranks, _MOST_RANKS_PRICED)
        share = _share_saved_by_search(self.estimate, means)
        price += _CALIBRATION if price <= so_far * share and not means.is_calibrated() else 0
        return price <= so_far * share and budget.spend(price - share * self.seconds_ahead / 2, so_far)

    def _earns_plan(self, budget: Budget, so_far: float) -> bool:
        estimate = self.estimate
        if so_far < _PLAN or estimate.steps < 2:
            return False
        saved = _SAVED_BY_FUSING * estimate.fusible + _SAVED_BY_REWRITING * estimate.in_blas
        share = (saved - _PLANNED_SEGMENT) / estimate.seconds
        waiting = 0 if self.kin.has_kernels else self._price_of_compiling
        compiling = waiting * (1 + 3 * estimate.in_blas / estimate.seconds) / 4  # BLAS makes most of that core
        has_changing_shapes = self.kin.seconds > 2 * so_far  # then no later run will repay a loss
        margin = 2 if has_changing_shapes else 1
        price = margin * (_PLAN + _PLAN_A_STEP * estimate.steps) + compiling
        paid_by_kin = min(compiling, share * (self.kin.seconds - self.seconds) / 2)
        repaid = share * max(self.seconds_ahead - waiting, 0)
        in_all = so_far + self._seconds_hoped_for
        return price - paid_by_kin <= in_all * share and budget.spend(price - repaid, so_far)

    def earns_gpus(self, budget: Budget) -> bool:
        """Their start. Work that has not run yet is priced as NumPy's, which fused threads may do far sooner."""
        ahead = self.seconds_ahead if self.runs else self.seconds_ahead / (2 * self.threads)
        return budget.spend(_GPU_START - ahead / 2, ahead)

    def weigh_scipy(self, budget: Budget, is_imported: bool) -> None:
        """Before a run at `Tier.LOCAL`. Some rewrites of products and solves need it, and it is slow to import."""
        if not self.may_use_scipy:
            so_far = (self.seconds + self.seconds_ahead) * budget.weight
            is_earned = _SAVED_BY_REWRITING * so_far * self.estimate.in_blas >= _SCIPY * self.estimate.seconds
            self.may_use_scipy = is_imported or (is_earned and budget.spend(_SCIPY, so_far))

    def waits_for_compiler(self, budget: Budget) -> bool:
        """On all cores, in a function that is called again and again, if its next calls would lose as long without."""
        return (
            budget.is_unlimited and _SAVED_BY_FUSING * (self.seconds or self.seconds_ahead) >= self._price_of_compiling
        )

    @property
    def waits_for_drafts(self) -> bool:
        """Work without its kernels is worth less than the cores are to the compiler, if there is enough of it."""
        in_all = self.seconds + self.seconds_ahead + self._seconds_hoped_for
        fusible = in_all * self.estimate.fusible / max(self.estimate.seconds, 1e-9)
        return _SAVED_BY_FUSING * fusible >= self._price_of_compiling * max(self.threads / _MOST_COMPILERS, 1)

    @property
    def has_outgrown_drafts(self) -> bool:
        return _SAVED_BY_FINISHING * self.seconds >= self._price_of_compiling

    @property
    def _price_of_compiling(self) -> float:
        """The seconds of one core. A loop's rounds share their kernels."""
        return _COMPILER + _COMPILER_A_STEP * min(self.estimate.steps, _MOST_STEPS_COMPILED)


class Budget:
    """Of one call. A short program is not to wait for plans that only a longer one would repay."""

    def __init__(self, earlier_calls: float) -> None:
        self.is_first, self.is_unlimited = not earlier_calls, earlier_calls >= len(_BUDGETS)
        self.weight = _HABIT if self.is_unlimited else 1
        self._left, self._share = (math.inf, 0.0) if self.is_unlimited else _BUDGETS[int(earlier_calls)]

    def earn(self, seconds_of_work: float) -> None:
        self._left += self._share * seconds_of_work

    def spend(self, price: float, at_stake: float) -> bool:
        is_affordable = price <= self._left + self._share * at_stake
        self._left -= max(price, 0) * is_affordable
        return is_affordable


def _share_saved_by_search(estimate: Estimate, means: Means) -> float:
    """Ranks bring their own cores, and can run side by side what threads cannot cut, once they have their copies."""
    side_by_side = _SAVED_BY_SPREADING * estimate.serial - _COPYING_A_BYTE * estimate.nbytes
    return max(1 - means.threads / means.cores, side_by_side / estimate.seconds)


def seconds_saved(estimate: Estimate, tier: Tier, means: Means) -> float:
    """Over NumPy, by one run. It is negative where the steps are too small to pay for their handling."""
    if tier is Tier.STEPWISE:
        by_threads = _SAVED_BY_THREADS * estimate.threaded * (means.threads > 1)
        return estimate.spared + by_threads - _STEP * estimate.steps - _SEGMENT
    by_threads = _SAVED_BY_THREADS * max(estimate.threaded - estimate.fusible, 0) * (means.cores > 1)
    by_ranks = estimate.seconds * (1 - means.threads / means.cores) / 2 if tier is Tier.SEARCHED else 0
    by_plan = _SAVED_BY_FUSING * estimate.fusible + _USUALLY_SAVED_BY_REWRITING * estimate.in_blas
    saved = estimate.spared + by_plan + by_threads + by_ranks
    return saved - _FUSED_STEP * estimate.steps - _PLANNED_SEGMENT
