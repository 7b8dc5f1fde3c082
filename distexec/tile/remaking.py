"""Values that are never sent, but made by each rank that uses them: read from a file, or computed again.

To save memory, large intermediate values are treated so too. These are *transient*: each wave that needs a region
of one has it made just before, from its ingredients, and it is dropped just after. So a chain from a file to a
reduction runs a tile at a time.
"""

from distexec.graph import WHOLE, Graph, Node
from distexec.ops.linalg import EliminatePanel
from distexec.tile.boundary import Boundary
from distexec.tile.network import Network
from distexec.tile.operation import Operation

_SMALLEST_REMADE = 4 << 10
_MOST_USES = 8


class Remade:
    def __init__(self, graph: Graph, boundary: Boundary, network: Network, transient_over: int | None = None) -> None:
        """Values of more than `transient_over` bytes are transient."""
        self.graph, self.boundary, self.transient_over = graph, boundary, transient_over
        self.makers = {value: Node(x.reader, (), (value,)) for value, x in boundary.inputs.items() if x.reader}
        self.position = dict.fromkeys(self.makers, -1)
        """Of each maker in the graph."""
        if network.size > 1 or transient_over is not None:
            self._find_makers(graph)
        wanted = {operand.value for operand in graph.outputs}
        self.transient = {value for value in self.makers if self._is_large(graph, value) and value not in wanted}

    def _is_large(self, graph: Graph, value: int) -> bool:
        return self.transient_over is not None and graph.types[value].nbytes > self.transient_over

    def _find_makers(self, graph: Graph) -> None:
        free = {*graph.inputs, *graph.constants} - set(self.boundary.inputs)
        wanted = {operand.value for operand in graph.outputs}
        for position, node in enumerate(graph.nodes):
            is_cheap = all(value in free for value, _ in node.inputs) and _is_cheap(graph, node)
            # To make what is left of a matrix again would repeat every earlier panel's update, for each later panel.
            may_remake = node.source.pin is None and not isinstance(node.op, EliminatePanel)
            for place, value in enumerate(node.outputs if may_remake else ()):
                if (is_cheap or self._is_large(graph, value)) and value not in wanted and graph.uses[value]:
                    loops = Operation.of(node, graph.types).signature.outputs[place]
                    if any(loop != WHOLE for loop in loops):
                        self.makers[value], self.position[value] = node, position
                        free.update([value] * is_cheap)

    def __contains__(self, value: object) -> bool:
        return value in self.makers


def _is_cheap(graph: Graph, node: Node) -> bool:
    """Whether making it takes no longer than receiving it would, as with a fill or a range."""
    if node.op.can_raise or len(node.outputs) > 1 or graph.uses[node.outputs[0]] > _MOST_USES:
        return False
    kinds = (kind for kind, _ in node.op.work(graph.input_types(node)))
    return graph.types[node.outputs[0]].nbytes >= _SMALLEST_REMADE and all(
        kind.endswith(("arithmetic", "call")) for kind in kinds
    )
