"""Looking at another thread's stack."""

import gc
import threading

import pytest

from distexec.report import sampler


@pytest.mark.parametrize("is_collecting", [True, False])
def test_the_collector_waits_while_frames_are_held_and_is_left_as_it_was(is_collecting):
    arrived, may_end, collections = threading.Event(), threading.Event(), []

    def descend(depth):
        return descend(depth - 1) if depth else (arrived.set(), may_end.wait(60))

    (thread := threading.Thread(target=descend, args=[500])).start()
    assert arrived.wait(60)
    thresholds = gc.get_threshold()
    gc.collect()
    gc.set_threshold(100)
    gc.callbacks.append(note := lambda phase, _: collections.append(phase))
    try:
        (gc.enable if is_collecting else gc.disable)()
        stack = sampler._stack_of(thread.ident)
        assert gc.isenabled() == is_collecting
    finally:
        gc.callbacks.remove(note)
        gc.set_threshold(*thresholds)
        gc.enable()
        may_end.set()
    assert len(stack) > 500 and collections.count("start") <= 1
