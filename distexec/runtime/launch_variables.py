"""The variables by which a launcher makes a process a rank, and keeping them from that rank's subprocesses.

Nothing tells a subprocess from a rank behind a wrapper such as `sh`, but that MPI has started above it. So the process
that starts MPI takes the variables out of its environment.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping

from distexec.runtime.slurm import stray_prefixes

_DESCRIBING = re.compile(
    r"PMIX?_RANK|PMI_SIZE|MPI_LOCAL(NRANKS|RANKID)|OMPI_(COMM_)?WORLD_\w+|OMPI_UNIVERSE_SIZE"
    r"|SLURM_(STEP\w+|PROCID|LOCALID|NODEID|GTIDS|TASK_PID)"
)
"""Programs read these too, as to name a log."""
_CONNECTING = re.compile(
    r"PMI_\w+|PMIX_(?!MCA_|(INSTALL_)?PREFIX)\w+|SLURM_PMI\w+|HYDI_\w+|PRTE_(LAUNCHED|SHARED_FS)"
    r"|OMPI_(APP_CTX_NUM_PROCS|ARGV|COMMAND|FILE_LOCATION|FIRST_RANKS|NUM_APP_CTX|PARENT_PORT)"
    r"|OMPI_MCA_(num_procs|initial_wdir|ess\w*|pmix|orte_(ess_\w+|\w+_uri|\w+_session_dir|launch|app_num|num_nodes))"
)
"""Not the user's settings, such as OMPI_MCA_btl, nor those of Slurm's job as a whole."""
_LEFT_BY_A_RANK = "DISTEXEC_RANK_VARIABLES"
"""A digest of those that a rank left in `os.environ`. Another launcher below it would change them."""

_own: dict[str, str] | None = None
"""Kept from before the first were withdrawn."""


def launch_variables() -> Mapping[str, str]:
    """Those that were meant for this process."""
    if _own is not None:
        return _own
    if _are_inherited():
        return {}
    stray = stray_prefixes(present := _present())
    return {name: text for name, text in present.items() if not name.startswith(stray)}


def withdraw_stray() -> None:
    """Those that were meant for another process. Before MPI starts, which would take them for its own."""
    global _own
    if _own is None:
        _own = dict(launch_variables())
        if _are_inherited():
            for name in [*_present(), _LEFT_BY_A_RANK]:
                del os.environ[name]
        _remove(_present().keys() - _own.keys())


def withdraw() -> None:
    """All the rest, once MPI has started."""
    _remove(_present())
    if _present():
        os.environ[_LEFT_BY_A_RANK] = _digest()
        os.unsetenv(_LEFT_BY_A_RANK)


def _remove(names: Iterable[str]) -> None:
    """Those that describe the rank stay in `os.environ`, which only `env=` passes on."""
    for name in names:
        if _DESCRIBING.fullmatch(name):
            os.unsetenv(name)
        else:
            del os.environ[name]


def _present() -> dict[str, str]:
    return {
        name: text for name, text in os.environ.items() if _DESCRIBING.fullmatch(name) or _CONNECTING.fullmatch(name)
    }


def _digest() -> str:
    return hashlib.sha256(ascii(sorted(_present().items())).encode()).hexdigest()[:16]


def _are_inherited() -> bool:
    return _LEFT_BY_A_RANK in os.environ and os.environ[_LEFT_BY_A_RANK] == _digest()
