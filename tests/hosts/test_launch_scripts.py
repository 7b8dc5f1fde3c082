"""The scripts in launch/, with the hostfiles in hostfiles/ and with a real Slurm."""

import json
import re
import shutil
import sys
from collections import Counter

import pytest
from launching import EXAMPLES, ROOT, SECONDS, distexec, eventually, launch, started
from slurm import start_slurm
from virtual_hosts import is_open_mpi

SSH, SLURM = ROOT / "launch" / "ssh.sh", ROOT / "launch" / "slurm.sh"
FLAGS = "--set=n=40", "--spread", "--check", "--stats", "the stats.json"
TWO_NODES = "node1 slots=1\nnode2 slots=1\n" if is_open_mpi() else "node1:1\nnode2:1\n"


def hosts_used(folder):
    return [rank["host"] for rank in json.loads((folder / "the stats.json").read_text())["ranks"] if rank["tasks"]]


@pytest.mark.parametrize("call", [[SSH], [SSH, "absent", "model.py"], [SLURM]])
def test_a_wrong_call_is_shown_the_right_one(call):
    assert launch(*call, status=2).err.startswith("usage: ")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, ranks",
    [
        ("local", {"node1": 4}),
        ("two-nodes", {"node1": 8, "node2": 8}),
        ("unequal-nodes", {"node1": 16, "node2": 8, "node3": 4}),
        ("cpu-and-gpu", {"node1": 8, "node2": 4}),
    ],
)
def test_the_launcher_reads_each_example_hostfile_as_its_comment_says(hosts, name, ranks):
    hostfile = ROOT / "hostfiles" / f"{'openmpi' if is_open_mpi() else 'mpich'}-{name}"
    program = "sh", "-c", "hostname; sleep 1"  # Open MPI often waits for ever for a program that ends at once
    out, _ = launch(*hosts.on("node1", "mpirun", "--hostfile", hostfile, "--bind-to", "none", *program))
    assert Counter(out.split()) == ranks


@pytest.mark.slow
def test_ssh_runs_a_model_from_a_folder_that_only_the_first_host_has(hosts):
    folder = hosts.files_of("node1") / "my work"
    folder.mkdir()
    shutil.copy(EXAMPLES / "kalman.py", folder / "it's.py")
    (folder / "my hosts").write_text(TWO_NODES)
    out, _ = launch(*hosts.on("node1", "env", "--chdir", folder.name, SSH, "my hosts", "it's.py", *FLAGS))
    assert "check passed" in out and hosts_used(folder) == ["node1", "node2"]


@pytest.mark.slow
def test_ssh_names_a_host_that_lacks_the_environment_and_ends_the_job(fresh_hosts):
    (fresh_hosts.files_of("node1") / "hosts").write_text(TWO_NODES)
    launch(*fresh_hosts.on("node2", "mount", "--bind", "/bin/false", sys.executable))
    with started(*fresh_hosts.on("node1", SSH, "hosts", EXAMPLES / "kalman.py")) as job:
        _, err = job.communicate(timeout=SECONDS)
    assert job.returncode and "node2 has no distexec" in err
    assert eventually(lambda: not fresh_hosts.processes(), 20), fresh_hosts.processes()


@pytest.mark.slow
def test_slurm_runs_a_rank_for_each_task_and_ranks_that_cannot_meet_are_refused(fresh_hosts, tmp_path):
    configured, home = start_slurm(fresh_hosts, tmp_path), fresh_hosts.files_of("node1")

    def slurm(*command, **options):
        return launch(*fresh_hosts.on("node1", *configured, *command), **options)

    shutil.copy(EXAMPLES / "kalman.py", home)
    slurm("sbatch", "--nodelist=node1,node2", "--nodes=2", "--ntasks=3", "--output=log", SLURM, "kalman.py", *FLAGS)
    assert eventually(lambda: not slurm("squeue", "--noheader").out)
    assert re.search(r"JobState=COMPLETED.*ExitCode=0:0", slurm("scontrol", "-o", "show", "job").out)
    assert "check passed" in (home / "log").read_text() and hosts_used(home) == ["node1", "node1", "node2"]

    out, err = slurm("srun", "--mpi=none", "--ntasks=2", sys.executable, "-m", "distexec", "run", "kalman.py", status=2)
    assert "started 2 ranks, but MPI sees 1" in err and "give srun --mpi=pmi" in err and not out


@pytest.mark.slow
def test_one_rank_of_mpiruns_may_run_inside_a_larger_step_of_slurm():
    assert distexec("run", EXAMPLES / "kalman.py", "--set=n=4", ranks=1, SLURM_STEP_NUM_TASKS="4").out
