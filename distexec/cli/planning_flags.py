"""The flags by which `run`, `plan` and `explain` describe the cluster to plan for."""

import argparse

from distexec.api.planning import Settings
from distexec.files.sizes import parse_size
from distexec.rewrite.passes import select


def add_planning_arguments(parser: argparse.ArgumentParser, needs_profile: bool = False) -> None:
    parser.add_argument("--profile", metavar="FILE.json", required=needs_profile, help="a saved calibration")
    parser.add_argument("--memory-limit", metavar="SIZE", help="for the arrays on each rank, as in 2GB or 512MiB")


def settings_of(options: argparse.Namespace) -> Settings:
    limit = None if options.memory_limit is None else parse_size(options.memory_limit)
    return Settings(select(options.mode), options.scheduler, options.spread, memory_limit=limit)
