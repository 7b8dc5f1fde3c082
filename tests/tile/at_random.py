"""A planner that decides everything by chance."""

import math

from threaded import described, ranks

from distexec.lower import lowered
from distexec.tile import cutting, index, redistribute
from distexec.tile.cutting import cut_graph
from distexec.tile.distribution import Distribution
from distexec.tile.placement import Placement
from distexec.tile.remaking import Remade
from distexec.tile.routing import Router
from distexec.tile.search import Search
from distexec.tile.split import Cut, Split
from distexec.tile.staging import Stager


class AtRandom:
    """Grids of up to three axes, with uneven and empty parts, ranks that recur, and waves."""

    def __init__(self, rng, count):
        self.rng, self.count = rng, count

    def choose(self, node, operation, team):
        rng, extents = self.rng, operation.signature.extents
        if operation.picking and rng.random() < 0.8:
            return self.exchange(operation.inputs[0].shape, operation.picking.shape)
        loops = [loop for loop in operation.cuttable if loop or not team or rng.random() < 0.2]
        if not loops or rng.random() < 0.15:
            return Split.whole(rng.randrange(self.count))
        cuts = []
        for loop in rng.sample(loops, axes := min(len(loops), rng.choice([1, 1, 2, 2, 3]))):
            inner = sorted(rng.choices(range(extents[loop] + 1), k=rng.randint(0, rng.choice([4, 4, 11]) // axes + 1)))
            cuts.append(Cut(loop, (0, *inner, extents[loop]), rng.choice([1, 1, 1, 2, 3])))
        parts = math.prod(len(cut.bounds) - 1 for cut in cuts)
        is_distinct = parts <= self.count and rng.random() < 0.7
        ranks = rng.sample(range(self.count), parts) if is_distinct else rng.choices(range(self.count), k=parts)
        return Split(tuple(cuts), tuple(ranks), is_streamed=rng.random() < 0.3)

    def exchange(self, base, picks):
        rng, bounds, left = self.rng, [(0, extent) for extent in base], self.count
        for axis in rng.sample(range(len(base)), len(base)):
            parts = rng.randint(1, min(base[axis], left))
            bounds[axis], left = (0, *sorted(rng.sample(range(1, base[axis]), parts - 1)), base[axis]), left // parts
        owners = Distribution(
            tuple(bounds), tuple(rng.sample(range(self.count), math.prod(len(x) - 1 for x in bounds)))
        )
        askers = rng.sample(range(self.count), rng.randint(1, self.count) if picks else 1)
        inner = sorted(rng.choices(range(picks[0] + 1), k=len(askers) - 1)) if picks else ()
        return Split((Cut(0, (0, *inner, picks[0])),) if inner else (), tuple(askers), owners=owners)

    def note(self, cut):
        pass


def place_at_random(rng, monkeypatch):
    """Even small regions are sliced and relayed, by any method, and ranks often write their own programs."""

    def quickest(search):
        remade = Remade(search.graph, search.boundary, search.network, rng.choice([None, None, 0, 200]))
        tiled = cut_graph(search.graph, remade, search.network, AtRandom(rng, search.network.size))
        order = tiled.in_order_of([rng.random() for _ in tiled.nodes])
        return Placement.of(tiled, order, Stager(remade, search.router))

    monkeypatch.setattr(Search, "quickest", quickest)
    monkeypatch.setattr(Router, "_route", lambda router, *demand: rng.choice(router._possible(*demand)))
    monkeypatch.setattr(redistribute, "_SLICE_BYTES", rng.choice([1, 16, 1 << 16]))
    monkeypatch.setattr(cutting, "_SMALLEST_SHARE_BYTES", rng.choice([4, 1 << 16]))
    monkeypatch.setattr(index, "SMALL_HULL", rng.choice([0, 0, 1 << 18]))
    if rng.random() < 0.3:
        monkeypatch.setattr(lowered, "FEW_RANKS", 1)
        monkeypatch.setattr(lowered, "FEW_INSTRUCTIONS", 0)


def on_some_hosts(rng):
    hosts = rng.choices("abcd"[: rng.randint(1, 4)], k=rng.randint(1, 12))
    return ranks(len(hosts), described(hosts))
