"""The `explain` command: what the compiler makes of a model, without running it."""

import argparse
import itertools
from collections import Counter
from pathlib import Path

from distexec.api import session
from distexec.cli.destinations import check_destinations
from distexec.cli.model_file import add_model_arguments, input_files, load_models, model_files
from distexec.cli.outputs import Outputs
from distexec.cli.planning_flags import add_planning_arguments, settings_of
from distexec.cost.profile_file import read_profile
from distexec.files.atomic import atomic_write
from distexec.graph.export import to_text
from distexec.kernels.kernel import kernels_in
from distexec.planning.forecast import forecast
from distexec.planning.peek import peek
from distexec.report.wording import duration, size
from distexec.rewrite.passes import rewrites, up_to, usable
from distexec.tile.boxes import sizes
from distexec.tile.network import Network
from distexec.tile.placement import Placement
from distexec.tile.redistribute import Redistribute
from distexec.tile.staging import Move


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL.py")
    add_model_arguments(parser)
    add_planning_arguments(parser)
    parser.add_argument("--dot", metavar="FILE.dot", help="write the partitioned graph, for Graphviz")
    parser.add_argument(
        "--after", metavar="PASS", help="print only the graph after this pass or stage, or after 'trace'"
    )
    parser.add_argument("--source", action="store_true", help="print the kernels' C too")


def run(options: argparse.Namespace) -> int:
    sources = {"the profile": options.profile} | model_files([options.model]) | input_files(options.inputs)
    check_destinations({"--dot": options.dot}, sources)
    profile = session.current().planner.profile if options.profile is None else read_profile(options.profile)
    settings = settings_of(options)
    passes = usable(settings.passes, profile, settings.spread)
    if options.after:
        passes = up_to(passes, options.after)
    (model,) = load_models([options.model], options.set, options.inputs, settings.memory_limit)
    _, graph, stopped_at = peek(model.function, (), model.arguments)
    if stopped_at:
        print(f"# This goes as far as {stopped_at}, where Python needs a value.")
    fired = [f"traced: {len(graph.nodes)} operations"]
    for applied, graph in rewrites(graph, passes):  # noqa: B020
        fired.append(f"{applied.name}: {len(graph.nodes)}")
    if options.after:
        print(to_text(graph))
        return 0
    print("# Rewrites that fired", *fired, "\n# Graph", to_text(graph), "\n# Kernels", sep="\n")
    for kernel, count in Counter(kernels_in(node.op for node in graph.nodes)).items():
        print(f"{count} x {kernel.name}", *[kernel.source] * options.source, sep="\n")

    planner, plans, *_ = forecast(model.function, model.arguments, profile, settings)
    for plan, count in Counter(plans).items():
        _print_placement(plan.placement, planner.network, count)
    outputs = Outputs()
    if options.dot:
        from distexec.report.dot import to_dot

        with outputs.writing(options.dot), atomic_write(options.dot) as file:
            file.write((to_dot(plans[0].placement) if plans else "digraph {}\n").encode())
    return outputs.status


def _print_placement(placement: Placement, network: Network, count: int) -> None:
    times = f", {count} times" if count > 1 else ""
    print(f"\n# Tiling and placement, predicted to take {duration(placement.seconds)}{times}")
    tasks = iter(placement.tasks)
    for action in (action for stage in placement.stages for action in stage):
        if isinstance(action, Move):
            print(f"v{action.value} moves {_how(action.redistribute)}")
            continue
        for task in itertools.islice(tasks, len(action.tiling.tiles)):
            where = f"{'GPU of ' * network.is_gpu(task.rank)}rank {network.driver[task.rank]}"
            print(f"{where}: {task.writes} = {task.op.name}  # {Path(task.source.file).name}:{task.source.line}")


def _how(redistribute: Redistribute) -> str:
    count = sum(len(hop.senders) for hop in redistribute.hops)
    nbytes = sum(int(sizes(hop.arrivals.boxes).sum()) for hop in redistribute.hops) * redistribute.itemsize
    return f"{redistribute.method.value}: {size(nbytes)} in {count:,} message{'s' * (count != 1)}"
