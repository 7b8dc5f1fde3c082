"""The sections on whole programs that are run once."""

import sys
from importlib.util import find_spec
from statistics import geometric_mean

from bench import PROGRAMS, Bench, WrongResult
from figures import Figures, Target
from whole_programs import PEERS, Race, Run

MEANS = {"tuned": 2, "second": 1.6, "third": 1.6, "unseen": 1.6}
"""The target for each folder of `programs/`."""
SLOWEST_PEER = 4
"""Times NumPy's seconds, at which a peer is stopped."""
BARE_START = 0.2
"""About the seconds of `mpirun`, Python, NumPy and MPI, for the floor."""
IDLE_RANK = 80e6
TEN_TIMES_THE_WORK = {
    **{"antenna": {"n": 3160}, "components": {"n": 6_000_000, "d": 32}, "convection": {"steps": 3000}},
    **{"decoder": {"new": 150}, "gaussian_process": {"n": 7500}, "imaging": {"count": 1100}},
    **{"lattice_boltzmann": {"nx": 8000}, "option_paths": {"paths": 20_000_000}, "patterns": {"steps": 500}},
    **{"sensor_cleaning": {"n": 200_000_000}, "shallow_water": {"end": 0.12}, "soft_spheres": {"n": 6300, "box": 16.1}},
    **{"sparse_solver": {"n": 3160}, "association": {"variants": 160_000}, "groundwater": {"steps": 220}},
    **{"ising": {"n": 3800}, "seismic": {"n": 345}, "tomography": {"views": 2400}, "landscape": {"n": 3160}},
    **{"plasma": {"particles": 20_000_000}, "recommender": {"users": 30_000}, "waveguide": {"n": 3160}},
    **{"renderer": {"width": 3480, "height": 2530}, "absorption": {"lines": 30_000, "channels": 600_000}},
    **{"condensate": {"n": 1536}, "phylogeny": {"taxa": 480}, "soap_film": {"rings": 253, "around": 1518}},
    **{"survival": {"patients": 80_000}},
}
"""Roughly: by the size, where that fits in memory and NumPy's time follows it, and else by the rounds."""

Columns = dict[str, dict[str, float]]


def _right(name: str, run: Run) -> Run:
    if run.problem:
        raise WrongResult(f"{name}: {run.problem}")
    print(f"{name:20}{run.seconds:7.2f} s{run.peak_bytes / 1e6:7.0f} MB", file=sys.stderr)
    return run


def _race(bench: Bench, name: str, **keywords: float) -> tuple[Race, Run, Run]:
    race = Race(bench, name, **keywords)
    return race, _right(name, race.on_numpy()), _right(name, race.on_distexec(2))


def _add(columns: Columns, name: str, row: dict[str, float]) -> None:
    for heading, value in row.items():
        columns.setdefault(heading, {})[name] = value


def whole(bench: Bench) -> Figures | None:
    """NumPy runs before and after, and the quicker counts."""
    columns: Columns = {}
    targets = []
    for kind, mean in MEANS.items():
        gains = {}
        for name in (name for name in bench.programs if PROGRAMS[name].parent.name == kind):
            race, numpy, ours = _race(bench, name)
            seconds, where = min(numpy.seconds, race.on_numpy().seconds), ours.where
            gains[name] = seconds / ours.seconds
            row = {"NumPy, s": seconds, "distexec, s": ours.seconds, "Speed": gains[name]}
            row |= {"start": ours.seconds - sum(where.values()), "python": where["python"], "tracing": where["tracing"]}
            row |= {"plans": where["planning"] + where["compiling"], "computing": where["computing"] + where["waiting"]}
            row["Floor, s"] = BARE_START + row["python"] + row["computing"]
            _add(columns, name, row | {"Peak over NumPy's": (ours.peak_bytes - IDLE_RANK) / numpy.peak_bytes})
        if gains:
            columns["Speed"][f"**{kind}**"] = geometric_mean(gains.values())
            targets.append(Target(f"Speed, {kind}, geometric mean", geometric_mean(gains.values()), "at least", mean))
            targets.append(Target(f"Speed, {kind}, at worst", min(gains.values()), "at least", 1))
    if not columns:
        return None
    order = [
        row for kind in MEANS for row in (*(x for x in PROGRAMS if PROGRAMS[x].parent.name == kind), f"**{kind}**")
    ]
    columns["NumPy, s"] = {row: columns["NumPy, s"].get(row) for row in order if row in columns["Speed"]}
    return Figures("Whole programs, run once", targets, columns, rows="Program")


def whole_peers(bench: Bench) -> Figures | None:
    columns: Columns = {}
    peers = [peer for name, peer in PEERS.items() if name in bench.peer_names and find_spec(peer.needs)]
    for name in bench.programs if peers else ():
        race, numpy, ours = _race(bench, name)
        _add(columns, name, {"distexec": numpy.seconds / ours.seconds})
        for peer in peers:
            run = race.on_peer(peer, SLOWEST_PEER * numpy.seconds)
            print(f"{name:20}{peer.label:14}{run.problem or f'{run.seconds:.2f} s'}", file=sys.stderr)
            _add(columns, name, {peer.label: None if run.problem else numpy.seconds / run.seconds})
    return Figures("Peers on whole programs", [], columns, rows="Program") if columns else None


def tenfold(bench: Bench) -> Figures | None:
    columns: Columns = {}
    for name in (name for name in bench.programs if name in TEN_TIMES_THE_WORK):
        (_, numpy, ours), (_, more_numpy, more) = _race(bench, name), _race(bench, name, **TEN_TIMES_THE_WORK[name])
        row = {"Speed": more_numpy.seconds / more.seconds, "NumPy, MB": more_numpy.peak_bytes / 1e6}
        row["Rank 0, MB"] = more.peak_bytes / 1e6
        row["Growth of time over NumPy's"] = more.seconds / ours.seconds / (more_numpy.seconds / numpy.seconds)
        row["Peak over NumPy's"] = (more.peak_bytes - IDLE_RANK) / more_numpy.peak_bytes
        _add(columns, name, row)
    targets = [Target(f"{what}, at worst", max(columns[what].values()), "at most", 1) for what in list(columns)[-2:]]
    return Figures("Whole programs at ten times the work", targets, columns, rows="Program") if columns else None
