"""The `explain` command: what the compiler makes of a model, without running it."""

import argparse
from collections import Counter
from pathlib import Path

from distexec.api import session
from distexec.api.peek import peek
from distexec.api.planning import Settings, boundary_of
from distexec.cli.model_file import add_model_arguments, load_models
from distexec.graph.export import to_text
from distexec.kernels.kernel import kernels_in
from distexec.rewrite.passes import rewrites, select, up_to
from distexec.tile.placement import Goal, place
from distexec.tile.tasks import Holding, Piece


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL.py")
    add_model_arguments(parser)
    parser.add_argument(
        "--after", metavar="PASS", help="print only the graph after this pass or stage, or after 'trace'"
    )
    parser.add_argument("--source", action="store_true", help="print the kernels' C too")


def run(options: argparse.Namespace) -> int:
    from distexec.report.summary import duration

    passes = list(Settings(select(options.mode)).usable_passes(session.current().engine.profile))
    if options.after:
        passes = up_to(passes, options.after)
    (model,) = load_models([options.model], options.set, options.inputs)
    structure, graph, stopped_at = peek(model.function, (), model.arguments)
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

    profile, scalars = session.current().engine.profile, structure.scalars()
    holdings = {n: Holding((Piece.on_host(x.type.shape),)) for n, x in enumerate(structure.inputs) if n not in scalars}
    boundary = boundary_of(graph, structure, holdings, len(profile.ranks))
    placement = place(graph, boundary, profile, Goal(options.scheduler, options.spread))
    print(f"\n# Tiling and placement, predicted to take {duration(placement.seconds)}")
    for number in placement.order:
        task = placement.tiled.tasks[number]
        writes = ", ".join(f"v{value}{view.footprint()}" for value, view in task.outputs)
        line = f"{Path(task.source.file).name}:{task.source.line}"
        print(f"rank {placement.rank[number]}: {writes} = {task.op.name}  # {line}")
    return 0
