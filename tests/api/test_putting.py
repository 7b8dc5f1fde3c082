"""`put` gives a true copy, of all that its argument means."""

import os
import re
import sys
from collections import deque

import numpy as np
import pytest
from threaded import ranks

from distexec import UsageError, jit, load, put, save
from distexec.cli.main import main
from distexec.report.notices import say_once

X = np.arange(120_000.0).reshape(400, 300)
MASKED = np.ma.array([1.0, 1e20, 3], mask=[0, 1, 0])


class Metres(np.ndarray):
    pass


class Labelled:
    """As pandas' and xarray's types are."""

    __array_ufunc__ = None

    def __array__(self, dtype=None, copy=None):
        return np.ones(3)


@pytest.fixture
def file(tmp_path):
    np.save(tmp_path / "x.npy", X)
    return tmp_path / "x.npy"


@pytest.mark.parametrize("array", [MASKED, [MASKED] * 2, [[(MASKED,)]], deque([MASKED]), [1.0, np.ma.masked]])
def test_a_mask_is_refused(array, tmp_path):
    with pytest.raises(UsageError, match="cannot keep a mask"):
        put(array)
    with pytest.raises(UsageError, match="cannot hold a mask"):
        save(tmp_path / "y.npy", array)


@pytest.mark.parametrize("make", [lambda: X.view(np.matrix), lambda: X.view(Metres), Labelled, lambda: [Labelled()]])
def test_any_other_meaning_is_dropped_with_a_notice(make, caplog):
    say_once.cache_clear()
    with ranks(1):
        np.testing.assert_array_equal(np.asarray(put(make())), np.asarray(make()))
    assert re.search("only the numbers of a (matrix|Metres|Labelled)", caplog.text)


def test_what_is_only_numbers_is_taken(file):
    with ranks(1):
        for array in np.load(file, mmap_mode="r"), [[np.float32(1), 2], range(2)], np.int8(3), [put(X[0]), X[1]]:
            np.testing.assert_array_equal(np.asarray(put(array)), np.asarray(array), strict=True)


PARTS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.T,
    "strided": lambda x: x[::-7, 5:],
    "row": lambda x: x[3],
    "passed through": lambda x: jit(lambda x: x.copy(), gather=False)(x),
    "made from it": lambda x: jit(lambda x: x[:, None, :8] + x[None, :, :8], gather=False)(x),
}


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("part", PARTS)
def test_a_copy_of_a_loaded_array_outlives_the_file(file, count, part):
    expected = np.array(PARTS[part](X))
    with ranks(count) as session:
        kept = put(PARTS[part](load(file)))
        if count > 1:
            assert kept.cell.value.host is None
            shares = list(kept.cell.value.remote.residence.elements.values())
            assert sum(shares) == expected.size and max(shares) < 0.5 * expected.size
            assert session.planner.held[0] < 0.5 * max(expected.nbytes, X.nbytes)
        np.save(file, -X) if part == "whole" else os.remove(file)
        assert jit(lambda x: x.sum())(kept) == expected.sum()
        np.testing.assert_array_equal(np.asarray(kept), expected, strict=True)


def test_so_does_one_made_within_a_call_or_for_other_ranks(file):
    def model(x):
        kept = put(x)
        os.remove(file)
        return (kept + 1).sum()

    early = load(file)
    with ranks(2):
        kept = put(early)
        assert jit(model)(load(file)) == (X + 1).sum()
        np.testing.assert_array_equal(np.asarray(kept), X)


def test_the_copy_and_the_original_go_their_own_ways(file):
    def add_one(x):
        x += 1

    with ranks(2):
        loaded = load(file)
        first = put(loaded)
        second = put(first)
        jit(add_one, gather=False, spread=True)(first)
        for array, expected in (loaded, X), (first, X + 1), (second, X):
            np.testing.assert_array_equal(np.asarray(array), expected)


def test_a_models_input_stays_on_the_ranks_through_its_repeats(file, monkeypatch):
    monkeypatch.chdir(file.parent)
    monkeypatch.setattr(sys, "path", sys.path.copy())  # loading a model adds its folder
    file.with_name("putter.py").write_text(
        "import os, distexec\nkept = distexec.put(distexec.load('x.npy'))\nos.remove('x.npy')\n"
        "def inputs():\n    return {'x': kept}\ndef model(x):\n    return x.sum()\n"
        "def changing(x):\n    x += 1\n"
    )
    with ranks(3):
        assert main(["run", "putter.py", "--repeat=2", "--spread", "--output=out.npz"]) == 0
        assert dict(np.load("out.npz")) == {"out0": X.sum()}
        assert sys.modules.pop("putter").kept.cell.value.host is None
        np.save(file, X)
        assert main(["run", "putter.py:changing", "--repeat=2", "--spread", "--output=out.npz", "--check"]) == 0
        np.testing.assert_array_equal(np.load("out.npz")["x"], X + 1)


def test_a_file_that_is_already_gone_is_an_error_at_once(file):
    with ranks(2):
        loaded = load(file)
        os.remove(file)
        with pytest.raises(FileNotFoundError, match="a loaded file is gone"):
            put(loaded)
        assert jit(lambda x: x.sum())(put(X)) == X.sum()
