"""`--devices`, finding and timing GPUs, and saved profiles that have some."""

import json
import threading
from dataclasses import replace

import numpy as np
import pytest
from gpu_ranks import card_of
from launching import EXAMPLES, distexec, python
from stand_in import NAME, StandIn
from threaded import described, ranks

from distexec import jit
from distexec.cli import doctor
from distexec.cost.profile import KINDS
from distexec.cost.profile_file import read_profile, write_profile
from distexec.errors import UsageError
from distexec.gpu import calibration, discovery

HEAT = EXAMPLES / "heat.py", "--set=n=30", "--set=steps=2"
own = threading.local()


@pytest.fixture
def plugged_in(monkeypatch):
    monkeypatch.setattr(discovery, "obstacle", lambda: "")
    monkeypatch.setattr(discovery, "visible_gpus", lambda: ["card"])
    monkeypatch.setattr(discovery, "open_device", lambda _: StandIn())
    monkeypatch.setattr(calibration, "SIDE", 32)


def test_asking_for_a_gpu_that_is_not_there():
    _, err = distexec("run", *HEAT, "--devices=gpu", status=2, CUDA_VISIBLE_DEVICES="")
    assert err.startswith("distexec: --devices gpu needs a GPU, but ") and err.count("\n") == 1


def test_a_broken_cupy_is_never_imported_without_a_gpu(tmp_path):
    (tmp_path / "cupy.py").write_text("raise SystemExit('imported')")
    script = "from distexec.api.session import current; print(current()._cards())"
    assert python("-c", script, cwd=tmp_path, CUDA_VISIBLE_DEVICES="").out == "[]\n"


@pytest.mark.parametrize(
    ("step", "error", "notice"),
    [
        ("visible_gpus", "cudaErrorInsufficientDriver", "(cudaErrorInsufficientDriver; a driver for CUDA 12 needs"),
        ("open_device", "cudaErrorMemoryAllocation", "(cudaErrorMemoryAllocation)"),
    ],
)
def test_a_gpu_that_cannot_be_opened_is_left_out_with_a_notice(plugged_in, monkeypatch, caplog, step, error, notice):
    def refuse(*_):
        raise RuntimeError(error)

    monkeypatch.setattr(discovery, step, refuse)
    with ranks(2) as session:
        assert len(session.with_gpus(described(["here"] * 2)).ranks) == 2
    assert f"CuPy cannot use the GPU {notice}" in caplog.text


@pytest.mark.parametrize(
    ("seen", "driven"),
    [
        (["a", "b", "c"], ["a", "b", "c"]),
        (["ab", "ab", "ab"], ["ab", "", ""]),
        (["a", "ba", "b"], ["a", "b", ""]),
        (["", "a", "b"], ["", "a", "b"]),
    ],
)
def test_each_card_works_once_under_the_first_rank_that_sees_it(plugged_in, monkeypatch, seen, driven):
    opened = [{} for _ in seen]

    def open_device(index):
        return opened[own.rank].setdefault(seen[own.rank][index], StandIn())

    monkeypatch.setattr(discovery, "view", lambda: seen[own.rank])
    monkeypatch.setattr(discovery, "obstacle", lambda: "" if seen[getattr(own, "rank", 0)] else "it sees none")
    monkeypatch.setattr(discovery, "visible_gpus", lambda: list(seen[own.rank]))
    monkeypatch.setattr(discovery, "open_device", open_device)
    monkeypatch.setattr(calibration, "timed", lambda _, worker, __: card_of(worker.transport.rank))
    x = np.random.default_rng(0).random((60, 40))
    with ranks(3) as session:
        session.cluster.everywhere(_note_rank)
        session.use_devices("gpu")
        session.planner.profile = session.with_gpus(described(["here"] * 3))
        np.testing.assert_allclose(jit(lambda x: x @ x.T, spread=True)(x), x @ x.T)
        assert next(doctor._gpus(session.cluster)).text.count(NAME) == len("".join(driven))
    assert ["".join(cards) for cards in opened] == driven
    assert all(device.downloaded_bytes for cards in opened for device in cards.values())


def _note_rank(worker):
    own.rank = worker.transport.rank


def test_a_real_gpu_is_known_by_the_same_name_in_another_process(gpu):
    program = "from distexec.gpu.discovery import visible_gpus; print(visible_gpus())"
    assert python("-c", program).out == f"{discovery.visible_gpus()}\n"


def test_a_gpu_that_cannot_be_timed(plugged_in, monkeypatch, caplog):
    monkeypatch.setattr(discovery, "open_device", lambda _: StandIn(free_bytes=1))
    with ranks(2) as session:
        assert len(session.with_gpus(described(["here"] * 2)).ranks) == 2 and "Out of memory" in caplog.text
        session.use_devices("gpu")
        with pytest.raises(UsageError, match="needs a GPU, but CuPy cannot use the GPU"):
            session.with_gpus(described(["here"] * 2))


@pytest.mark.slow
def test_a_gpu_is_timed_once_and_saved_with_the_profile(plugged_in, monkeypatch, tmp_path):
    with ranks(2) as session:
        profile = session.with_gpus(described(session.cluster.hosts))
        monkeypatch.setattr(calibration, "_Bench", None)
        assert session.with_gpus(profile, afresh=False).ranks[2].rates == profile.ranks[2].rates
    card = profile.ranks[2]
    assert (card.gpu.name, card.gpu.driver, card.role) == (NAME, 0, "gpu") and set(KINDS) <= set(card.rates)
    assert 0 < card.memory < StandIn().free_bytes
    write_profile(tmp_path / "profile.json", profile)
    assert read_profile(tmp_path / "profile.json").ranks[2].rates == card.rates


@pytest.mark.parametrize(("name", "kind", "kept"), [(NAME, "auto", 1), (NAME, "cpu", 0), ("another", "auto", 0)])
def test_a_saved_profile_keeps_only_the_gpus_that_are_there(plugged_in, tmp_path, name, kind, kept):
    card = read_profile(EXAMPLES / "profiles" / "h200.json").ranks[-1]
    with ranks(2) as session:
        profile = described(session.cluster.hosts)
        card = replace(card, gpu=replace(card.gpu, name=name))
        write_profile(tmp_path / "profile.json", replace(profile, ranks=(*profile.ranks, card)))
        session.use_devices(kind)
        session.use_profile(tmp_path / "profile.json")
        assert len(session.planner.profile.ranks) == 2 + kept and len(session.cluster.drivers) == kept


@pytest.mark.slow
def test_scipys_ufuncs_reach_ranks_that_lack_the_model(tmp_path):
    model = "import numpy as np\nfrom scipy.special import erf\nmodel = lambda: erf(np.arange(9.0))\n"
    (tmp_path / "bell.py").write_text(model)
    assert "check passed" in distexec("run", tmp_path / "bell.py", "--spread", "--check", ranks=2).out


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "first"), [("gpu", "gpu"), ("cpu", "cpu")])
def test_the_command_on_a_real_gpu(gpu, tmp_path, kind, first):
    distexec("run", *HEAT, "--check", f"--devices={kind}", f"--stats={tmp_path}/stats.json", ranks=2)
    assert [rank["device"] for rank in json.loads((tmp_path / "stats.json").read_text())["ranks"]] == [first, "cpu"]


@pytest.mark.slow
def test_the_mixed_example_is_as_numpy():
    sizes = (f"--set={size}" for size in ("firms=40", "scenarios=30", "sectors=5", "series=3", "rounds=2"))
    assert "check passed" in distexec("run", EXAMPLES / "mixed.py", "--check", "--spread", *sizes, ranks=2).out
