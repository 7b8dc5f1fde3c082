"""Decisions come back from JSON as they were, and damaged ones are refused."""

import json
import random

import numpy as np
import pytest
from threaded import ranks

from distexec import UsageError, jit
from distexec.files.fields import read_json
from distexec.planning.plan_format import decision_fields, decisions_in
from distexec.tile.distribution import Distribution
from distexec.tile.placement import Decisions
from distexec.tile.split import Cut, Split, arranged


def through_a_file(fields, folder):
    (folder / "plan.json").write_text(json.dumps(fields))
    return decisions_in(read_json(folder / "plan.json"))


@pytest.mark.parametrize("count", [1, 7, 12, 64, 360, 1024])
def test_decisions_are_read_back(count, tmp_path):
    rng, team, extents = random.Random(count), list(range(count)), (5000, 3001, 777)
    grid = arranged(team, [rank // 4 for rank in team], extents)
    splits = [
        Split.over((2, 0, 1), (3001, 777, 5000), grid, np.ones(grid.shape)),
        Split((Cut(1, (0, *sorted(rng.choices(range(99), k=count - 1)), 99), 3),), tuple(team[::-1]), True),
        Split((), (0,), owners=Distribution.even(extents, rng.sample(team, count), 1)),
        Split.whole(count - 1),
    ]
    for decisions in (Decisions(splits, None, None), Decisions(splits, [3, 1, 2, 0], 0)):
        assert through_a_file(decision_fields(decisions), tmp_path) == decisions
    assert len(json.dumps(decision_fields(Decisions(splits[:1], None, None)))) < 400


@pytest.mark.parametrize(
    ("split", "complaint"),
    [
        ({"ranks": [0], "streamed": 1}, "streamed must be true or false"),
        ({"ranks": [0], "cuts": [{"loop": 0}]}, r'cuts\[0\] has no "bounds"'),
        ({"ranks": [0], "cuts": [{"loop": 0, "extent": 5, "parts": 0}]}, "parts must be from 1"),
        ({"ranks": [0], "cuts": [{"loop": 0, "extent": 5, "parts": 1e12}]}, "parts must be from 1"),
        ({"ranks": {"first": 0, "loops": [[2]]}}, r"loops\[0\] must be a count and a step"),
        ({"ranks": {"first": 0, "loops": [[1e6, 1], [1e6, 1]]}}, "ranks must not come to more than"),
        ({"ranks": [0], "owners": {"ranks": [0]}}, 'owners has no "axes"'),
    ],
)
def test_a_damaged_field_is_named(split, complaint, tmp_path):
    with pytest.raises(UsageError, match=complaint):
        through_a_file({"tiling": [split]}, tmp_path)


def picked(x, i):
    return (x @ x)[i]


GRID = {"cuts": [{"loop": 0, "bounds": [0, 3, 8]}, {"loop": 2, "bounds": [0, 8], "waves": 2}], "ranks": [1, 2]}
OWNERS = {"axes": [{"bounds": [0, 5, 8]}, {"bounds": [0, 8]}], "ranks": [2, 0]}
EXCHANGE = {"cuts": [], "ranks": [1], "owners": OWNERS}


@pytest.mark.parametrize(
    ("product", "gather", "notice"),
    [
        ({"streamed": True}, {}, None),
        ({"ranks": [1]}, {}, "do not cover"),
        ({"cuts": [GRID["cuts"][0]] * 2, "ranks": [0, 1, 1, 2]}, {}, "do not cover"),
        ({"cuts": [GRID["cuts"][0] | {"waves": 0}]}, {}, "do not cover"),
        ({"cuts": [GRID["cuts"][0] | {"waves": 1e9}]}, {}, "more than 16,777,216 tiles"),
        ({"owners": OWNERS}, {}, "cannot exchange"),
        ({}, {"owners": OWNERS | {"ranks": [2, 2]}}, "cannot exchange"),
        ({}, {"owners": OWNERS | {"ranks": [2, 3]}}, "cannot exchange"),
        ({}, {"owners": OWNERS | {"axes": OWNERS["axes"][:1]}}, "cannot exchange"),
        ({}, {"streamed": True}, "cannot exchange"),
    ],
)
def test_edited_decisions_are_carried_out_or_said_not_to_fit(product, gather, notice, tmp_path, monkeypatch):
    said, file, arguments = [], tmp_path / "plan.json", (np.arange(64.0).reshape(8, 8), np.array([7, 0, 3]))
    monkeypatch.setattr("distexec.planning.saved.say_once", said.append)
    with ranks(3) as session:
        saved, network = session.planner.saved, session.planner.network
        saved.recorded = []
        jit(picked, spread=True, mode="none")(*arguments)
        saved.write(file, network)
        plan = json.loads(file.read_text())
        plan["segments"][0] |= {"tiling": [GRID | product, EXCHANGE | gather]}
        plan["segments"][0].pop("order", None)
        file.write_text(json.dumps(plan))
        saved.read(file, network)
        step = jit(picked, spread=True, mode="none")
        np.testing.assert_array_equal(step(*arguments), picked(*arguments))
    assert [notice in text for text in said] == [True] * bool(notice)
    assert notice or [rank["tasks"] for rank in step.stats["ranks"]] == [1, 4, 4]
