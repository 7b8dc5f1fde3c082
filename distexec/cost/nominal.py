"""A profile that takes no time to get, and is the same at every run."""

from collections.abc import Sequence

from distexec.cost.profile import Profile, Rank, Rates
from distexec.ops.rates import NOMINAL_RATES

_SERIAL_KINDS = ("call", "task")
_THREADED_EXPONENT = 0.85
"""Threads share caches and wait for each other, so n of them are taken to be n to this power times as fast as one."""
_ROUND_TRIP = 2e-4


def nominal_profile(hosts: Sequence[str], memories: Sequence[int], shares: Sequence[int], alone: int) -> Profile:
    """By rank: its host, that host's memory, and its threads. Rank 0 has `alone` threads while the others sleep."""
    ranks = tuple(
        Rank(host, _on_threads(threads), memory // hosts.count(host))
        for host, memory, threads in zip(hosts, memories, shares)
    )
    return Profile(ranks, Rank(hosts[0], _on_threads(alone), ranks[0].memory, role="alone"), (), _ROUND_TRIP)


def _on_threads(threads: int) -> Rates:
    speed = threads**_THREADED_EXPONENT
    return {kind: rate if kind in _SERIAL_KINDS else rate / speed for kind, rate in NOMINAL_RATES.items()}
