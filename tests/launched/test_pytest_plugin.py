"""Users' own tests, with the fixture `distexec_cluster`."""

import re

import pytest
from launching import EXAMPLES, python

slow = pytest.mark.slow
START = """
import os, sys
import numpy as np, pytest

RANK = int(os.environ.get("PMI_RANK") or os.environ.get("PMIX_RANK") or 0)

def processes():
    import distexec
    return len(set(distexec.jit(distexec.task("()->()")(lambda _: os.getpid()), spread=True)(np.arange(30))))
"""
PARTING = """
import distexec

@pytest.fixture
def broken_on_rank_0():
    assert RANK, "no data"

@pytest.fixture
def world():
    from mpi4py.MPI import COMM_WORLD
    yield COMM_WORLD
    COMM_WORLD.Barrier()

@pytest.fixture
def resident(distexec_cluster):
    assert not RANK
    return distexec.put(np.arange(9))

def test_failure(distexec_cluster):
    assert processes() == 0

def test_init_alone():
    distexec.init()

def test_init_with_the_fixture(distexec_cluster):
    distexec.init()
    assert processes() == 2

def test_broken_fixture(broken_on_rank_0, distexec_cluster): ...

@pytest.mark.skipif(RANK == 0, reason="its own")
def test_skipped_on_rank_0(distexec_cluster): ...

@pytest.mark.skipif(RANK == 1, reason="its own")
def test_skipped_on_rank_1(distexec_cluster):
    assert processes() == 2

def test_other_fixtures(world, resident, mpi_tmp_path):
    assert np.asarray(resident).sum() == 36

def test_asked_for_late(request):
    assert request.getfixturevalue("distexec_cluster").size == 2

@pytest.mark.mpi
def test_collective(world):
    assert world.allreduce(1) == 2
"""
STOPPING = """
def test_plain():
    {}

def test_first(distexec_cluster):
    {}

def test_second(distexec_cluster):
    assert processes() == 2
"""


def output_of_pytest(folder, *flags, **options):
    """Rank by rank. A launcher would mix their lines."""
    program = "import os, pytest; os.dup2((own := open(f'{os.getpid()}.out', 'w')).fileno(), 1); exit(pytest.main())"
    python("-c", program, *flags, "-q", "-p", "no:cacheprovider", cwd=folder, **options)
    out = "".join(path.read_text() for path in folder.glob("*.out"))
    for path in folder.glob("*.out"):
        path.unlink()
    return out


@pytest.fixture
def run(tmp_path):
    def run(tests, *flags, plugins=(), **options):
        (tmp_path / "test_theirs.py").write_text(START + tests)
        flags = *flags, "-rA", *(f"-p{name}" for name in ("distexec", *plugins))
        return output_of_pytest(tmp_path, *flags, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **options)

    return run


def named(outcome, out):
    return re.findall(rf"^{outcome} test_theirs.py::test_(\w+)", out, re.MULTILINE)


@slow
def test_the_example_passes_on_three_ranks(tmp_path):
    out = output_of_pytest(tmp_path, "--only-mpi", "-p", "no:hypothesispytest", EXAMPLES / "test_heat.py", ranks=3)
    assert out.count("2 passed, 1 skipped") == 1 and out.count("3 skipped") == 2, out


def test_the_plugin_imports_nothing_until_it_is_used_and_then_needs_no_mpi(run):
    tests = """
assert "distexec_pytest" in sys.modules and "distexec" not in sys.modules

def test_alone(distexec_cluster):
    assert distexec_cluster.size == processes() == 1 and "mpi4py" not in sys.modules
"""
    assert named("PASSED", run(tests)) == ["alone"]


@slow
def test_the_ranks_stay_together_whatever_becomes_of_a_test(run):
    out = run(PARTING, "--with-mpi", plugins=["pytest_mpi"], ranks=2, status=1)
    assert sorted(named("FAILED", out)) == ["failure", "init_alone", "init_alone"], out
    assert "assert 2 == 0" in out and "give the test the fixture distexec_cluster" in out
    assert named("ERROR", out) == ["broken_fixture"] and len(named("PASSED", out)) == 6


@slow
@pytest.mark.parametrize(
    ("plain", "first", "passed"),
    [
        ("pass", "assert False", ["plain", "plain"]),
        ("assert RANK", "pass", ["plain"]),
        ("assert not RANK", "pass", ["first", "plain", "second"]),
        ("pass", "pytest.exit('enough', 1)", ["plain", "plain"]),
    ],
)
def test_a_rank_that_stops_early_leaves_none_waiting(run, plain, first, passed):
    assert sorted(named("PASSED", run(STOPPING.format(plain, first), "-x", ranks=2, status=1))) == passed


@slow
def test_init_before_the_tests_leaves_them_all_to_rank_0(run, tmp_path):
    (tmp_path / "conftest.py").write_text("import distexec\ndistexec.init()\n")
    assert named("PASSED", run(STOPPING.format("pass", "pass"), ranks=2)) == ["plain", "first", "second"]


@slow
def test_xdists_workers_have_one_rank_each_and_are_refused_under_a_launcher(run):
    test = "def test_it(distexec_cluster):\n    assert distexec_cluster.size == 1"
    assert named("PASSED", run(test, "-n1", plugins=["xdist"])) == ["it"]
    assert "needs pytest -n 0" in run(test, "-n1", plugins=["xdist"], ranks=2, status=1)
