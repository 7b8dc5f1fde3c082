"""The sweep's reasoning, on simulated ranks and links whose true times are known."""

import random
from types import SimpleNamespace

import pytest
from threaded import RATES, described

from distexec.calibration import links as sweep_links
from distexec.calibration import ranks as sweep_ranks
from distexec.calibration.samples import benchmarks
from distexec.cost.fitting import fit_rates, fits_of, typical_error
from distexec.cost.profile import KINDS, Load, Rank, work_seconds
from distexec.graph import Work

TRUE = RATES | {"arithmetic": 4e-11, "product packing": 1e-10, "factor packing": 5e-10, "product float32": 3e-12}


def timed(rates=TRUE, thorough=True, noise=lambda: 1.0):
    return {
        benchmark.sample: work_seconds(rates, benchmark.sample.load, {}) * noise() for benchmark in benchmarks(thorough)
    }


def test_a_dtype_has_its_own_rate_or_the_plain_one():
    def seconds(dtype):
        return described(["a"]).modelled(Rank("a", TRUE), Load([Work("product", 1e9)], 0, dtype)) - TRUE["task"]

    assert [seconds("float32"), seconds("float16")] == pytest.approx([3e-3, 6e-3])


def test_a_factorisation_may_wait_on_each_column():
    load = Load([Work("factor", 8 * 100**3)], 0)
    waiting = work_seconds(RATES | {"factor latency": 1e-5}, load, {}) - work_seconds(RATES, load, {})
    assert waiting == pytest.approx(1e-3)


@pytest.mark.parametrize("thorough", [False, True])
def test_the_fit_finds_the_true_rates(thorough):
    timings = timed(thorough=thorough)
    rates = fit_rates(timings)
    assert set(KINDS) <= set(rates)
    assert {name: rates[name] for name in TRUE} == pytest.approx(TRUE, rel=0.01, abs=0)
    assert typical_error(fits_of(timings, rates)) < 0.01


def test_a_large_cache_does_not_make_memory_seem_quick():
    timings = timed()
    streams = [sample for sample in timings if sample.kind == "memory"]
    timings |= {sample: sample.amount * (2e-11 if sample.amount < 32 << 20 else 8e-11) for sample in streams}
    rates = fit_rates(timings)
    fitted = [work_seconds(rates, sample.load, {}) for sample in streams]
    assert fitted == pytest.approx([timings[sample] for sample in streams], rel=0.01)


def test_noise_shows_as_error_and_never_as_a_rate_below_zero():
    rng = random.Random(0)
    for thorough in (False, True) * 10:
        timings = timed(thorough=thorough, noise=lambda: rng.lognormvariate(0, 1))
        rates = fit_rates(timings)
        assert min(rates.values()) > 0 and typical_error(fits_of(timings, rates)) > 0.02


def test_alike_ranks_are_pooled_and_odd_ones_are_not():
    rng, hosts = random.Random(0), [f"h{n // 4}" for n in range(32)]

    def own(rank):
        rates = TRUE | {"memory": 3 * TRUE["memory"]} if hosts[rank] == "h5" else TRUE
        slowdown = 2 if rank == 1 else 1.4 if hosts[rank] == "h3" else 1
        return timed(rates, thorough=False, noise=lambda: slowdown * rng.lognormvariate(0, 0.1))

    speeds = sweep_ranks.alike(list(map(own, range(32))), hosts, [host == "h7" for host in hosts], 1.2)
    assert [speed.ranks for speed in speeds[1:]] == [[1], [12, 13, 14, 15], [20, 21, 22, 23], [28, 29, 30, 31]]
    assert fit_rates(speeds[1].timings)["function"] == pytest.approx(2 * TRUE["function"], rel=0.25, abs=0)


