"""What `plan --launch` writes starts each rank where the plan has it."""

import json
import sys

import pytest
from launching import EXAMPLES, launch
from virtual_hosts import is_open_mpi

from distexec.cli.launch_files import write_launch_files
from distexec.errors import UsageError

WHO = """
import json, socket, sys
from mpi4py.MPI import COMM_WORLD
if everyone := COMM_WORLD.gather([socket.gethostname(), *sys.argv[1:]]):
    print(json.dumps(everyone))
"""


def test_the_files_keep_the_order_of_the_ranks(tmp_path):
    folder = tmp_path / "new" / "launch"
    said = write_launch_files(folder, ["b", "b", "a.example", "b"], ["-m", "distexec", "run", "my model.py"])
    assert (folder / "mpich.hosts").read_text() == "b:2\na.example:1\nb:1\n"
    assert (folder / "openmpi.hosts").read_text() == "b slots=3\na.example slots=1\n"
    assert (folder / "openmpi.ranks").read_text().splitlines()[2:] == ["rank 2=a.example", "rank 3=b"]
    assert said.count(" -n 4 ") == said.count(" -m distexec run 'my model.py'") == 2


@pytest.mark.parametrize("host", ["", "two words", "a:4", "a\nb", "a\n", "-v", "$(date)", "a#b", "a,b", "nœud"])
def test_a_name_that_a_hostfile_would_misread_is_refused(tmp_path, host):
    with pytest.raises(UsageError, match="a hostfile cannot name"):
        write_launch_files(tmp_path, ["fine", host], [])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("folder", ["a,b", "a:b", "file", "file/inside", "."])
def test_an_unusable_folder_is_refused_and_left_alone(tmp_path, folder):
    (tmp_path / "file").touch()
    (tmp_path / "openmpi.sh").mkdir()
    with pytest.raises(UsageError, match="folder"):
        write_launch_files(tmp_path / folder, ["a"], [])
    assert {path.name for path in tmp_path.iterdir()} == {"file", "openmpi.sh"}


@pytest.mark.slow
@pytest.mark.parametrize("how", ["printed", "saved"])
def test_the_command_reproduces_the_layout_and_the_arguments(hosts, monkeypatch, how):
    layout, folder = ["node2", "node1", "node1", "node3", "node2"], "-it's $HOME=here"
    arguments = ["--set=name='a b'", "$(date); *", '"', "-n"]
    monkeypatch.chdir(hosts.files_of("node1"))
    said = write_launch_files(folder, layout, ["-c", WHO, *arguments])
    printed = said.partition("with MPICH:")[2].split("with Open MPI 5:")[is_open_mpi()]
    saved = f"./{folder}/{'openmpi' if is_open_mpi() else 'mpich'}.sh"
    out, _ = launch(*hosts.on("node1", "sh", *(["-c", printed] if how == "printed" else [saved])))
    assert json.loads(out) == [[host, *arguments] for host in layout]


@pytest.mark.slow
def test_a_plan_made_without_mpi_runs_as_its_launch_files_say(hosts):
    launch(*hosts.python((1, 2), "-m", "distexec", "calibrate", "--output=cluster.json"))
    flags = "--set=n=40", "--spread", "--profile=cluster.json", "--output=plan.json", "--launch=experiment"
    launch(*hosts.on("node1", sys.executable, "-m", "distexec", "plan", EXAMPLES / "kalman.py", *flags))
    script = f"experiment/{'openmpi' if is_open_mpi() else 'mpich'}.sh"
    out, err = launch(*hosts.on("node1", "sh", script, "--check", "--stats=planned.json"))
    stats = json.loads((hosts.files_of("node1") / "planned.json").read_text())
    assert "check passed" in out and "afresh" not in err, err
    assert [rank["host"] for rank in stats["ranks"] if rank["tasks"]] == ["node1", "node2", "node2"]
