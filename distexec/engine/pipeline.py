"""`map`: batches in flight.

Each batch is traced but not run, and its steps are pinned to ranks, stage by stage. Each round is then one ordinary
segment, made of the next stage of every batch in flight. So all ranks work at once, and every full round has one plan.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from distexec.engine.engine import CallRunner
from distexec.engine.passed_on import PassedOn
from distexec.errors import UsageError
from distexec.planning.memory import TooLarge
from distexec.planning.stages import StageLayout, lay_out
from distexec.trace.invocation import Invocation
from distexec.trace.segment import Segment, StepFailed
from distexec.trace.tracer import Tracer
from distexec.trace.values import Step, Value

T = TypeVar("T")


class Batch:
    def __init__(self, invocation: Invocation, result: Any) -> None:
        self.invocation, self.result = invocation, result
        self.steps, self.results = invocation.deferred or ([], [])
        self.stages: deque[list[Step]] = deque()
        self.passed_on: PassedOn | None = None
        self._held: list[Value] = []
        self._placed: list[Step] = []
        """The steps that the layout pinned, and not the user."""

    def start(self, cuts: Sequence[int], lane: Sequence[int | None]) -> None:
        for (start, stop), rank in zip(itertools.pairwise(cuts), lane):
            self.stages.append(self.steps[start:stop])
            for step in self.stages[-1]:
                if step.pin is None and rank is not None:
                    step.pin = rank
                    self._placed.append(step)
        self._hold({value for step in self.steps for value, _ in step.inputs if value.step is None})
        self.steps = []

    def leave_lane(self) -> bool:
        """Make the rest one stage, to be tiled as in a call. Returns whether that changes anything."""
        placed, self._placed = self._placed, []
        for step in placed:
            step.pin = None
        self.stages = deque([[step for stage in self.stages for step in stage]])
        return bool(placed)

    def _hold(self, values: set[Value]) -> None:
        """As a cell would, so that no segment overwrites them, and a round that fails can be run again."""
        for value in values:
            value.holders += 1
        self._held += values

    def outputs(self) -> list[Value]:
        """Of its next stage: what later ones read, and the function's results."""
        stage = set(self.stages[0])
        later = (
            value for steps in itertools.islice(self.stages, 1, None) for step in steps for value, _ in step.inputs
        )
        return [value for value in dict.fromkeys([*self.results, *later]) if value.step in stage]

    def advance(self, outputs: Sequence[Value]) -> None:
        self._hold(set(outputs))
        self.stages.popleft()
        if not self.stages:
            self._placed = []

    def complete(self, gather: bool) -> Any:
        self.let_go()
        result, self.result = self.invocation.complete(self.result, gather), None
        self.invocation.tidy()
        return self.passed_on.restore(result) if self.passed_on else result

    def let_go(self) -> None:
        while self._held:
            self._held.pop().holders -= 1


class Pipeline:
    def __init__(self, tracer: Tracer, function: Callable[..., Any], gather: bool) -> None:
        self.tracer, self.function, self.gather = tracer, function, gather
        self.in_flight: deque[Batch] = deque()
        self._layouts: dict[int, StageLayout | None] = {}
        """By the number of steps. Batches of other shapes keep the layout, so that the weights stay where they are."""
        self._free_lanes: list[tuple[int, ...]] = []
        self._is_open, self._has_failed = True, False
        self._error: Exception | None = None
        """Of the batch after those in flight, or of the iterator."""

    @property
    def is_over(self) -> bool:
        return not (self._is_open or self.in_flight or self._error)

    def take(self, calls: Iterator[T]) -> T | None:
        """One at a time, since an iterator may fill the same array again. Tracing a batch copies it."""
        try:
            call = next(calls, None) if self._is_open and not self._has_failed else None
        except Exception as error:
            call, self._error = None, error
        self._is_open &= call is not None or self._has_failed
        return call

    def admit(self, args: Any, keywords: Any, runner: CallRunner) -> Invocation:
        invocation = Invocation(self.tracer, self.function, args, keywords)
        try:
            self.in_flight.append(batch := Batch(invocation, invocation.run(self.gather, may_defer=True)))
        except Exception as error:
            self._is_open, self._error = False, error
            invocation.tidy()
            return invocation
        count = len(batch.steps)
        if count not in self._layouts:
            room = runner.engine.planner.room(runner.call.settings)
            self._layouts[count] = lay_out(batch.steps, batch.results, room, runner.call.settings.spread)
        if (layout := self._layouts[count]) is None:
            batch.start([0, count], [None] * bool(count))
            self._is_open = False
        else:
            self._free_lanes = [lane for lane in self._free_lanes if lane in layout.lanes] or layout.lanes[::-1]
            batch.start(layout.cuts, self._free_lanes.pop())
            batch.passed_on = PassedOn(batch.result, (args, keywords))
        return invocation

    def advance(self) -> deque[Any]:
        """Run a round if it is full, and return the results that are due."""
        if not self.in_flight and self._error:
            error, self._error = self._error, None
            raise error
        batches = [batch for batch in self.in_flight if batch.stages]
        if batches and not (self._free_lanes and self._is_open) and self.in_flight[0].stages:
            try:
                self._run(batches[:1] if self._has_failed else batches)
            except StepFailed as failure:
                if self._has_failed or len(batches) == 1 or not isinstance(failure.error, Exception):
                    raise failure.unwrap() from None
                self._has_failed = True  # they go on one at a time, so that the error comes in its own batch's turn
            except UsageError as refusal:
                is_alone = self._has_failed or len(batches) == 1
                if is_alone and not (isinstance(refusal, TooLarge) and batches[0].leave_lane()):
                    raise
                self._has_failed = True
        results: deque[Any] = deque()
        while self.in_flight and not self.in_flight[0].stages:
            results.append(self.in_flight.popleft().complete(self.gather))
        self._has_failed &= bool(self.in_flight)
        return results

    def drain(self) -> Iterator[Any]:
        """Finish the batches in flight within another function's call, which has the tracer and so admits no more."""
        if self.tracer.is_busy:
            raise UsageError("a task or a callback cannot take results from map; take them before the call")
        self._is_open = False
        done: deque[Any] = deque()
        try:
            while not self.is_over:
                done += self.advance()
        except Exception:
            yield from done
            raise
        yield from done

    def _run(self, batches: Sequence[Batch]) -> None:
        steps = [step for batch in batches for step in batch.stages[0]]
        outputs = [batch.outputs() for batch in batches]
        results = {value for batch in batches for value in batch.results}
        stored = [value for own in outputs for value in own]
        if steps:
            self.tracer.run_segment(
                Segment(steps, stored, results.intersection(stored) if self.gather else set(), set())
            )
        for batch, own in zip(batches, outputs):
            batch.advance(own)

    def close(self) -> None:
        while self.in_flight:
            self.in_flight.pop().let_go()
