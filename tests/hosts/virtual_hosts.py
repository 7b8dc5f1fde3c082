"""Several hosts on one Linux machine, joined by a switch that counts their bytes.

Each host has a name, a network interface, shared memory and a home folder of its own, and `ssh` leads from one to
another, so both MPIs start as on a cluster. The namespaces have no names and no route to the outside. They hang on a
pipe from this process: however it ends, the kernel removes them with all that runs in them.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(sys.executable).parent
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_COMPILERS = ("cc", "gcc", "clang")

_SSH = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host={folder}/$1
[ -f "$host/pid" ] || {{ echo "ssh: there is no host $1" >&2; exit 255; }}
shift
exec nsenter --target "$(cat "$host/pid")" --net --uts --ipc --mount taskset --cpu-list "$(cat "$host/cores")" \\
    env -i {environment} sh -c "cd; $*"
"""
_SWITCH = """
ip link add switch type bridge
ip link set switch up
mount --bind {folder}/names /etc/hosts
"""
# `setsid --fork` returns at once, and the substitution waits until the namespaces are there and their holder lets go.
_HOST = """
pid=$(unshare --net --uts --ipc --mount setsid --fork sh -c 'echo $$; exec sleep infinity >&- 2>&-')
echo "$pid" >{folder}/{name}/pid
ip link add {name} type veth peer name eth0 netns "$pid"
ip link set {name} master switch up
nsenter --target "$pid" --net --uts --mount sh -ec '
    hostname {name}
    ip address add {address}/24 dev eth0
    ip link set eth0 up
    ip link set lo up
    mount -t tmpfs shm /dev/shm
    mount --bind {folder}/{name}/home {folder}/home'
"""


class Unavailable(Exception):
    """This machine does not let namespaces be made. The message says why."""


class Traffic(NamedTuple):
    sent: int
    received: int


class Hosts:
    def __init__(self, names: Sequence[str], folder: Path, holder: int) -> None:
        self.names, self._folder, self._holder = names, folder, holder
        self.home = folder / "home"
        """The same path on each host, where it leads to that host's own files."""

    def files_of(self, host: str) -> Path:
        """The host's home, as seen from outside. Its caches are in `.cache`."""
        return self._folder / host / "home"

    def _at_switch(self, *command: str) -> list[str]:
        spaces = f"/proc/{self._holder}/ns"
        user = [f"--user={spaces}/user", "--preserve-credentials"] if os.geteuid() else []
        enter = f"--pid={spaces}/pid_for_children", f"--net={spaces}/net", f"--mount={spaces}/mnt"
        ending = "setpriv", "--pdeathsig", "TERM"  # nsenter passes on no signal
        return ["nsenter", *user, *enter, *ending, "env", f"PATH={_SYSTEM_PATH}", *command]

    def _ask_switch(self, *command: str) -> str:
        return subprocess.check_output(self._at_switch(*command), stdin=subprocess.DEVNULL, text=True, timeout=30)

    def on(self, host: str, *command: object) -> list[str]:
        """A command line that runs this on the host, in its home, with this Python's environment active."""
        path = f"PATH={self._folder}/bin:{PROGRAMS}:{_SYSTEM_PATH}"
        line = shlex.join(["exec", "env", path, *map(str, command)])
        return self._at_switch(str(self._folder / "bin" / "ssh"), host, line)

    def python(self, ranks: Sequence[int], *arguments: object) -> list[str]:
        """A command line that runs Python under `mpirun`, with so many ranks on the first host, the second, ..."""
        open_mpi = is_open_mpi()
        layout = ",".join(f"{name}:{count}" for name, count in zip(self.names, ranks) if count)
        flags = ["--host", layout, "--map-by", "slot", "--bind-to", "none"] if open_mpi else ["-hosts", layout]
        return self.on(self.names[0], "mpirun", *flags, "-n", sum(ranks), sys.executable, *arguments)

    def traffic(self) -> dict[str, Traffic]:
        """The bytes that have left and reached each host so far, headers included."""
        ports = {port["ifname"]: port["stats64"] for port in json.loads(self._ask_switch("ip", "-j", "-s", "link"))}
        return {name: Traffic(ports[name]["rx"]["bytes"], ports[name]["tx"]["bytes"]) for name in self.names}

    @contextmanager
    def counting(self) -> Iterator[dict[str, Traffic]]:
        """After the block, the dict holds the traffic during it."""
        before, during = self.traffic(), {}
        yield during
        for name, (sent, received) in self.traffic().items():
            during[name] = Traffic(sent - before[name].sent, received - before[name].received)

    def processes(self) -> list[str]:
        """The command lines of all that run on any host."""
        folders = Path(f"/proc/{self._holder}/root/proc").glob("[0-9]*")
        lines = (_command_line(folder) for folder in folders)
        return [line for line in lines if line not in ("", "cat", "sleep infinity")]

    def remove_compilers(self, host: str) -> None:
        paths = {os.path.realpath(path) for name in _COMPILERS if (path := shutil.which(name, path=_SYSTEM_PATH))}
        for path in paths:
            subprocess.run(self.on(host, "mount", "--bind", os.devnull, path), check=True, timeout=30)


