"""A runner that hands each segment to the reference interpreter, to test tracing apart from all later stages."""

import numpy as np

import distexec.functions  # noqa: F401
from distexec.graph import Alias
from distexec.graph.reference import check
from distexec.trace.invocation import Invocation
from distexec.trace.segment import ALWAYS_WORTHWHILE, StepFailed
from distexec.trace.structure import Structure
from distexec.trace.tracer import Tracer


class ReferenceRunner:
    def __init__(self):
        self.graphs, self.keys = [], []
        self.overwritten = 0

    def run(self, segment):
        structure = Structure(segment)
        graph = structure.graph()
        check(graph)
        self.graphs.append(graph)
        self.keys.append(structure.key)
        values = {n: value.remote if value.host is None else value.host for n, value in enumerate(structure.inputs)}
        spare = self._spare_inputs(segment, structure, graph)
        last_use = {operand.value: node for node in graph.nodes for operand in node.inputs}
        kept = {operand.value for operand in graph.outputs}
        for node in graph.nodes:
            results = [np.empty(*graph.types[value]) for value in node.outputs]
            if node.op.alias is Alias.OVERWRITES and (base := node.inputs[0].value) in spare and base not in kept:
                read_once = sum(operand.value == base for operand in node.inputs) == 1
                if read_once and last_use[base] is node and node.inputs[0] == graph.whole(base):
                    results[0], spare[node.outputs[0]] = values[base], spare.pop(base)
            try:
                with np.errstate(all="ignore"):
                    node.op.run([view.apply(values[value]) for value, view in node.inputs], results)
            except Exception as error:
                raise StepFailed(segment.steps[node.source.step], error) from None
            values.update(zip(node.outputs, results))
        in_place = []
        for output, (number, _) in zip(segment.outputs, graph.outputs):
            if output in segment.gathered or number in spare:
                output.host, output.remote = values[number], None
            else:
                output.remote = values[number]
            if number in spare:
                in_place.append((output, spare[number]))
        self.overwritten += len(in_place)
        return in_place

    @staticmethod
    def _spare_inputs(segment, structure, graph):
        """Those whose memory a runner may overwrite, by their numbers."""
        if any(node.op.can_raise for node in graph.nodes):
            return {}
        here = {n: value for n, value in enumerate(structure.inputs) if value.host is not None and not value.borrowed}
        return {n: value for n, value in here.items() if value.host.flags.writeable and not segment.outlives(value)}

    def savings(self, pending):
        return ALWAYS_WORTHWHILE


def call(tracer, function, *args, gather=True, **keywords):
    invocation = Invocation(tracer, function, args, keywords)
    try:
        return invocation.run(gather)
    finally:
        invocation.tidy()


def traced(function, *args, **keywords):
    """The function's result, and the graphs of its segments."""
    runner = ReferenceRunner()
    return call(Tracer(runner), function, *args, **keywords), runner.graphs
