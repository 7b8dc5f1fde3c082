"""Choosing the method of each redistribution by its price, and remembering it for the search's other tilings."""

import math
from functools import cache

import numpy as np

from distexec.tile.boxes import Floats, sizes, totals
from distexec.tile.network import Network
from distexec.tile.redistribute import Demand, Method, Redistribute
from distexec.tile.timing import price

MOST_MESSAGES = 4_500_000
"""In one redistribution. An all-to-all of 2,048 ranks is just within it."""
_FEW_RANKS, _FEW_MESSAGES, _MUCH_MORE = 16, 4096, 4
_CLEARLY_BETTER = 0.9


class Router:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.demand, self.route, self.price = cache(Demand), cache(self._route), cache(self._price)
        self.least_price = cache(self._least_price)
        self._methods = cache(self._possible)

    def _possible(self, demand: Demand, itemsize: int) -> list[Redistribute]:
        """Those that could be the quickest, the simplest first."""
        topology = self.network.topology
        if demand.source.distribution is None:
            return [Redistribute(demand, itemsize, topology, Method.FROM_DRIVERS)]
        direct, *relayed = (
            Redistribute(demand, itemsize, topology, method)
            for method in (Method.DIRECT, Method.BY_HOST, Method.ACROSS_HOSTS)
        )
        if len(demand.wanted.rank_set) == 1:
            return [direct]
        methods = [direct, *(method for method in relayed if method.has_relays)]
        fewest = min(method.first_hop_size for method in methods[:2])
        return [x for x in methods if x.first_hop_size <= max(_FEW_MESSAGES, _MUCH_MORE * fewest)]

    def _route(self, demand: Demand, itemsize: int) -> Redistribute:
        best, *others = self._methods(demand, itemsize)
        least = price(best, self.network).max() if others else 0.0
        for other in others:
            if (seconds := price(other, self.network).max()) < _CLEARLY_BETTER * least:
                best, least = other, seconds
        return best

    def _price(self, demand: Demand, itemsize: int, share: float) -> Floats:
        """By rank, with this share of the bytes counted."""
        if demand.source.distribution and self._methods(demand, itemsize)[0].first_hop_size > MOST_MESSAGES:
            return np.full(self.network.size, math.inf)
        return price(self.route(demand, itemsize), self.network, share)

    def _least_price(self, demand: Demand, itemsize: int, share: float) -> Floats:
        """No more than `price`, and known without listing the messages: as if all came from a neighbour."""
        missing, network = demand.missing, self.network
        by_driver = network.routes(network.topology.driver[missing.ranks], missing.ranks)
        latency, overhead, per_byte, *_ = np.minimum(by_driver, network.routes(missing.ranks * 0, missing.ranks))
        seconds = totals(missing.ranks, sizes(missing.boxes) * itemsize * share * per_byte, network.size)
        messages = 0.0
        if demand.source.distribution and len(missing.rank_set) > _FEW_RANKS:
            messages = min(method.first_hop_size for method in self._methods(demand, itemsize)) / len(missing.rank_set)
        return seconds + (seconds > 0) * float(max(latency.min(), messages * overhead.min() / 2))
