"""What a rank starts is no rank. What stands between the launcher and Python leaves it one."""

import sys

import pytest
from launching import launch, python

slow = pytest.mark.slow
COUNT = """
import multiprocessing, os, subprocess, sys
import cloudpickle, distexec
from distexec.api.session import current, start

def processes(_=None):
    return current().size

def everywhere(function):
    return current().cluster.everywhere(ByValue(function))

class ByValue:
    def __init__(self, function):
        self.function = function
    def __call__(self, worker):
        return self.function(worker)
    def __reduce__(self):
        return cloudpickle.loads, (cloudpickle.dumps(self.function),)
"""
CHILD = COUNT + "start(int(sys.argv[1]))\nprint(processes())"
OVERSUBSCRIBE = "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe"  # Open MPI keeps this from its ranks
CHILDREN = {
    "alone": ([sys.executable, "child.py", "1"], "1"),
    "starting ranks": ([sys.executable, "child.py", "3"], "3"),
    "nested mpirun": (["env", OVERSUBSCRIBE, "mpirun", "-n", "3", sys.executable, "child.py", "1"], "3"),
    "command": ([sys.executable, "-m", "distexec", "run", "model.py"], "out0: int64 ()  7"),
    "mpi4py": ([sys.executable, "-c", "from mpi4py import MPI; print(MPI.COMM_WORLD.size)"], "1"),
}
# On each rank, and with the job still whole afterwards.
PARENT = """
{start}

def child(worker, command={command!r}):
    done = subprocess.run(command, env={env}, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)
    return done.stdout.partition("\\n")[0] if not done.returncode else done.stderr

print(*everywhere(child), len(everywhere(processes)), sep="\\n")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "child.py").write_text(CHILD)
    (tmp_path / "model.py").write_text("def model():\n    return 7\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def printed(child, env="None", start="start()", ranks=2, **variables):
    program = COUNT + PARENT.format(start=start, command=CHILDREN[child][0], env=env)
    return python("-c", program, ranks=ranks, **variables).out.splitlines()[:3]


@pytest.mark.parametrize("env", ["None", pytest.param("dict(os.environ)", marks=slow)])
@pytest.mark.parametrize("child", [pytest.param(x, marks=[slow] * (x != "starting ranks")) for x in CHILDREN])
def test_a_subprocess_of_a_rank_is_a_fresh_process(child, env):
    assert printed(child, env) == [CHILDREN[child][1]] * 2 + ["2"]


@slow
@pytest.mark.parametrize("child", ["alone", "starting ranks", "nested mpirun"])
def test_so_is_one_of_the_ranks_that_init_starts(child):
    assert printed(child, start="start(2)", ranks=None) == [CHILDREN[child][1]] * 2 + ["2"]


@slow
def test_so_is_one_of_a_program_that_starts_mpi_itself():
    start = "from mpi4py import MPI; block = distexec.connect(MPI.COMM_WORLD)\nif not block.__enter__(): sys.exit()"
    start += "\nimport atexit; atexit.register(block.__exit__, None, None, None)"
    assert printed("alone", start=start) == ["1", "1", "2"]


@slow
def test_so_is_one_with_a_copy_of_the_environment_of_a_slurm_step():
    assert printed("alone", "dict(os.environ)", SLURM_STEP_NUM_TASKS="2", SLURM_STEP_ID="0") == ["1", "1", "2"]


@slow
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
@pytest.mark.parametrize("init, launched, size", [("init()", 2, 1), ("init(ranks=2)", None, 2)])
def test_so_is_a_worker_of_multiprocessing_that_imports_the_program_again(folder, method, init, launched, size):
    (folder / "pool.py").write_text(
        f"{COUNT}\ndistexec.{init}\nif __name__ == '__main__':\n"
        f"    with multiprocessing.get_context({method!r}).Pool(1) as pool:\n"
        "        print(pool.map_async(processes, [0]).get(120))\n"
        "    import time; time.sleep(2)  # the pool has killed its worker, which must not end this job\n"
        "    print(everywhere(lambda _: 7))\n"
    )
    # In a process group of its own, since a failure may end that.
    call = "setsid", "--wait", *(["mpirun", "-n", launched] if launched else []), sys.executable, "pool.py"
    assert launch(*call).out.splitlines() == [f"[{size}]", "[7, 7]"]


@slow
def test_a_rank_keeps_its_number_and_passes_on_the_users_settings():
    program = COUNT + (
        "start()\n"
        "print(everywhere(lambda _: os.environ.get('PMI_RANK') or os.environ['PMIX_RANK']))\n"
        "print(subprocess.getoutput('echo $OMPI_MCA_btl_base_verbose $SLURM_JOB_NAME $PMI_RANK $PMIX_RANK'))"
    )
    out, _ = python("-c", program, ranks=2, OMPI_MCA_btl_base_verbose="0", SLURM_JOB_NAME="mine")
    assert out.splitlines() == ["['0', '1']", "0 mine"]


@slow
def test_wrappers_leave_it_a_rank():
    wrapped = "timeout", 120, "env", "A=1", "sh", "-c", '"$@"; exit $?', "sh", sys.executable, "child.py", 1
    assert launch("mpirun", "-n", 2, *wrapped).out == "2\n"
