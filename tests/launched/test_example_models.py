"""Every example gives NumPy's results, on any number of ranks."""

import json
import runpy

import numpy as np
import pytest
from launching import EXAMPLES, python

SIZES = {
    "attention": "tokens=37 heads=3 width=8",
    "black_scholes": "n=1001",
    "conjugate_gradient": "n=83",
    "encoder": "batch=5 tokens=7 layers=1 hidden=24",
    "heat": "n=41 steps=3",
    "kalman": "n=43",
    "kmeans": "n=301 features=5 clusters=4 rounds=2",
    "logistic": "n=301 features=7 steps=3",
    "nbody": "n=47 steps=2",
}

# One launch serves all the models, since starting the ranks takes longer than any of them.
SEVERAL_CALLS = """
import json, sys
from distexec.cli.main import main
sys.exit(max(main(call) for call in json.loads(sys.argv[1])))
"""


@pytest.mark.parametrize("ranks", [2, *(pytest.param(x, marks=pytest.mark.slow) for x in (None, 5))])
def test_models_pass_the_check_with_every_rank_at_work(ranks, tmp_path):
    flags = ["--check", "--spread"] if ranks else ["--check"]
    calls = [
        ["run", f"{EXAMPLES / name}.py", *flags, f"--stats={name}.json", *(f"--set={size}" for size in sizes.split())]
        for name, sizes in SIZES.items()
    ]
    out, _ = python("-c", SEVERAL_CALLS, json.dumps(calls), ranks=ranks, cwd=tmp_path)
    assert out.count("check passed") == len(SIZES)
    for name in SIZES:
        tasks = [rank["tasks"] for rank in json.loads((tmp_path / f"{name}.json").read_text())["ranks"]]
        assert len(tasks) == (ranks or 1) and all(tasks), (name, tasks)


@pytest.mark.slow
def test_the_models_that_are_only_cut_when_large(tmp_path):
    sizes = {"monte_carlo": ("neutrons=1100000", "collisions=2"), "sparse_solver": ("n=470", "decay=9")}
    calls = [
        ["run", f"{EXAMPLES / name}.py", "--check", "--spread", f"--stats={name}.json", *(f"--set={x}" for x in size)]
        for name, size in sizes.items()
    ]
    out, _ = python("-c", SEVERAL_CALLS, json.dumps(calls), ranks=2, cwd=tmp_path)
    assert out.count("check passed") == 2
    draws, products = (json.loads((tmp_path / f"{name}.json").read_text())["ranks"][1] for name in sizes)
    assert draws["tasks"] and draws["sent_bytes"] < 8 * 1100000 / 2
    assert products["tasks"] and products["sent_bytes"] < 8 * 470**2  # its half of the answer, and halos


def test_conjugate_gradients_solve_the_system_and_stop_early():
    example = runpy.run_path(str(EXAMPLES / "conjugate_gradient.py"))
    system = example["inputs"](n=200)
    result = example["model"](**system)
    np.testing.assert_allclose(system["A"] @ result["x"], system["b"], atol=1e-8)
    rough = example["model"](**system, tolerance=1e-2)
    assert 1e-4 < np.linalg.norm(system["A"] @ rough["x"] - system["b"]) / np.linalg.norm(system["b"]) <= 1e-2


def test_the_kalman_series_tracks_the_state_as_numpy_does():
    example = runpy.run_path(str(EXAMPLES / "kalman_series.py"))
    system, readings, truth = example["simulate"](40, 8)
    state = np.zeros(40), np.eye(40)
    for reading in readings:
        state = example["advance"](*state, *system, reading)
    error = np.linalg.norm(state[0] - truth) / np.linalg.norm(truth)
    out, _ = python(EXAMPLES / "kalman_series.py", "--states=40", "--steps=8", ranks=2)
    assert error < 0.3 and out.startswith(f"relative error {error:.3f} after 8 readings")
