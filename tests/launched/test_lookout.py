"""What the lookout makes of a rank's stack."""

import traceback
from pathlib import Path

import numpy as np
from threaded import ranks

import distexec
from distexec.lower import lowered
from distexec.runtime import lookout

PACKAGE = Path(distexec.__file__).parent


def test_each_activity_is_declared():
    assert sorted(text for *_, (text, _) in lookout.ACTIVITIES) == [
        "compiling",
        "planning",
        "timing the model's kernels",
        "timing the ranks",
        "waiting for its GPUs",
        "waiting for other ranks to take its messages",
        "waiting for the other ranks to finish",
        "writing its program",
    ]


def test_a_rank_that_is_planning_is_said_to_be(monkeypatch):
    stack = []
    monkeypatch.setattr(lowered, "verify", lambda _: stack.extend(reversed(traceback.extract_stack())))
    with ranks(1):
        distexec.jit(lambda x: x + 1, spread=True)(np.ones(8))
    orders = lookout.Orders(1, 0, 0, "node", 0, 0, [f"{PACKAGE}/"], None)
    frames = [lookout.Frame(frame.filename, str(frame.lineno), frame.name) for frame in stack]
    assert lookout.describe(orders, "", frames).startswith("rank 0 on node was planning")
