"""The policy of tiling: node by node, the split that is quickest given where the operands lie by then."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from distexec.graph import ArrayType, Node
from distexec.tile.boxes import Boxes, Floats, run_lengths, sizes, totals
from distexec.tile.candidates import cuttable_by_readers, following, on_grids, streamed
from distexec.tile.cutting import CutNode
from distexec.tile.distribution import Residence
from distexec.tile.exchanging import exchanges, tiling_of
from distexec.tile.network import Network, Team
from distexec.tile.operation import Operation, values_read
from distexec.tile.redistribute import Demand
from distexec.tile.split import Split
from distexec.tile.staging import Stager
from distexec.tile.tiling import Tiling
from distexec.tile.timing import tile_seconds

FEWEST_IN_A_GRID = 4
"""Ranks."""
_SHORT_RUN_BYTES = 512
"""Eight cache lines. A rule of thumb for the shortest runs of memory that are read at about full speed."""
_WAVE_BYTES = 4 << 20
"""A rule of thumb for the least traffic that is worth a tile and a message of its own."""
_LATENCIES_TO_MIGRATE = 8
"""A task shorter than this many messages stays with its operands, since to the scheduler sending is free."""
_MIXING_PENALTY = 1.15
"""An operation that CPUs and GPUs share leaves its result in pieces that suit no later one. An estimate."""
_PANEL_BYTES, _PRICE_OF_PANELS = 32 << 20, 1.25
"""Operands that many ranks would copy come in panels, of at least this size, if that takes at most so much longer."""
_GAIN_OF_OVERLAP = 0.7
"""On a GPU in waves, copies go on beside the kernels, which one operation's price does not show. An estimate."""
_NOTICEABLE = 1.05
_NO_SPLIT = math.inf, Split.whole()


class Style(NamedTuple):
    team: Team
    shares: Sequence[float]
    """By rank: its part of each split operation, beside other ranks of its kind."""
    patience: float = 1
    """Over how many operations moving an array is expected to pay off."""
    repeats: int = 1
    """Over how many segments, for an input."""
    waves: int = 1
    """The most tiles a rank gets of one operation. With several, a rank computes while the rest of its data travels."""
    axes: int = 1
    """The fewest loops to cut, where there are so many. Blocks pay only later, so no one choice leads to them."""
    spread: bool = False
    """Split whatever can be split."""
    prefer_gpus: bool = False


class Untiled:
    """Leaves every operation whole, for the scheduler to place."""

    def __init__(self, network: Network, team: Team) -> None:
        self.network, self.team = network, team

    def choose(self, node: Node, operation: Operation, team: Team | None) -> Split:
        return Split.whole(*self.network.allowed(node.op, operation.inputs, node.source, self.team))

    def note(self, cut: CutNode) -> None:
        pass


class _Base(NamedTuple):
    """A value that a node reads."""

    residence: Residence | None
    is_remade: bool
    is_input: bool
    readers: int
    """How many nodes read the same region."""


class Choice(NamedTuple):
    """All that a node's split depends on, so that the rounds of a loop are decided once."""

    operation: Operation
    bases: tuple[_Base, ...]
    allowed: Team
    reduces_a_stack: bool
    is_result: bool
    awkward: frozenset[int]
    """Loops whose cuts its readers would have to undo, while they would keep another's."""

    @property
    def loops(self) -> list[int]:
        return [loop for loop in self.operation.cuttable if loop or not self.reduces_a_stack]


