"""What a run's planner starts from, and what is kept of its work: devices, profile, plans and statistics."""

import argparse
import json
from typing import Any

from distexec.api import session
from distexec.api.jit import Jitted
from distexec.cli.outputs import Outputs
from distexec.errors import UsageError
from distexec.files.atomic import atomic_write
from distexec.planning.tiers import Tier


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plan", metavar="FILE.json", help="use a saved plan")
    parser.add_argument("--save-plan", metavar="FILE.json", help="save the plans of all the segments that ran")
    parser.add_argument("--stats", metavar="FILE.json", help="save times, tasks and bytes")
    parser.add_argument("--reproducible", action="store_true", help="the same bits at every run on as many ranks")
    meaning = "auto uses GPUs where they pay; cpu never does; gpu runs on them all that they can run"
    parser.add_argument("--devices", choices=("auto", "cpu", "gpu"), default="auto", help=meaning)


def destinations(options: argparse.Namespace) -> dict[str, str | None]:
    return {"--stats": options.stats, "--save-plan": options.save_plan}


def prepare(options: argparse.Namespace) -> None:
    """Before the first call."""
    if options.reproducible and options.devices == "gpu":
        raise UsageError("--reproducible keeps to the CPUs, so it cannot go with --devices gpu")
    session.current().use_devices(options.devices)
    if options.profile is not None:
        session.current().use_profile(options.profile)
    if options.plan is not None or options.save_plan:
        session.current().engine.lowest_tier, planner = Tier.SEARCHED, session.current().planner
        if options.plan is not None:
            planner.saved.read(options.plan, planner.network)
        planner.saved.recorded = [] if options.save_plan else None


def write(options: argparse.Namespace, step: Jitted[..., Any], outputs: Outputs) -> None:
    if options.save_plan:
        planner = session.current().planner
        with outputs.writing(options.save_plan):
            planner.saved.write(options.save_plan, planner.network)
    if options.stats:
        with outputs.writing(options.stats), atomic_write(options.stats) as file:
            file.write(json.dumps(step.stats, indent=1).encode() + b"\n")
