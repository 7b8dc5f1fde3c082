"""The verifier accepts what lowering makes, and rejects each way of breaking it."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from threaded import ranks

from distexec import jit
from distexec.errors import InternalError
from distexec.graph import Source
from distexec.lower import lowered
from distexec.lower.program import Allocate, Borrow, Free, Program, Receive, Run, Send, Wait, Window
from distexec.lower.verify import verify
from distexec.ops.elementwise import Cast


@pytest.fixture(scope="module")
def programs():
    def smooth(u):
        for _ in range(3):
            u[1:-1] = (u[:-2] + u[2:]) / 2

    found = []
    with pytest.MonkeyPatch.context() as patch, ranks(3):
        patch.setattr(lowered, "verify", found.extend)
        jit(smooth, spread=True)(np.ones((30, 4)))
    verify(found)
    return found


def longer(window):
    return window._replace(shape=(window.shape[0] + 100, *window.shape[1:]))


FAULTS = {
    "never sent": (Send, lambda send: []),
    "never received": (Send, lambda send: [send, send._replace(tag=999)]),
    "what is never sent": (Receive, lambda receive: [receive._replace(tag=999)]),
    "disagree on a message's size": (Send, lambda send: [send._replace(window=send.window._replace(shape=(1, 1)))]),
    "reaches outside": (Receive, lambda receive: [receive._replace(window=longer(receive.window))]),
    "before it arrives": (Wait, lambda wait: []),
    "has not posted": (Wait, lambda wait: [wait, wait]),
    "does not hold": (Allocate, lambda allocate: [allocate, Free(allocate.storage)]),
    "frees a receive's buffer": (Receive, lambda receive: [receive, Free(receive.window.storage)]),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_broken_program_is_rejected(programs, message):
    kind, damage = FAULTS[message]
    instructions = list(programs[1].instructions)
    place = next(n for n, instruction in enumerate(instructions) if type(instruction) is kind)
    instructions[place : place + 1] = damage(instructions[place])
    with pytest.raises(InternalError, match=message):
        verify([programs[0], replace(programs[1], instructions=tuple(instructions)), programs[2]])


def ring(waits_first):
    """Three ranks that each pass a number on."""
    outgoing, incoming = (Window(1, (1,), np.dtype("f8"), offset, (8,)) for offset in (0, 8))
    for rank in range(3):
        send, receive = (
            [Send(outgoing, (rank + 1) % 3, 1, False)],
            [Receive(0, incoming, (rank - 1) % 3, 1, False), Wait(0)],
        )
        yield Program((Allocate(1, 16), *(receive + send if rank in waits_first else send + receive)), (), (), 16)


def test_a_cycle_of_waits_is_a_deadlock_and_a_chain_is_not():
    verify(list(ring({1, 2})))
    with pytest.raises(InternalError, match=r"deadlock: ranks \[0, 1, 2\]"):
        verify(list(ring({0, 1, 2})))


def test_a_read_before_the_wait_is_rejected_exactly_if_it_meets_the_message():
    elements, rng, verdicts = np.arange(120).reshape(4, 5, 6), np.random.default_rng(0), []

    def pick():
        key = [slice(rng.integers(n), None, rng.choice([1, 2, 3, -1, -2])) for n in elements.shape]
        part = elements[tuple(key)].transpose(rng.permutation(3))
        return set(part.flat), Window(1, part.shape, part.dtype, int(part.flat[0]) * part.itemsize, part.strides)

    for _ in range(200):
        (arriving, landing), (read, window) = pick(), pick()
        memory, copy = Allocate(1, elements.nbytes), Run(Cast(window.dtype), (window,), (), Source())
        sides = (memory, Receive(0, landing, 1, 1, True), copy, Wait(0)), (memory, Send(landing, 0, 1, True))
        verdicts.append(bool(arriving & read))
        with pytest.raises(InternalError, match="before it arrives") if verdicts[-1] else nullcontext():
            verify([Program(instructions, (), (), 0) for instructions in sides])
    assert 20 < sum(verdicts) < 180


@pytest.mark.parametrize("overwritten", [1, 2])
def test_neither_side_of_borrowed_memory_may_be_overwritten(overwritten):
    window = Window(overwritten, (4,), np.dtype("f8"), 0, (8,))
    write = Run(Cast(window.dtype), (window,), (window,), Source(), in_place=True)
    program = Program((Allocate(1, 64), Borrow(2, window._replace(storage=1), ()), write), (), (), 64)
    with pytest.raises(InternalError, match="memory that is borrowed"):
        verify([program])
