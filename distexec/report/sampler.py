"""Finding the lines on which plain Python, libraries and tracing spend their time, by looking in now and then.

A thread does that, since signals, `sys.setprofile` and `sys.settrace` are the user's. `threading` does not know of it,
so a program neither counts it among its own threads nor profiles it.
"""

import _thread
import gc
import operator
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate, chain, repeat, takewhile
from typing import Any

from distexec.graph import Line
from distexec.report.costs import Costs, Way
from distexec.trace.frames import is_our_file, is_users_file, line_at
from distexec.trace.tracer import Tracer

IMPORTING = "importlib"
HOOKS = "distexec"
"""As the package that a line has called."""
_SHORTEST_PAUSE, _LONGEST_PAUSE, _PAUSE_SHARE = 0.01, 0.1, 0.01
"""A pause is that share of the time so far."""
_USUAL_SWITCH_INTERVAL, _SWITCH_INTERVAL = 0.005, 0.00025
_WHERE = operator.attrgetter("f_code", "f_lasti", "f_globals")

_running: list["Sampler"] = []


class Sampler:
    """Of the thread that makes it."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._thread, self._started = tracer, _thread.get_ident(), time.perf_counter()
        self._seen: dict[tuple[Line, Way, str], float] = defaultdict(float)
        self._going, self._alive = _thread.allocate_lock(), _thread.allocate_lock()

    def start(self) -> None:
        self._going.acquire()
        self._alive.acquire()
        try:
            _thread.start_new_thread(self._keep_looking, ())
        except RuntimeError:  # the system allows no more threads
            self._alive.release()

    def stop(self) -> None:
        self._going.release()
        with self._alive:
            self._going = _thread.allocate_lock()

    def share_out(self, costs: Costs, way: Way, seconds: float) -> None:
        """Over the lines, as often as each was seen."""
        seen = {key: weight for key, weight in self._seen.items() if key[1] is way}
        scale = seconds / sum(seen.values()) if seen else 0.0
        for key, weight in seen.items():
            costs.seconds[key] += weight * scale

    def _keep_looking(self) -> None:
        try:
            before = time.perf_counter()
            while self._pause(min(max(_PAUSE_SHARE * (before - self._started), _SHORTEST_PAUSE), _LONGEST_PAUSE)):
                # Compiled code may keep the interpreter for long, and is still on its line when it lets go.
                now, tracer = time.perf_counter(), self._tracer
                if not tracer.is_in_segment:
                    way = Way.TRACING if tracer.is_at_work else Way.PYTHON
                    if found := _users_line(stack := _stack_of(self._thread)):
                        is_in_hook = not tracer.is_busy and is_our_file(stack[0][0].co_filename)
                        self._seen[found[0], way, HOOKS if is_in_hook else found[1]] += now - before
                before = now
        finally:
            self._alive.release()

    def _pause(self, seconds: float) -> bool:
        """Returns whether to go on. If this thread had to wait its usual turn, it would see only lines that yield."""
        is_hurried = sys.getswitchinterval() == _USUAL_SWITCH_INTERVAL and not _has_users_threads()
        if is_hurried:
            sys.setswitchinterval(_SWITCH_INTERVAL)
        is_stopped = self._going.acquire(timeout=seconds)
        if is_hurried and abs(sys.getswitchinterval() - _SWITCH_INTERVAL) < 2e-6:  # it is kept in microseconds
            sys.setswitchinterval(_USUAL_SWITCH_INTERVAL)
        return not is_stopped


def _has_users_threads() -> bool:
    return sum(not thread.name.startswith("distexec") for thread in threading.enumerate()) > 1


def _stack_of(thread: int) -> list[Any]:
    """From the innermost frame. No bytecode runs while a frame is held, so none keeps its arrays after it returns.

    Nor may the collector run. Under its finalizers Python 3.11 would let that thread go on, and then read freed frames.
    """
    resume: list[Any] = []
    choice = map(resume.append, map((gc.disable, gc.enable).__getitem__, _when_reached([gc.isenabled])))
    innermost = map(operator.itemgetter(thread), _when_reached([sys._current_frames]))
    walk = map(_WHERE, takewhile(bool, accumulate(chain(innermost, repeat("f_back")), getattr)))
    return list(filter(None, chain(choice, _when_reached([gc.disable]), walk, _when_reached(resume))))


def _when_reached(functions: list[Any]) -> Iterator[Any]:
    """Their results, with no bytecode in between."""
    return map(operator.call, functions)


def _users_line(stack: list[Any]) -> tuple[Line, str] | None:
    """With the package that it has called, unless that is compiled."""
    while stack and not is_our_file(stack[-1][0].co_filename):  # whatever started distexec
        stack.pop()
    package = ""
    for code, offset, scope in stack:
        if is_users_file(path := code.co_filename) and not path.startswith("<"):
            return line_at(code, offset), package
        if (name := str(scope.get("__name__")).partition(".")[0]) != "distexec":
            package = IMPORTING if path.startswith("<frozen importlib") else name
    return None


@contextmanager
def sampling(tracer: Tracer) -> Iterator[Sampler]:
    _running.append(sampler := Sampler(tracer))
    sampler.start()
    try:
        yield sampler
    finally:
        with suppress(ValueError):  # in a child, after a fork
            _running.remove(sampler)
            sampler.stop()


def _stop_all() -> None:
    """Python warns of a fork while there are threads."""
    for sampler in _running:
        sampler.stop()


def _start_all() -> None:
    for sampler in _running:
        sampler.start()


os.register_at_fork(before=_stop_all, after_in_parent=_start_all, after_in_child=_running.clear)
