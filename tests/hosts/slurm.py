"""A real Slurm on virtual hosts. Its daemons end with them."""

import os
import shutil

import pytest
from launching import eventually, launch

_SETTINGS = """
ClusterName=test
SlurmctldHost=node1
SlurmUser=root
AuthInfo=socket={shared}/munge
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/slurmd.log
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
NodeName={nodes} CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""


def start_slurm(hosts, shared, site=""):
    """Each host becomes a node with two CPUs. Returns the start of a command that uses this Slurm."""
    if os.geteuid() or not all(shutil.which(name, path="/usr/sbin") for name in ("munged", "slurmctld", "slurmd")):
        pytest.skip("it needs root, and Debian's slurm-wlm and munge")
    settings, key = shared / "slurm.conf", shared / "munge.key"
    settings.write_text(_SETTINGS.format(shared=shared, home=hosts.home, nodes=",".join(hosts.names)) + site)
    key.touch(0o600)
    key.write_bytes(os.urandom(128))
    files = (f"--{kind}-file={shared}/munge.{kind}" for kind in ("key", "pid", "log", "seed"))
    launch(*hosts.on("node1", "munged", "--force", f"--socket={shared}/munge", *files))
    configured = "env", f"SLURM_CONF={settings}"
    launch(*hosts.on("node1", *configured, "slurmctld"))
    for host in hosts.names:
        launch(*hosts.on(host, *configured, "slurmd"))
    states = hosts.on("node1", *configured, "sinfo", "--noheader", "--format=%T")
    assert eventually(lambda: launch(*states).out == "idle\n"), (hosts.files_of("node1") / "slurmctld.log").read_text()
    return configured