@pytest.mark.parametrize(
    ("cores", "watches", "slowdowns"),
    [
        ([{0}, {1}], [[1, 0.5]] * 4, [1, 2]),
        ([{0, 1}] * 2, [[0.5, 0.5], [0.99, 0.97]], [1, 1]),  # they began on one core
        ([{0, 1}] * 3, [[1, 0.5, 0.5]], [1.5] * 3),
        ([{0}, {0}, {1}], [[0.25, 0.25, 1]] * 4, [4, 4, 1]),
    ],
)
def test_shares_of_cores_and_memory(cores, watches, slowdowns):
    answers = iter([[sweep_ranks._Look("", frozenset(own), 600) for own in cores], *watches])
    cluster = SimpleNamespace(size=len(cores), hosts=["a"] * len(cores), everywhere=lambda _: next(answers))
    found = sweep_ranks.find_surroundings(cluster, watches=4)
    assert [own.crowding * own.disturbance for own in found] == slowdowns
    assert {own.memory for own in found} == {600 // len(cores)}


class Network:
    """Messages that leave a host together divide its link. Those within a host share nothing."""

    def __init__(self, monkeypatch, hosts, per_byte, duplex=1):
        self.duplex = duplex
        self.hosts, self.size, self.per_byte, self.seconds, self.steps = hosts, len(hosts), per_byte, 0.0, 0
        monkeypatch.setattr(sweep_links, "_time_flows", Network.time_flows)

    def time_flows(self, flows, nbytes, rounds):
        pairs = [(self.hosts[a], self.hosts[b]) for a, b in flows]
        sources = [a for a, _ in pairs]
        seconds = [2e-5 + nbytes * (1e-10 if a == b else self.per_byte(a, b) * sources.count(a)) for a, b in pairs]
        seconds = [own * self.duplex ** (a != b and (b, a) in pairs) for own, (a, b) in zip(seconds, pairs)]
        seconds = [own + 3e-6 * (flows.count(flow) - 1) for own, flow in zip(seconds, flows)]
        self.seconds, self.steps = self.seconds + max(seconds) * rounds, self.steps + 1
        return seconds

    def swept(self, thorough=True):
        links, groups = sweep_links.time_links(self, [0] * self.size, thorough, lambda _: None)
        return {link.route.between: link for link in links}, groups


def test_each_direction_is_timed_from_8_bytes_to_64_megabytes(monkeypatch):
    links, _ = Network(monkeypatch, "aabb", lambda a, b: 1e-9 if a == "a" else 3e-9).swept()
    found = {
        "".join(pair): (link.route.latency, link.route.per_byte, link.route.sharing) for pair, link in links.items()
    }
    for name, per_byte, sharing in (("aa", 1e-10, 0), ("bb", 1e-10, 0), ("ab", 1e-9, 1), ("ba", 3e-9, 1)):
        assert found[name] == pytest.approx((1e-5, per_byte, sharing), rel=0.02, abs=0)
    assert [link.route.overhead for link in links.values()] == pytest.approx([3e-6] * 4, rel=0.02)
    assert {(min(link.timings), max(link.timings)) for link in links.values()} == {(8, 64 << 20)}


@pytest.mark.parametrize("duplex", [1, 1.4])
def test_a_link_whose_two_ways_hinder_each_other_is_found(monkeypatch, duplex):
    links, _ = Network(monkeypatch, "abcd", lambda a, b: 1e-8, duplex).swept()
    assert links["like a", "like a"].route.duplex == pytest.approx(duplex, abs=0.03)


def test_the_sweep_grows_with_the_kinds_and_finds_the_slow_hosts(monkeypatch):
    steps, slow = [], {"h2", "h4"}
    for count in (9, 201):
        hosts = [f"h{n}" for n in range(count) for _ in range(2)]
        network = Network(monkeypatch, hosts, lambda *ends: 1e-8 if slow.intersection(ends) else 1e-9)
        links, groups = network.swept()
        assert groups == {host: "like h2" if host in slow else "like h0" for host in hosts}
        assert links["like h0", "like h2"].route.per_byte == pytest.approx(1e-8, rel=0.02)
        steps.append(network.steps)
    assert steps[0] == steps[1]


@pytest.mark.parametrize("end", [0, 1], ids=["sending", "receiving"])
def test_a_host_that_is_slow_one_way_is_found(monkeypatch, end):
    links, groups = Network(monkeypatch, "abc", lambda *ends: 1e-8 if ends[end] == "c" else 1e-9).swept()
    assert set(groups) == {"a", "b"}
    per_byte = [links[pair].route.per_byte for pair in (("c", "like a"), ("like a", "c"))]
    assert per_byte[end] == pytest.approx(10 * per_byte[1 - end], rel=0.02)


@pytest.mark.parametrize(("megabits", "back"), [(2, 2), (100, 100), (1000, 1000), (10_000, 10)])
def test_the_quick_sweep_is_quick_on_a_slow_link(monkeypatch, megabits, back):
    network = Network(monkeypatch, "ab", lambda a, b: 8e-6 / (megabits if a == "a" else back))
    links, _ = network.swept(thorough=False)
    assert links["a", "b"].route.per_byte == pytest.approx(8e-6 / megabits, rel=0.05)
    assert network.seconds < 0.7
