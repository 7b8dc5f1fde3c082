"""The `doctor` command. A fault would stop a run, and gives status 2; a warning costs speed."""

import argparse
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from distexec.api import session
from distexec.files.text import describe_numbers
from distexec.gpu.discovery import find_gpus
from distexec.ops.cores import shares_of_cores
from distexec.report.wording import counted
from distexec.runtime.cluster import Cluster
from distexec.runtime.launcher import is_open_mpi, mismatch, short_name, was_launched
from distexec.runtime.survey import RankSetup, output_of, survey

OK, WARNING, FAULT = "ok", "warning", "fault"


class Check(NamedTuple):
    level: str
    text: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(options: argparse.Namespace) -> int:
    """If the ranks were refused, this is rank 0 alone, and `options.refusal` says why."""
    cluster = session.current().cluster
    ranks = cluster.everywhere(survey)
    topics: dict[str, Iterable[Check]] = {
        "MPI": [Check(FAULT, str(options.refusal))] if options.refusal else [_mpi(ranks)],
        "versions": _versions(ranks),
        "binding": [] if options.refusal else _binding(ranks),
        "BLAS": _blas(ranks),
        "compiler": _of_each(ranks, _compiler),
        "cache": _of_each(ranks, _cache),
        "GPUs": _gpus(cluster),
    }
    findings = [(topic, finding) for topic, found in topics.items() for finding in found]
    for topic, (level, text) in findings:
        print(f"{level:8} {topic:9} {text}")
    return 2 if any(finding.level == FAULT for _, finding in findings) else 0


def _mpi(ranks: Sequence[RankSetup]) -> Check:
    library = ranks[0].library
    if was_launched():
        hosts = counted(len({rank.host for rank in ranks}), "host")
        return Check(OK, f"{short_name(library or 'MPI')} joins {counted(len(ranks), 'rank')} on {hosts}")
    cure = "load your cluster's MPI module, or install distexec's extra mpich or openmpi"
    if library is None:
        return Check(FAULT, f"found no MPI library, so only one rank can run: {cure}")
    path = shutil.which("mpirun") or shutil.which("mpiexec")
    if path is None or (launcher := output_of(path, "--version")) is None:
        return Check(WARNING, f"found {short_name(library)}, but no working mpirun on PATH; srun may do instead")
    if is_open_mpi(launcher) != is_open_mpi(library):
        return Check(FAULT, f"{path}: {mismatch('Open MPI' if is_open_mpi(launcher) else 'MPICH', library)}")
    return Check(OK, f"{short_name(library)}, with {path}; run doctor under it to check the ranks")


def _versions(ranks: Sequence[RankSetup]) -> Iterator[Check]:
    versions = [rank.versions | ({"MPI": short_name(rank.library)} if rank.library else {}) for rank in ranks]
    alike = []
    for name in versions[0]:
        found = _ranks_by(own.get(name, "none") for own in versions)
        if len(found) > 1:
            differing = "; ".join(f"{version} on {_named(numbers)}" for version, numbers in found.items())
            yield Check(WARNING, f"{name} is {differing}: install the same on each host")
        elif name != "MPI":
            alike.append(f"{name} {versions[0][name]}")
    yield Check(OK, ", ".join(alike))


def _binding(ranks: Sequence[RankSetup]) -> Iterator[Check]:
    for host, numbers in _ranks_by(rank.host for rank in ranks).items():
        used = frozenset().union(*(ranks[n].cores for n in numbers))
        idle = frozenset().union(*(ranks[n].allotted_cores for n in numbers)) - used
        place = f"{host} has {_named(numbers)} on {_named(sorted(used), 'core')}"
        if idle:
            cure = "start a rank for each core, or unbind them (mpirun --bind-to none, srun --cpu-bind=none)"
            yield Check(WARNING, f"{place}, bound so as to leave {_named(sorted(idle), 'core')} idle: {cure}")
        elif len(numbers) > len(used):
            yield Check(WARNING, f"{place}: more ranks than cores take turns, so start {len(used)} there")
        else:
            yield Check(OK, place)


def _blas(ranks: Sequence[RankSetup]) -> Iterator[Check]:
    def finding(rank: RankSetup, share: int) -> Check:
        if not rank.blas:
            return Check(WARNING, "found no library whose threads can be shared out: set OMP_NUM_THREADS yourself")
        threads = min(share, *rank.blas.values())
        text = f"{', '.join(sorted(rank.blas))}, with {counted(threads, 'thread')} a rank"
        if threads < share:
            return Check(WARNING, f"{text} where {share} fit: unset OMP_NUM_THREADS and its like, or add ranks")
        return Check(OK, text)

    shares = shares_of_cores([rank.allowance for rank in ranks])
    return _merged(list(map(finding, ranks, shares)))


def _compiler(rank: RankSetup) -> Check:
    if rank.compiler_problem:
        return Check(WARNING, f"{rank.compiler_problem}, so fused operations run as NumPy; CC names the compiler")
    return Check(OK, f"{rank.compiler} builds kernels")


def _cache(rank: RankSetup) -> Check:
    if rank.cache_problem:
        return Check(WARNING, f"{rank.cache_problem}, so each run starts afresh; DISTEXEC_CACHE names another folder")
    return Check(OK, rank.cache)


def _gpus(cluster: Cluster) -> Iterator[Check]:
    findings, by_host = find_gpus(cluster), {}
    for host, numbers in _ranks_by(cluster.hosts).items():
        own = [finding for finding in findings if finding.rank in numbers]
        names = ", ".join(f"{card.name} ({card.memory / 1e9:.0f} GB usable)" for x in own for card in x.cards)
        faults = [finding.obstacle for finding in own if finding.is_fault]
        text = "; ".join([names, *faults[:1]]) if names else f"none in use: {(faults or [own[0].obstacle])[0]}"
        by_host[host] = Check(WARNING if faults else OK, text)
    return _merged([by_host[host] for host in cluster.hosts])


def _of_each(ranks: Sequence[RankSetup], check: Callable[[RankSetup], Check]) -> Iterator[Check]:
    return _merged(list(map(check, ranks)))


def _merged(findings: Sequence[Check]) -> Iterator[Check]:
    """Given one for each rank. Ranks are named only where they differ."""
    levels, found = {text: level for level, text in findings}, _ranks_by(text for _, text in findings)
    for text, numbers in found.items():
        yield Check(levels[text], text if len(found) == 1 else f"{_named(numbers)}: {text}")


def _ranks_by(values: Iterable[str]) -> dict[str, list[int]]:
    ranks = defaultdict(list)
    for rank, value in enumerate(values):
        ranks[value].append(rank)
    return ranks


def _named(numbers: Sequence[int], noun: str = "rank") -> str:
    """As in `ranks 0-3, 8`, with none left out."""
    return describe_numbers(noun, numbers, at_most=len(numbers))