class Tiler:
    def __init__(self, stager: Stager, style: Style) -> None:
        self.stager, self.style, self.network, graph = stager, style, stager.network, stager.remade.graph
        self._readers = Counter(x for node in graph.nodes for x in {(v, view.footprint()) for v, view in node.inputs})
        self._results = {operand.value for operand in graph.outputs}
        self._chosen: dict[Hashable, Split] = {}

    def choose(self, node: Node, operation: Operation, team: Team | None) -> Split:
        choice = self.choice_for(node, operation, team)
        if len(choice.allowed) == 1 and self.style.waves == 1:
            return Split.whole(*choice.allowed)
        if choice not in self._chosen:
            self._chosen[choice] = self._in_panels(choice, self._decide(choice))
        return self._chosen[choice]

    def note(self, cut: CutNode) -> None:
        self.stager.add(cut)

    def choice_for(self, node: Node, operation: Operation, team: Team | None) -> Choice:
        style, remade = self.style, self.stager.remade
        prefer_gpus = style.prefer_gpus and not team
        allowed = self.network.allowed(node.op, operation.inputs, node.source, team or style.team, prefer_gpus)
        readers = {value: self._readers[value, view.footprint()] or 1 for value, view in node.inputs}
        bases = tuple(
            _Base(self.stager.residences.get(value), value in remade, value in remade.boundary.inputs, readers[value])
            for value in values_read(node)
        )
        is_result, awkward = not self._results.isdisjoint(node.outputs), frozenset[int]()
        if len(allowed) > 2 and (welcome := self._welcome.get(node.outputs[0])):
            loops = dict(enumerate(operation.signature.outputs[0]))
            if any(loops[dim] in operation.cuttable for dim in welcome):
                awkward = frozenset(loop for dim, loop in loops.items() if dim not in welcome)
        return Choice(operation, bases, allowed, team is not None, is_result, awkward)

    @cached_property
    def _welcome(self) -> dict[int, set[int]]:
        return cuttable_by_readers(self.stager.remade.graph)

    def _decide(self, choice: Choice) -> Split:
        allowed, patience = choice.allowed, self.style.patience * self.style.repeats
        latency = self.network.route(allowed[0], allowed[-1]).latency * (len(allowed) > 1)
        wholes = [(Split.whole(rank), 1.0) for rank in self._likely_homes(choice)]
        alone, home = min((self.seconds(choice, x, patience, is_exact=False), x.ranks[0]) for x, _ in wholes)
        is_worthwhile = self.style.spread or alone > 2 * latency
        seconds, split = self._best_split(choice, home) if is_worthwhile else _NO_SPLIT
        if not (self.style.spread and seconds < math.inf):
            seconds, split = self._quickest(choice, wholes, (np.nextafter(seconds, math.inf), split))
        if split.is_whole and seconds >= _LATENCIES_TO_MIGRATE * latency:
            return Split.whole(*split.ranks, *(rank for rank in allowed if rank != split.ranks[0]))
        return split if split.ranks else Split.whole(home)

    def _best_split(self, choice: Choice, home: int) -> tuple[float, Split]:
        best, operation, fewest = _NO_SPLIT, choice.operation, max(1, min(self.style.axes, len(choice.loops)))
        for shares, penalty in self.teams(choice):
            traffic = operation.tile(operation.all_loops).load.traffic
            waves = max(1, min(self.style.waves, traffic // (_WAVE_BYTES * len(shares))))
            if len(shares) == 1 and waves > 1 and home in shares and self._lacks_much(choice, home):
                penalty = _GAIN_OF_OVERLAP
            for axes in range(fewest if len(shares) >= FEWEST_IN_A_GRID else 1, 4):
                splits = [*self.on_grids(choice, axes, shares, waves), *self._following(choice, shares)]
                best = self._quickest(choice, [(x, penalty * self._bias(choice, x)) for x in splits], best)
                is_last = len(shares) < FEWEST_IN_A_GRID or axes >= len(choice.loops)
                if is_last or not self._has_room_to_gain(choice, best[1], len(shares)):
                    break
        base, (cpus, _) = (
            choice.bases[0].residence if operation.picking else None,
            self.network.by_device(choice.allowed),
        )
        splits = list(exchanges(operation, base.distribution, cpus)) if base and len(cpus) > 1 else []
        return self._quickest(choice, [(split, self._bias(choice, split)) for split in splits], best)

    def on_grids(self, choice: Choice, axes: int, shares: Mapping[int, float], waves: int = 1) -> Iterator[Split]:
        extents = choice.operation.signature.extents
        for split in on_grids(choice.operation, choice.loops, axes, shares, self.network.host):
            in_waves = split.in_waves({split.cuts[0].loop: waves}, extents) if waves > 1 else split
            if in_waves.grid[1].size > 1:
                yield in_waves

    def _following(self, choice: Choice, shares: Mapping[int, float]) -> Iterator[Split]:
        """Those that leave one of the two largest operands where it is, unless it is small beside the result."""
        operands, least = choice.operation.operands if len(shares) > 2 else (), choice.operation.results[0].size / 4
        large = [number for number, (_, view) in enumerate(operands) if view.distinct_size > least]
        for number in sorted(large, key=lambda n: -operands[n][1].distinct_size)[:2]:
            residence = choice.bases[operands[number][0]].residence
            if residence and residence.distribution and len(residence.ranks) > 1:
                split = following(choice.operation, choice.loops, number, residence.distribution.coarsest)
                if split and split.grid[1].size > 1 and shares.keys() >= set(split.ranks):
                    yield split

    def _bias(self, choice: Choice, split: Split) -> float:
        """Towards outer loops and, if the work is to be spread, towards all ranks."""
        used = len(tiling_of(choice.operation, split).ranks)
        return (1 + 0.01 * sum(cut.loop for cut in split.cuts)) * (len(choice.allowed) / used) ** self.style.spread

    def _has_room_to_gain(self, choice: Choice, split: Split, ranks: int) -> bool:
        """Whether cutting more loops could help: it leaves ranks idle, or fetches much."""
        if not split.ranks:
            return True
        tiling = tiling_of(choice.operation, split)
        computing = _computing(tiling, self.network).max()
        return len(tiling.ranks) < ranks or self.seconds(choice, split, 1) > _NOTICEABLE * computing

    def _quickest(
        self, choice: Choice, options: Iterable[tuple[Split, float]], best: tuple[float, Split]
    ) -> tuple[float, Split]:
        """Of these splits, each with a factor on its time. Most are ruled out before their messages are listed."""
        patience = self.style.patience * self.style.repeats
        bounds = [
            (self.seconds(choice, x, patience, is_exact=False) * factor, x, factor)
            for x, factor in dict.fromkeys(options)
        ]
        for bound, split, factor in sorted(bounds, key=lambda option: option[0]):
            if bound < best[0] and (seconds := self.seconds(choice, split, patience) * factor) < best[0]:
                best = seconds, split
        return best

    def _in_panels(self, choice: Choice, split: Split) -> Split:
        """So that a rank's memory falls with the ranks even where, as in a product, many need the same regions."""
        operation, tiling = choice.operation, tiling_of(choice.operation, split)
        share = sum(view.distinct_size * operation.bases[n].dtype.itemsize for n, view in operation.operands)
        share //= len(tiling.ranks)
        if len(tiling.ranks) < FEWEST_IN_A_GRID or split.owners:
            return split
        if self._fetched(choice, tiling) < max(2 * _PANEL_BYTES, 1.5 * share):
            return split
        panels = streamed(operation, split, max(_PANEL_BYTES, share // 2), lambda tile: self._fetched(choice, tile))
        repeats = self.style.repeats if any(base.is_input for base in choice.bases) else 1
        is_cheap = self.seconds(choice, panels, repeats) <= _PRICE_OF_PANELS * self.seconds(choice, split, repeats)
        return panels if is_cheap else split

    def _likely_homes(self, choice: Choice) -> list[int]:
        """Those that have the most of each operand."""
        held = (base.residence.held for base in choice.bases if base.residence and base.residence.ranks)
        holders = {int(parts.ranks[sizes(parts.boxes).argmax()]) for parts in held}
        gpus = self.network.by_device(choice.allowed)[1][:1] if self.network.gpus else ()
        return sorted({choice.allowed[0], *gpus, *holders.intersection(choice.allowed)})

    def teams(self, choice: Choice) -> Iterator[tuple[Mapping[int, float], float]]:
        """The ways to share out an operation, each with a penalty."""
        allowed, patience = choice.allowed, self.style.patience * self.style.repeats
        cpus, gpus = self.network.by_device(allowed) if self.network.gpus else (allowed, ())
        if cpus and gpus and self.style.spread:
            yield dict.fromkeys(allowed, 1.0), 1.0
            return
        for sharers in filter(None, (cpus, gpus)):
            yield {rank: self.style.shares[rank] for rank in sharers}, 1.0
        if cpus and gpus:
            times = (self.seconds(choice, Split.whole(rank), patience, is_exact=False) for rank in allowed)
            yield {rank: 1 / seconds for rank, seconds in zip(allowed, times)}, _MIXING_PENALTY

    def _demands(self, choice: Choice, tiling: Tiling) -> Iterator[tuple[_Base, Demand, int]]:
        """Those that are not met yet, each with the size of an element."""
        is_streamed = isinstance(tiling.shares, Split) and tiling.shares.is_streamed
        for base, needs, type in zip(choice.bases, tiling.needs, choice.operation.bases):
            if base.residence is not None and not base.residence.whole_on >= needs.rank_set:
                demand = self.stager.router.demand(base.residence, needs, is_streamed and needs.varies)
                if len(demand.wanted):
                    yield base, demand, type.dtype.itemsize

    def _fetched(self, choice: Choice, tiling: Tiling) -> int:
        """The most bytes that a rank lacks."""
        lacking = [_missing(demand, self.network) * itemsize for _, demand, itemsize in self._demands(choice, tiling)]
        return int(np.sum(lacking, axis=0).max())

    def _lacks_much(self, choice: Choice, rank: int) -> bool:
        """Whether a GPU would wait for a large operand, or be the only one to have a large result of the segment."""
        whole = tiling_of(choice.operation, Split.whole(rank))
        return self.network.is_gpu(rank) and (choice.is_result or self._fetched(choice, whole) >= _WAVE_BYTES)

    def seconds(self, choice: Choice, split: Split, patience: float, is_exact: bool = True) -> float:
        """Unless it `is_exact`, a lower bound."""
        tiling, network, router = tiling_of(choice.operation, split), self.network, self.stager.router
        by_rank = _computing(tiling, network)
        for base, demand, itemsize in self._demands(choice, tiling):
            is_picked_from = base is choice.bases[0] and choice.operation.picking  # others will not want it so
            share = 1.0 if demand.is_passing else 1 / (base.readers * (1 if is_picked_from else patience))
            if not base.is_remade:
                by_rank = by_rank + (router.price if is_exact else router.least_price)(demand, itemsize, share)
                continue
            nbytes = _missing(demand, network) * itemsize * share
            making = network.profile.ranks[0].rates["task"] * (nbytes > 0) + 2 * nbytes * network.memory_rates
            if base.is_input and network.gpus:  # a file comes through the driver
                making[len(network.cpus) :] = router.least_price(demand, itemsize, share)[len(network.cpus) :]
            by_rank = by_rank + making
        if any(cut.loop in choice.awkward and len(cut.bounds) > 2 for cut in split.cuts if not split.owners):
            per_byte = network.route(tiling.ranks[0], tiling.ranks[-1]).per_byte + 4 * network.memory_rates
            by_rank = by_rank + choice.operation.results[0].nbytes / len(tiling.ranks) * per_byte
        return float(by_rank.max()) + reducing_seconds(tiling, network)


def _missing(demand: Demand, network: Network) -> Floats:
    """Elements, by rank."""
    return totals(demand.missing.ranks, sizes(demand.missing.boxes), network.size)


@lru_cache(maxsize=4096)
def _computing(tiling: Tiling, network: Network) -> Floats:
    """By rank, with a penalty on regions that lie scattered through their arrays."""
    operation, tiles, most = tiling.operation, tiling.tiles, max(load.traffic for load in tiling.loads[0])
    touched = [(needs.ranks, needs.boxes, type) for needs, type in zip(tiling.needs, operation.bases)]
    touched += [(tiles.ranks, _unstacked(tiling.written(n), type), type) for n, type in enumerate(operation.results)]
    seconds = totals(tiles.ranks, tile_seconds(tiling, network), network.size)
    for ranks, boxes, type in touched:
        if len(type.shape) > 1 and len(ranks):
            nbytes = scatter(boxes, type) * np.minimum(sizes(boxes) * type.dtype.itemsize, most)
            seconds = seconds + totals(ranks, nbytes, network.size) * network.memory_rates / 4
    return seconds


def _unstacked(boxes: Boxes, type: ArrayType) -> Boxes:
    return boxes[:, boxes.shape[1] - len(type.shape) :]


def reducing_seconds(tiling: Tiling, network: Network) -> float:
    """A rough price of the stacks that it leaves."""
    results = zip(tiling.outputs, tiling.operation.results)
    stacks = [(output.distribution.grid, type.nbytes) for output, type in results if output.layers is not None]
    if not stacks:
        return 0.0
    route = network.route(tiling.ranks[-1], tiling.ranks[0])
    on_a_link = route.sharing * np.bincount(network.topology.host[tiling.ranks]).max() * (len(tiling.ranks) > 2)
    nbytes = sum(nbytes / grid[0].size * max(min(len(grid), 3), on_a_link) for grid, nbytes in stacks)
    return float(2 * route.latency * (1 + len(stacks)) + nbytes * route.per_byte)


def scatter(boxes: Boxes, type: ArrayType) -> Floats:
    """How badly each region is scattered through its array: 0 if it is one run of memory."""
    runs = run_lengths(boxes, np.array(type.shape))
    return np.where(runs == sizes(boxes), 0.0, np.where(runs * type.dtype.itemsize >= _SHORT_RUN_BYTES, 1.0, 8.0))
