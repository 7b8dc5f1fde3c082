"""The tracer's cases, every spelling and random programs again, in each way that a segment or a line can run."""

import itertools
import random

import behaviour_cases
import function_cases
import large_cases
import pytest
from case_tools import assert_same
from random_programs import write_program, write_worldly_program
from threaded import ranks

from distexec import jit
from distexec.engine.engine import Engine
from distexec.ops import splitting
from distexec.planning.rounds import Stretch
from distexec.planning.tiers import Tier
from distexec.trace import prelude, registry
from distexec.trace.ledger import Ledger

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def stepwise(monkeypatch):
    return ranks(1, lowest_tier=Tier.STEPWISE)


def in_the_pool_and_on_threads(monkeypatch):
    for name in ("planning.routine.SMALLEST_POOLED", "planning.routine.SMALLEST_THREADED", "runtime.pool._TINY"):
        monkeypatch.setattr(f"distexec.{name}", 0)
    monkeypatch.setattr("distexec.ops.parallel.SMALLEST_THREADED", 0)
    return stepwise(monkeypatch)


def replayed_at_once(monkeypatch):
    monkeypatch.setattr("distexec.trace.replay.CALLS_BEFORE_DRAFT", 0)
    registry.RECIPES.clear()
    return stepwise(monkeypatch)


def local(monkeypatch):
    return ranks(1, lowest_tier=Tier.LOCAL)


def swapping_tiers(monkeypatch):
    """At each segment, as far as its data and its operations allow."""
    earned, turns = Engine._tier_of, itertools.cycle([Tier.STEPWISE, Tier.LOCAL, Tier.STEPWISE, Tier.SEARCHED])
    monkeypatch.setattr(Engine, "_tier_of", lambda *arguments: max(earned(*arguments), next(turns)))
    return ranks(2, lowest_tier=Tier.STEPWISE)


def in_stretches(monkeypatch):
    """Cut anywhere, and each stretch step by step or by a plan."""
    chance, earned = random.Random(0), Engine._tier_of

    def stretches_of(steps, *_):
        ends = [0, *(n for n in range(1, len(steps)) if chance.random() < 0.4), len(steps)]
        return [Stretch(start, stop, 1) for start, stop in itertools.pairwise(ends)]

    monkeypatch.setattr("distexec.engine.engine.stretches_of", stretches_of)
    monkeypatch.setattr(Engine, "_tier_of", lambda *given: max(earned(*given), Tier(chance.randrange(2))))
    return stepwise(monkeypatch)


def with_preludes(monkeypatch):
    monkeypatch.setattr(prelude, "SMALLEST_SPARED", 1)
    monkeypatch.setattr(prelude, "_SPARED_OVER_UNFUSED", 0)
    return stepwise(monkeypatch)


def some_lines_plain(monkeypatch):
    reset = Ledger.__init__

    def with_lines(ledger):
        reset(ledger)
        ledger.plain_below, ledger.is_alert = EveryThirdLine(), True

    monkeypatch.setattr(Ledger, "__init__", with_lines)
    monkeypatch.setattr(Ledger, "review", lambda *_: 1000)
    return stepwise(monkeypatch)


class EveryThirdLine(dict):
    def __contains__(self, line):
        return line[1] % 3 == 0

    def get(self, line, default):
        return 1 << 40 if line in self else default

    def __bool__(self):
        return True


WAYS = [stepwise, in_the_pool_and_on_threads, replayed_at_once, local, swapping_tiers, in_stretches, some_lines_plain]
WAYS += [with_preludes]


def in_turn(cases):
    """Each case step by step, as it usually runs, and in one of the other ways."""
    pairs = (pair for case, way in zip(cases, itertools.cycle(WAYS[1:])) for pair in ((case, stepwise), (case, way)))
    return [pytest.param(case, way, id=f"{case}-{way.__name__}") for case, way in pairs]


@pytest.mark.parametrize(("name", "way"), in_turn(behaviour_cases.CASES))
def test_behaviour(name, way, monkeypatch):
    with way(monkeypatch):
        behaviour_cases.check(name, jit)


@pytest.mark.parametrize(("name", "way"), in_turn(function_cases.CASES))
def test_spelling(name, way, monkeypatch):
    function, make_arguments = function_cases.CASES[name]
    ours, theirs = make_arguments(), make_arguments()
    with way(monkeypatch):
        assert_same((jit(function)(*ours), ours), (function(*theirs), theirs))


@pytest.mark.parametrize(("name", "way"), list(zip(large_cases.CASES, itertools.cycle(WAYS))))
def test_large_spelling_on_threads(name, way, monkeypatch, as_if_large):
    function, make_arguments = large_cases.CASES[name]
    monkeypatch.setattr("distexec.ops.parallel.SMALLEST_THREADED", 0)
    monkeypatch.setattr(splitting, "SHORTEST_SHARE", 1e-9)
    monkeypatch.setattr(splitting, "_MOST_WASTE", 100)
    monkeypatch.setattr("distexec.ops.parallel.cut_for_threads", splitting.cut_for_threads.__wrapped__)
    with way(monkeypatch) as session:
        session.cluster.local.threads_alone = 3
        step = jit(function)
        assert_same(step(*make_arguments()), function(*make_arguments()))
    assert step.stats["ranks"][0]["threads"] == 3 or way is some_lines_plain


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("write", [write_program, write_worldly_program])
def test_random_programs(write, way, monkeypatch):
    with way(monkeypatch):
        for seed in range(15):
            write(random.Random(1000 * WAYS.index(way) + seed)).check(jit)
