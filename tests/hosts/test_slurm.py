"""Each way to start under Slurm works, or stops at once and names the cure. The site's default is PMIx."""

import re
import shlex
import subprocess

import pytest
from launching import ROOT, SECONDS, eventually, launch
from slurm import start_slurm
from virtual_hosts import is_open_mpi

pytestmark = pytest.mark.slow
SITE = "MpiDefault=pmix\nLaunchParameters=use_interactive_step\n"
FITTING = "pmix" if is_open_mpi() else "pmi2"
SCRIPT = "python -m distexec script size.py"
SIZE = """
import sys, distexec
from distexec.api.session import current
if sys.argv[1:]:
    distexec.init(ranks=int(sys.argv[1]))
print("ranks:", current().size)
"""


@pytest.fixture(scope="module")
def on_the_node(one_host, tmp_path_factory):
    configured = start_slurm(one_host, tmp_path_factory.mktemp("slurm"), SITE)
    (one_host.files_of("node1") / "size.py").write_text(SIZE)
    return lambda *command: one_host.on("node1", *configured, *command)


def typed(shell, *lines):
    """What appears on a terminal while these are typed into the shell."""
    keys = "".join(f"{line}; echo status=$?; " for line in lines) + "exit\n"
    with subprocess.Popen(shell, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as terminal:
        try:
            terminal.stdin.write(keys)
            terminal.stdin.flush()  # and it stays open, since its end would be typed too
            terminal.wait(SECONDS)
            return terminal.stdout.read()
        finally:
            terminal.terminate()


def in_terminal(*command):
    return "script", "--quiet", "--command", shlex.join(["env", "SHELL=/bin/sh", *command]), "/dev/null"


def outcomes(screen):
    return re.findall(r"ranks: \d|status=\d+", screen)


def test_a_batch_job_runs_a_script(on_the_node, one_host):
    launch(*on_the_node("sbatch", "--ntasks=2", "--output=log", ROOT / "launch" / "slurm.sh", "script", "size.py"))
    assert eventually(lambda: not launch(*on_the_node("squeue", "--noheader")).out)
    assert outcomes(log := (one_host.files_of("node1") / "log").read_text()) == ["ranks: 2"], log


def test_srun_works_with_the_plugin_that_fits_and_names_that_otherwise(on_the_node):
    assert launch(*on_the_node("srun", f"--mpi={FITTING}", "-n2", *SCRIPT.split())).out == "ranks: 2\n"
    other = "pmi2" if is_open_mpi() else "pmix"
    out, err = launch(*on_the_node("srun", f"--mpi={other}", "-n2", "python", "-m", "distexec", "doctor"), status=2)
    assert f"give srun --mpi={FITTING}" in out + err


@pytest.mark.parametrize(("tasks", "plugin"), [(1, "pmix"), (2, "pmix"), (2, "pmi2")])
def test_what_is_typed_into_a_steps_shell_is_no_rank_of_the_step(on_the_node, tasks, plugin):
    shell = on_the_node(*in_terminal("srun", f"--mpi={plugin}", f"-n{tasks}", "--pty", "sh"))
    screen = typed(shell, SCRIPT, "python size.py 2")
    assert outcomes(screen) == ["ranks: 1", "status=0", "ranks: 2", "status=0"], screen


def test_steps_from_the_shell_of_an_allocation(on_the_node):
    lines = f"srun --mpi=none {SCRIPT}", f"srun --mpi={FITTING} {SCRIPT}", f"{ROOT}/launch/slurm.sh script size.py"
    screen = typed(on_the_node(*in_terminal("salloc", "-n2")), *lines)
    assert outcomes(screen) == ["status=2", *["ranks: 2", "status=0"] * 2], screen
    assert f"give srun --mpi={FITTING}" in screen
