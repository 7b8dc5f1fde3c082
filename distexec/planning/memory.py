"""Choosing a plan that fits the ranks' memory, or saying why there is none."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NoReturn

from distexec.errors import UsageError
from distexec.files.sizes import size_text
from distexec.graph import Alias
from distexec.lower.lowered import Lowered
from distexec.planning.plan import Plan
from distexec.planning.settings import memory_limits
from distexec.tile.boundary import Boundary
from distexec.tile.boxes import sizes
from distexec.tile.network import Network
from distexec.tile.placement import Placement
from distexec.tile.remaking import Remade
from distexec.tile.search import Search

_MOST_WEIGHT_TRIED = 10_000


class TooLarge(UsageError):
    pass


class Room:
    def __init__(self, network: Network, limit: int | None, held: Mapping[int, int]) -> None:
        """`held` has the bytes that lie on each rank already."""
        self.network, self.is_given, self.held = network, limit is not None, held
        self.limits = memory_limits(network.profile, limit)

    def spare(self, plan: Plan, rank: int) -> int:
        return self.limits[rank] - self.held.get(rank, 0) - plan.loads[rank][2]

    def fits(self, plan: Plan) -> bool:
        return all(self.spare(plan, rank) >= 0 or not plan.loads[rank][2] for rank in plan.ranks)

    def allows(self, plan: Plan) -> bool:
        """With no limit given, a rank may take what the others on its host leave."""
        if self.fits(plan) or self.is_given:
            return self.fits(plan)
        spare: Counter[int] = Counter()
        for n, rank in enumerate(self.network.profile.ranks):
            spare[self.network.site[n]] += rank.memory - self.held.get(n, 0) - plan.loads[n][2]
        return min(spare.values()) >= 0

    def plan_for(self, placement: Placement, boundary: Boundary) -> Plan:
        spare = [limit - self.held.get(rank, 0) for rank, limit in enumerate(self.limits)]
        return Plan(placement, Lowered(placement, boundary, self.network, spare), boundary, self.network)

    def fitted(self, placement: Placement, boundary: Boundary) -> Plan:
        """Keeping every input for later segments if that fits, and else only as many files as fit."""
        plan = self.plan_for(placement, boundary)
        kept = {value for value, holding in boundary.inputs.items() if holding.is_kept}
        if self.fits(plan) or kept.isdisjoint(plan.lowered.results):
            return plan
        plan = self.plan_for(placement, _keeping(boundary, ()))
        spare = [self.spare(plan, rank) for rank in range(self.network.size)]
        chosen = []
        for value, nbytes in _bytes_read(placement, boundary).items() if self.fits(plan) else ():
            if value in kept and all(spare[rank] >= own for rank, own in nbytes.items()):
                spare = [left - nbytes[rank] for rank, left in enumerate(spare)]
                chosen.append(value)
        fuller = self.plan_for(placement, _keeping(boundary, chosen)) if chosen else plan
        return fuller if self.fits(fuller) else plan

    def choose(self, search: Search, quickest: Placement) -> Plan:
        tried = [self.fitted(quickest, search.boundary)]
        if self.fits(tried[0]):
            return tried[0]
        room = min(self.limits[rank] - self.held.get(rank, 0) for rank in range(self.network.size))
        is_hopeless = self._results_overflow(search) or self._a_value_overflows(search)
        for batch in () if is_hopeless else search.leaner(max(room, min(self.limits) // 16)):
            before = max(self._shortest(plan) for plan in tried)
            for placement in sorted(batch, key=lambda placement: placement.cost):
                if placement is not quickest:
                    tried.append(self.fitted(placement, search.boundary))
                    if self.fits(tried[-1]):
                        return tried[-1]
            is_stuck = max(self._shortest(plan) for plan in tried)[0] <= before[0]
            if is_stuck and sum(plan.placement.weight for plan in tried) > _MOST_WEIGHT_TRIED:
                break
        return next(filter(self.allows, tried), None) or self._refuse(tried)

    def _results_overflow(self, search: Search) -> bool:
        """Then no tiling can help, unless they can be written over their inputs."""
        graph, inputs = search.graph, search.boundary.inputs
        nbytes = sum(
            graph.types[v].nbytes for v, to in search.boundary.deliveries if to.ranks == (0,) and v not in inputs
        )
        return nbytes > self.limits[0] + sum(graph.types[value].nbytes for value in inputs if inputs[value].is_spare)

    def _a_value_overflows(self, search: Search) -> bool:
        """Whether one that cannot be made a tile at a time is more than all ranks have together."""
        graph, transient = search.graph, Remade(search.graph, search.boundary, self.network, 0)
        made = (value for node in graph.nodes if node.op.alias is Alias.NONE for value in node.outputs)
        largest = max((graph.types[x].nbytes for x in made if graph.uses[x] and x not in transient), default=0)
        return largest > sum(self.limits if self.is_given else (rank.memory for rank in self.network.profile.ranks))

    def _shortest(self, plan: Plan) -> tuple[int, int]:
        """The least that any rank has to spare, and that rank."""
        return min((self.spare(plan, rank), rank) for rank in plan.ranks)

    def _refuse(self, tried: Sequence[Plan]) -> NoReturn:
        plan = max(tried, key=lambda plan: self._shortest(plan)[0])
        spare, rank = self._shortest(plan)
        limit, is_gpu = self.limits[rank], self.network.is_gpu(rank)
        where = f"the GPU of rank {self.network.driver[rank]}" if is_gpu else f"rank {rank}"
        bound = "the memory limit is" if self.is_given and not is_gpu else "it has room for"
        source = plan.lowered.program(rank).peak_at
        raise TooLarge(
            f"{source if source.line else 'fetching the array'} needs {size_text(limit - spare)} on {where}, and "
            f"{bound} {size_text(limit)}; allow more, use more ranks, or write large results with distexec.save"
        )


def _keeping(boundary: Boundary, values: Iterable[int]) -> Boundary:
    """What lies on the ranks stays there anyway. Only the copies that this segment makes are dropped."""
    kept = set(values)
    inputs = {value: holding._replace(is_kept=value in kept) for value, holding in boundary.inputs.items()}
    return boundary._replace(inputs=inputs)


def _bytes_read(placement: Placement, boundary: Boundary) -> dict[int, Counter[int]]:
    """By file and rank."""
    read: dict[int, Counter[int]] = {}
    for step in placement.steps:
        if (value := step.outputs[0]) in boundary.inputs and not step.is_passing:
            nbytes = sizes(step.tiling.written(0)) * placement.tiled.types[value].dtype.itemsize
            for rank, own in zip(step.tiling.tiles.ranks.tolist(), nbytes.tolist()):
                read.setdefault(value, Counter())[rank] += own
    return read
