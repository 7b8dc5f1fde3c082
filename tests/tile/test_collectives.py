"""Broadcasts, all-to-alls and trees over more ranks than rank 0 commands directly, with failures among them."""

import random

import numpy as np
import pytest
from at_random import place_at_random
from threaded import StrictTransport, described, ranks

from distexec import jit, task
from distexec.cost.profile import COMMAND_BRANCHES
from distexec.rewrite import reshapes


def own_rank(worker):
    return worker.transport.rank


def test_commands_reach_any_ranks_and_nobody_sends_more_than_a_few(monkeypatch):
    posts, post = set(), StrictTransport.post
    monkeypatch.setattr(StrictTransport, "post", lambda x, *a: (posts.add((x.rank, a[1])), post(x, *a)))
    with ranks(80) as session:
        for team in (range(80), [0, 79], [0, 1, 9, 17, 73]):
            assert session.cluster.on(team, own_rank) == list(team)
    assert max(np.bincount([sender for sender, _ in posts])) == COMMAND_BRANCHES + 1


@task("(n)->(n)")
def checked(row):
    if row[0] < 0:
        raise KeyError("negative")
    return row


def everything(x):
    """What fails is broadcast, transposed and summed."""
    y = checked(x)
    return (y @ y.T + y.T).sum(0) * y[-1]


@pytest.mark.parametrize("seed", range(8))
def test_a_failure_within_a_collective_ends_the_call_and_the_next_works(seed, monkeypatch, capfd):
    rng, x = random.Random(seed), np.arange(576.0).reshape(24, 24)
    if seed:
        place_at_random(rng, monkeypatch)
    spoilt = x.copy()
    spoilt[rng.randrange(24), 0] = -1
    with ranks(12, described(list("aaaabbbbcccc"))):
        step = jit(everything, spread=True)
        for _ in range(2):
            with pytest.raises(KeyError, match="raised on rank") as failure:
                step(spoilt)
            assert "".join(failure.value.__notes__).count("raised on rank") == 1
            np.testing.assert_array_equal(step(x), everything(x))
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((35, 66), (66, 35)),
        ((2, 1155), (105, 22)),
        ((77, 30), (3, 1, 770)),
        ((2, 3, 385), (5, 462)),
        ((2310,), (2, -1)),
    ],
)
def test_a_reshape_whose_shapes_share_no_cuts_stays_spread(before, after, monkeypatch):
    def function(x):
        return (x * 2).reshape(after) + 1

    monkeypatch.setattr(reshapes, "SMALLEST_BYTES", 0)
    x = np.arange(2310.0).reshape(before)
    with ranks(6):
        step = jit(function, spread=True, gather=False)
        np.testing.assert_array_equal(np.asarray(step(x)), function(x))
    assert max(rank["peak_bytes"] for rank in step.stats["ranks"][1:]) < 0.75 * x.nbytes
