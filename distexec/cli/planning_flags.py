"""The flags that say how to compile, and which cluster to plan for."""

import argparse

from distexec.files.sizes import parse_size
from distexec.planning.settings import USUAL_MODE, Settings, checked_scheduler, passes_of


def add_compiler_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--mode", default=USUAL_MODE, help="fast_run, fast_compile, stabilize or none; then ,+PASS or ,-PASS"
    )
    parser.add_argument("--scheduler", default="auto", help="auto, heft, cpop, peft, blevel, cluster or exact")
    parser.add_argument("--spread", action="store_true", help="tile and use every rank even where one would be faster")


def add_planning_arguments(parser: argparse.ArgumentParser, needs_profile: bool = False) -> None:
    parser.add_argument("--profile", metavar="FILE.json", required=needs_profile, help="a saved calibration")
    parser.add_argument("--memory-limit", metavar="SIZE", help="for the arrays on each rank, as in 2GB or 512MiB")


def settings_of(options: argparse.Namespace) -> Settings:
    limit = None if options.memory_limit is None else parse_size(options.memory_limit)
    scheduler, reproducible = checked_scheduler(options.scheduler), getattr(options, "reproducible", False)
    return Settings(passes_of(options.mode), scheduler, options.spread, memory_limit=limit, reproducible=reproducible)
