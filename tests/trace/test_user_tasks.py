"""`@task`: what is recorded, what travels, and what it says when it is misused."""

import importlib
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from reference import ReferenceRunner, call, traced

from distexec.errors import UsageError
from distexec.functions.task import _pickled, task
from distexec.graph import WHOLE
from distexec.trace.tracer import Tracer

ROWS = np.arange(12.0).reshape(4, 3)
gain = 1


@task("(n),(n)->()")
def distance(a, b):
    return np.abs(a - b).sum()


class Amplifier:
    def apply(self, row):
        return row * gain


def test_outside_jit_it_broadcasts():
    np.testing.assert_array_equal(distance(ROWS[:, None], ROWS), abs(ROWS[:, None] - ROWS).sum(-1))
    assert type(distance([1, 2], [0, 0])) is np.int64


def test_it_is_one_operation_with_loops():
    _, (graph,) = traced(lambda x: distance(x[:, None], x[:2]), ROWS)
    (node,) = graph.nodes
    signature = node.op.signature(graph.input_types(node))
    assert (node.op.name, signature.extents, signature.inputs[1]) == ("distance", (4, 2), (0, 1, WHOLE))
    assert node.op.work(graph.input_types(node)) == (("task test_user_tasks.distance (3,),(3,)", 8),)


def test_a_changed_closure_reuses_the_plan_but_not_the_result():
    runner = ReferenceRunner()
    tracer = Tracer(runner)
    scaled = task("(n)->(n)")(lambda row: row * factor)
    for factor in (2, 300_000):
        np.testing.assert_array_equal(call(tracer, scaled, ROWS), ROWS * factor)
    assert runner.keys[0] == runner.keys[1]


def test_the_users_classes_are_left_as_they_were(monkeypatch):
    traced(task("(n)->(n)")(Amplifier().apply), ROWS)
    monkeypatch.setitem(globals(), "gain", 5)
    assert Amplifier().apply(1) == 5


@pytest.mark.parametrize("name", ["beside_the_model", "cloudpickle_helpers"])
def test_the_users_modules_travel_by_value(tmp_path, monkeypatch, name):
    (tmp_path / f"{name}.py").write_text("def triple(x):\n    return 3 * x\n")
    monkeypatch.syspath_prepend(tmp_path)
    helper = importlib.import_module(name)
    pickled = _pickled(task("()->()")(lambda x: helper.triple(x))).tobytes()
    elsewhere = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(7))"
    assert subprocess.run([sys.executable, "-c", elsewhere], input=pickled, capture_output=True).stdout.strip() == b"21"


def test_a_library_under_another_prefix_travels_by_name(tmp_path, monkeypatch):
    (folder := tmp_path / "lib" / "site-packages").mkdir(parents=True)
    (folder / "from_a_module_file.py").write_text("import threading\nlock = threading.Lock()\n")
    monkeypatch.syspath_prepend(folder)
    library = importlib.import_module("from_a_module_file")
    result, graphs = traced(task("(n)->()")(lambda row: row.sum() + library.lock.locked()), ROWS)
    assert (result.tolist(), len(graphs)) == (ROWS.sum(1).tolist(), 1)


def test_cloudpickle_itself_may_lie_among_the_users_files(tmp_path):
    shutil.copytree(Path(cloudpickle.__file__).parent, tmp_path / "cloudpickle")
    program = "import distexec.functions.task as t; print(t.unpickled(t._pickled(t.task('()->()')(lambda x: -x)))(7))"
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True).stdout.strip() == b"-7"


def test_what_cannot_be_pickled_runs_here():
    lock = threading.Lock()
    result, graphs = traced(task("(n)->()")(lambda row: row.sum() + lock.locked()), ROWS)
    assert (result.tolist(), graphs) == (ROWS.sum(1).tolist(), [])


@pytest.mark.parametrize("signature", ["n->n", "(n)", "(n)->(m)", "(n,)->()", np.sum])
def test_bad_signatures(signature):
    with pytest.raises(UsageError, match=r"signature such as|length of m"):
        task(signature)


@pytest.mark.parametrize(
    ("signature", "function", "message"),
    [
        ("(n)->(n)", np.sum, r"returned shape \(\), but its signature says \(3,\)"),
        ("(n,n)->()", np.sum, r"got shape \(4, 3\), which does not end in \(n=4, n=4\)"),
        ("(n)->(),()", np.sum, "must return 2 results"),
        ("(n)->()", lambda row: None, "returned None"),
        ("(n)->()", lambda row: 1j, "give it a dtype"),
        ("(n),(n)->()", np.dot, "takes 2 arguments, not 1"),
        ("(n)->()", lambda row: row.sort(), "read-only"),
    ],
)
def test_misuse(signature, function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        traced(task(signature)(function), ROWS)
