"""Arrays that stay on the ranks."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from distexec.api.session import current
from distexec.engine.session import Session
from distexec.errors import UsageError
from distexec.files.array_likes import enriched_types, has_mask
from distexec.ops.elementwise import Cast
from distexec.planning.cache import PlanCache
from distexec.planning.peek import DryTracer
from distexec.planning.settings import Settings
from distexec.report.notices import say_once
from distexec.trace.lazy import LazyArray, is_traceable
from distexec.trace.segment import Runner, Segment, StepFailed, ancestry
from distexec.trace.tracer import current_tracer
from distexec.trace.values import Value


def put(array: ArrayLike) -> Any:
    """A copy of the array that stays on the ranks between calls. `np.asarray` fetches it."""
    session = current()
    if type(array) is LazyArray:
        with session.tracer.lock:
            return _copied_on_ranks(session, array) if _is_away(session, array) else array.__copy__()
    if has_mask(array):
        raise UsageError("put cannot keep a mask; put the filled() array and its mask apart, or pass it as it is")
    for kind in enriched_types(array):
        say_once(f"put keeps only the numbers of a {kind.__name__}, as np.asarray does")
    copy = np.array(array, order="C")
    if copy.dtype.kind not in "biufc":
        raise UsageError(f"put takes an array of numbers, not of {copy.dtype}")
    copy = copy.astype(copy.dtype.newbyteorder("="), copy=False)
    if not is_traceable(copy):
        return copy
    value = Value.of(copy)
    with session.tracer.lock:
        resident = session.tracer.fresh(value)
        if copy.ndim and session.planner.network.size > 1:
            _run(session.runner, Segment([], [value], set(), set()))
    return resident


def _is_away(session: Session, array: LazyArray) -> bool:
    """Whether its ordinary copy would still depend on a file, or would bring all of it to this rank."""
    value, tracer = array.cell.root.value, array.cell.tracer
    if value is None or array.is_scalar or tracer.is_busy or isinstance(current_tracer(), DryTracer):
        return False
    if value.reader:
        return True
    is_between_calls = tracer is session.tracer and not tracer.recording
    return is_between_calls and value.host is None and not any(step.error for step in ancestry([value.step]))


def _copied_on_ranks(session: Session, array: LazyArray) -> LazyArray:
    """Now, and each rank its own part."""
    tracer, engine = session.tracer, session.engine
    (copy,) = tracer.record(Cast(array.dtype), [tracer.read(array)])
    steps = ancestry([copy.step])
    segment = Segment(steps, [copy], set(), {value for step in steps for value, _ in step.inputs if not value.step})
    limit = session.runner.call.settings.memory_limit if tracer.recording else session.limit_for(array)
    _run(engine.runner_for(Settings(spread=True, memory_limit=limit), PlanCache()), segment)
    tracer.stored(segment)
    return tracer.fresh(copy)


def _run(runner: Runner, segment: Segment) -> None:
    try:
        runner.run(segment)
    except StepFailed as failure:
        raise failure.unwrap() from None