def _command_line(process: Path) -> str:
    try:
        return (process / "cmdline").read_text().replace("\0", " ").strip()
    except OSError:  # it has just ended
        return ""


def is_open_mpi() -> bool:
    path = os.pathsep.join([str(PROGRAMS), os.environ["PATH"]])
    return Path(shutil.which("mpirun", path=path) or "").with_name("ompi_info").exists()


def _environment(folder: Path) -> dict[str, str]:
    return {
        "PATH": f"{folder}/bin:{_SYSTEM_PATH}",
        "HOME": f"{folder}/home",
        "TMPDIR": f"{folder}/home/.tmp",  # Open MPI names its files by host and process, which recur in each use
        "PYTHONPATH": str(ROOT),
        "DISTEXEC_CACHE": f"{folder}/home/.cache",
        "UCX_TLS": "tcp,self",  # or MPICH finds that the hosts share a kernel, and bypasses the link
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,sm,tcp",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    }


def _prepare(folder: Path, names: Sequence[str], megabits: int | None, pinned: bool) -> str:
    """Writes the hosts' files, and returns the script that makes the hosts."""
    addresses = {name: f"10.77.0.{number}" for number, name in enumerate(names, 1)}
    cores, quoted = sorted(os.sched_getaffinity(0)), shlex.quote(str(folder))
    for part in ("bin", "home", *(f"{name}/home/.tmp" for name in names)):
        (folder / part).mkdir(parents=True)
    (folder / "names").write_text("127.0.0.1 localhost\n" + "".join(f"{addresses[name]} {name}\n" for name in names))
    environment = shlex.join(f"{name}={value}" for name, value in _environment(folder).items())
    (folder / "bin" / "ssh").write_text(_SSH.format(folder=quoted, environment=environment))
    (folder / "bin" / "ssh").chmod(0o755)
    script = _SWITCH.format(folder=quoted)
    for number, name in enumerate(names):
        own = [cores[number % len(cores)]] if pinned else cores
        (folder / name / "cores").write_text(",".join(map(str, own)))
        script += _HOST.format(folder=quoted, name=name, address=addresses[name])
        if megabits:  # both ways, as on a cable
            limit = f"root tbf rate {megabits}mbit burst {megabits // 4}kb latency 20ms"
            script += f'tc qdisc add dev {name} {limit}\nnsenter -t "$pid" -n tc qdisc add dev eth0 {limit}\n'
            script += 'nsenter -t "$pid" -n ip route change 10.77.0.0/24 dev eth0 congctl cubic\n'  # Linux's default
    return script + "echo ready\nexec cat\n"


@contextmanager
def virtual_hosts(count: int, megabits: int | None = None, pinned: bool = False) -> Iterator[Hosts]:
    """`node1`, `node2`, ... With `megabits` each has a link of that speed, and with `pinned` one core."""
    needed = ("unshare", "nsenter", "setpriv", "taskset", "ip", "tc")
    if missing := [name for name in needed if not shutil.which(name, path=_SYSTEM_PATH)]:
        raise Unavailable(f"virtual hosts need {', '.join(missing)}, from Linux's util-linux and iproute2")
    names = [f"node{number}" for number in range(1, count + 1)]
    with tempfile.TemporaryDirectory(prefix="distexec-hosts-") as folder:
        script = _prepare(Path(folder), names, megabits, pinned)
        user = ["--map-root-user"] if os.geteuid() else []
        command = ["unshare", *user, "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec", script]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, env={"PATH": _SYSTEM_PATH}, text=True, **pipes) as holder:
            if holder.stdout.readline() != "ready\n":
                raise Unavailable(f"cannot make network namespaces here: {holder.stderr.read().strip()}")
            yield Hosts(names, Path(folder), holder.pid)
