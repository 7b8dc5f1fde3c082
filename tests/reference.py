"""A runner that hands each segment to the reference interpreter, to test tracing apart from all later stages."""

import numpy as np

import distexec.functions  # noqa: F401
from distexec.graph.reference import check
from distexec.trace.invocation import Invocation
from distexec.trace.segment import StepFailed
from distexec.trace.structure import Structure
from distexec.trace.tracer import Tracer


class ReferenceRunner:
    spread = True

    def __init__(self):
        self.graphs = []

    def run(self, segment):
        structure = Structure(segment)
        graph = structure.graph()
        check(graph)
        self.graphs.append(graph)
        values = {n: value.host if value.remote is None else value.remote for n, value in enumerate(structure.inputs)}
        for node in graph.nodes:
            results = [np.empty(*graph.types[value]) for value in node.outputs]
            try:
                with np.errstate(all="ignore"):
                    node.op.run([view.apply(values[value]) for value, view in node.inputs], results)
            except Exception as error:
                raise StepFailed(segment.steps[node.source.step], error) from None
            values.update(zip(node.outputs, results))
        for output, operand in zip(segment.outputs, graph.outputs):
            setattr(output, "host" if output in segment.gathered else "remote", values[operand.value])
        return []

    def is_trivial(self, operations):
        return False


def traced(function, *args, **keywords):
    """The function's result, and the graphs of its segments."""
    runner = ReferenceRunner()
    invocation = Invocation(Tracer(runner), function, args, keywords)
    try:
        return invocation.run(), runner.graphs
    finally:
        invocation.tidy()
