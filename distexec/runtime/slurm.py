"""Whether the variables of a step of Slurm's make this process a rank.

They reach far more than the step's tasks: what is typed into its shell, the ranks of an `mpirun` that starts its
helpers by `srun`, and the steps and jobs that are started from it. Those would wait for peers that never come.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path

_SET_BY_MPIRUN = {"MPI_LOCALNRANKS", "OMPI_COMM_WORLD_SIZE"}


def stray_prefixes(variables: Mapping[str, str]) -> tuple[str, ...]:
    """Of the names of the launch variables that Slurm has set for some other process."""
    if "SLURM_STEP_ID" not in variables:
        return ()
    pmix_step = re.fullmatch(r"slurm\.pmix\.(\d+\.\d+)", variables.get("PMIX_NAMESPACE", ""))
    pmi_step = re.fullmatch(r"(\d+\.\d+)", variables.get("PMI_JOBID", ""))
    if variables.keys() & _SET_BY_MPIRUN:
        return ("PMIX_",) if pmix_step else ()
    if ("PMIX_NAMESPACE" in variables and not pmix_step) or ("PMI_SIZE" in variables and not pmi_step):
        return ()  # of yet another launcher
    if not _has_peers(variables):
        return "PMI_", "PMIX_", "SLURM_"
    if "SLURM_HET_SIZE" in os.environ:  # its parts have job numbers of their own
        return ()
    own = f"{os.environ.get('SLURM_JOB_ID')}.{variables['SLURM_STEP_ID']}"
    return tuple(prefix for prefix, step in (("PMIX_", pmix_step), ("PMI_", pmi_step)) if step and step[1] != own)


def _has_peers(variables: Mapping[str, str]) -> bool:
    """Whether other tasks run this program too."""
    if variables.get("SLURM_STEP_NUM_TASKS") == variables.get("PMI_SIZE", "1") == "1":
        return False
    may_be_typed = "SLURM_PTY_PORT" in os.environ
    try:
        task = int(variables["SLURM_TASK_PID"])
        if b"/slurm_script\0" in Path(f"/proc/{task}/cmdline").read_bytes():  # a batch job, submitted from a step
            return False
        # Unlike a wrapper, an interactive shell gives each command a process group of its own.
        return not (
            may_be_typed
            and os.getpgid(task) != os.getpgrp()
            and os.readlink(f"/proc/{task}/fd/0").startswith("/dev/pts/")
        )
    except (KeyError, ValueError, OSError):  # a container hides the task
        return not (may_be_typed and os.isatty(0))
