"""Fitting a profile to other ranks than those it was measured on."""

from collections.abc import Sequence
from dataclasses import replace

from distexec.cost.profile import Profile


class Misfit(Exception):
    """Says what differs, as the rest of a sentence that starts with the profile's name."""


def matched(profile: Profile, hosts: Sequence[str]) -> Profile:
    """For MPI ranks on these hosts."""
    if len(profile.ranks) != len(hosts):
        raise Misfit(f"describes {len(profile.ranks)} ranks, not these {len(hosts)}")
    return profile


def resized(profile: Profile, ranks: int) -> Profile:
    """This many MPI ranks of the same kind."""
    return replace(profile, ranks=tuple(profile.ranks[n % len(profile.ranks)] for n in range(ranks)))
