"""Profiles as files, and fitted to other ranks than their own."""

import json
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from threaded import RATES, described
from threaded import ranks as running

from distexec import jit
from distexec.cost import clusters
from distexec.cost.clusters import Misfit, matched, resized
from distexec.cost.profile import ASSUMED_ROUTE, Gpu, Rank, Route
from distexec.cost.profile_file import read_profile, write_profile
from distexec.errors import UsageError

EXAMPLES = Path(__file__).parents[2] / "examples" / "profiles"
UNEQUAL = EXAMPLES / "unequal-ethernet.json"


def edited(tmp_path, change):
    content = json.loads(UNEQUAL.read_text())
    change(content)
    (tmp_path / "edited.json").write_text(json.dumps(content))
    return read_profile(tmp_path / "edited.json")


def bandwidth(profile, a, b):
    return pytest.approx(1 / profile.route(a, b).per_byte, rel=1e-5)


def with_gpu(profile, driver):
    host = profile.ranks[driver].host
    gpu = Gpu("H100", driver, Route((host, host), 1e-5, 4e-11), Route((host, host), 2e-5, 5e-11, 0.5))
    card = Rank(host, {**RATES, "product float32": 1e-14}, 80 << 30, gpu, "gpu")
    return replace(profile, ranks=(*profile.ranks, card))


def test_counts_and_copies_describe_a_cluster():
    profile = read_profile(UNEQUAL)
    assert [rank.host for rank in profile.ranks] == ["new1"] * 8 + ["new2"] * 8 + ["old"] * 4
    assert [rank.memory for rank in profile.ranks[15:17]] == [8e9, 2e9]
    assert profile.ranks[16].rates["product"] == 2.5 * profile.ranks[0].rates["product"]
    assert len({id(rank.rates) for rank in profile.ranks}) == 2
    pairs = (0, 7), (9, 8), (0, 8), (8, 0), (8, 16), (19, 0)
    assert [bandwidth(profile, *pair) for pair in pairs] == [5e9, 5e9, 1.2e9, 1.2e9, 118e6, 118e6]


@pytest.mark.parametrize("ranks", [256, 1024])
def test_large_clusters_need_one_route_between_hosts(ranks):
    profile = read_profile(EXAMPLES / f"infiniband-{ranks}.json")
    assert profile.cpus == ranks
    assert len({id(profile.route(a, ranks - 1 - a)) for a in range(ranks)}) == 1


@pytest.mark.parametrize(
    ("memory", "limit"), [(1e308, None), (8e9, "1e308"), (8e9, 1e308), pytest.param(8e9, 10**400, id="long")]
)
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_most_absurd_numbers_that_are_read_still_give_a_plan(tmp_path, memory, limit, scale):
    def change(content):
        rates = dict.fromkeys(content["rates"]["core"], scale)
        content["ranks"] = [{"host": "here", "count": 3, "rates": rates, "slowdown": scale, "memory": memory}]
        content["routes"] = [{"within": "here", "latency": scale, "bandwidth": 1e30 if scale < 1 else 1e-30}]

    with running(3, edited(tmp_path, change)):
        step = jit(lambda x: (x @ x).sum(), spread=True, memory_limit=limit)
        assert step(np.ones((6, 6))) == 216 and 0 < step.stats["predicted_seconds"] < np.inf


def test_a_hosts_own_route_and_direction_come_first(tmp_path):
    def change(content):
        content["routes"].insert(0, {"within": "new2", "latency": 1, "bandwidth": 1})
        content["routes"].append({"between": ["new2", "old"], "latency": 1, "bandwidth": 2})
        content["routes"].append({"between": ["old", "new"], "latency": 1, "bandwidth": 4})
        content["routes"].append({"between": ["old", "new2"], "latency": 1, "bandwidth": 8})

    profile = edited(tmp_path, change)
    pairs = (0, 1), (8, 9), (8, 16), (0, 16), (16, 0), (16, 8), (0, 8)
    assert [bandwidth(profile, *pair) for pair in pairs] == [5e9, 1, 2, 118e6, 4, 8, 1.2e9]


@pytest.mark.parametrize("size", [1, 3, 20, 45])
def test_what_is_written_is_read_back(tmp_path, size):
    profile = resized(with_gpu(read_profile(UNEQUAL), driver=2), size)
    profile = replace(profile, routes=(replace(profile.routes[0], overhead=2e-6, duplex=1.25), *profile.routes[1:]))
    profile = profile.with_learnt([("task m.f 3", 4, 1.0)])
    profile.factors.update({("cpu", 'matmul "é"'): 1.5, ("gpu", "x"): 0.5})
    write_profile(tmp_path / "p.json", profile)
    found = read_profile(tmp_path / "p.json")
    assert set(found.routes) == set(profile.routes)
    assert replace(found, routes=profile.routes) == profile


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.update(format=3), "format is 3, and this distexec reads only 1"),
        (lambda c: c.update(ranks=[]), "ranks is empty"),
        (lambda c: c.pop("round_trip"), 'has no "round_trip"'),
        (lambda c: c["ranks"][1].update(count=2.5), r"ranks\[1\].count must be a whole number"),
        (lambda c: c["ranks"][0].update(count=60000), r"ranks\[0\] brings the ranks to 120,000"),
        (lambda c: c["ranks"][1].update(rates="cores"), r"ranks\[1\].rates names 'cores'.*did you mean 'core'"),
        (lambda c: c["ranks"][1].update(memory="2GB"), r"ranks\[1\].memory must be a finite number"),
        (lambda c: c["ranks"][1].update(memory=16), r"ranks\[1\].memory is 16 bytes"),
        (lambda c: c["ranks"][0].update(slowdwn=2), r'ranks\[0\] has "slowdwn" but no "slowdown"'),
        (lambda c: c["ranks"][1].update(host="new"), "both a host and a group called 'new'"),
        (lambda c: c["ranks"][1].update(host="new1"), r"ranks\[1\] puts new1 in another group"),
        (lambda c: c["rates"]["core"].update(product=-1), "rates.core.product is negative"),
        (lambda c: c["rates"]["core"].update(fft=float("nan")), "rates.core.fft must be a finite number"),
        (lambda c: c["rates"]["core"].update(fft=1e308), r"rates.core.fft must be from 1e-30 to 1e\+30"),
        (lambda c: c["ranks"][1].update(slowdown=5e-324), r"ranks\[1\].slowdown must be from 1e-30"),
        (lambda c: c["ranks"][1].update(memory=10**400), r"ranks\[1\].memory must be a finite number"),
        (lambda c: c["routes"][2].update(bandwidth=5e-324), r"routes\[2\].bandwidth must be from 1e-30"),
        (lambda c: c["routes"][2].update(latency=1e308), r"routes\[2\].latency must be from 1e-30"),
        (lambda c: c.update(round_trip=1e308), "round_trip must be from 1e-30"),
        (lambda c: c.update(learnt={"x": 1e308}), "learnt.x must be from 0 to"),
        (lambda c: c.update(factors={"cpu": {"x": 1e308}}), "factors.cpu.x must be from 1e-30"),
        (lambda c: c["rates"]["core"].pop("sort"), 'rates.core has no "sort"'),
        (lambda c: c["rates"]["core"].update({"product flaot32": 1}), 'did you mean "product float32"'),
        (lambda c: c["routes"][2].update(bandwidth=0), r"routes\[2\].bandwidth must be above 0"),
        (lambda c: c["routes"][2].update(duplex=0.5), r"routes\[2\].duplex must be 1 or more"),
        (lambda c: c["routes"][2].update(duplex=1e308), r"routes\[2\].duplex must be from 1e-30"),
        (lambda c: c["routes"][2].update(overhead="1us"), r"routes\[2\].overhead must be a finite number"),
        (lambda c: c["routes"][2].update(sharing=50), r"routes\[2\].sharing must be from 0 to 1"),
        (lambda c: c["routes"][3].update(between=["new", "odl"]), r"routes\[3\].between\[1\] names 'odl'"),
        (lambda c: c["routes"][3].update(between=["new"]), r"routes\[3\].between must name two"),
        (lambda c: c["routes"][3].update(between=["new", "new"]), r"routes\[3\] is a second route"),
        (lambda c: c["routes"][0].update(within="old"), r"routes\[1\] is a second route"),
        (lambda c: c.update(routes=c["routes"][:2]), "routes has no link between hosts"),
        (lambda c: c.update(gpus=[{"name": "x", "driver": 20}]), r"gpus\[0\].driver must be .* from 0 to 19"),
        (lambda c: c.update(factors={"cpu": {"x": 0}}), "factors.cpu.x must be above 0"),
    ],
)
def test_a_bad_field_is_named(tmp_path, change, message):
    with pytest.raises(UsageError, match=f"edited.json: .*{message}"):
        edited(tmp_path, change)


def test_ranks_are_matched_by_host():
    profile = with_gpu(read_profile(UNEQUAL), driver=17)
    hosts = ["old", "new2"] * 4 + ["new2"] * 4
    found = matched(profile, hosts)
    assert found.ranks[:12] == tuple(profile.ranks[16 if host == "old" else 8] for host in hosts)
    assert [rank.gpu.driver for rank in found.ranks[12:]] == [2]
    assert found.alone == replace(profile.ranks[16], role="alone")
    assert [bandwidth(found, 0, 1), bandwidth(found, 0, 2)] == [118e6, 5e9]
    assert len(matched(profile, ["new1"] * 8).ranks) == 8


def test_a_misfit_says_what_differs():
    with pytest.raises(Misfit, match="20 ranks on new1, new2, old, and none on other"):
        matched(read_profile(UNEQUAL), ["old"] * 4 + ["other"])
    with pytest.raises(Misfit, match="4 ranks, not these 2, on old"):
        matched(read_profile(UNEQUAL), ["old"] * 2)


def test_resizing_fills_hosts_like_the_commonest(caplog):
    profile = resized(with_gpu(read_profile(UNEQUAL), driver=1), 30)
    assert [rank.host for rank in profile.ranks[19:30]] == ["old", *["new1-2"] * 8, *["new1-3"] * 2]
    assert [(rank.host, rank.gpu.driver) for rank in profile.ranks[30:]] == [
        ("new1", 1),
        ("new1-2", 21),
        ("new1-3", 29),
    ]
    assert [rank.memory for rank in profile.ranks[27:29]] == [8e9, 32e9]
    assert [bandwidth(profile, 20, other) for other in (21, 0, 28, 16)] == [5e9, 1.2e9, 1.2e9, 118e6]
    assert not caplog.messages


def test_resizing_uses_the_link_between_two_hosts(caplog):
    profile = resized(described(["a", "b"], per_byte=1e-8), 5)
    assert len({rank.host for rank in profile.ranks}) == 5
    assert {profile.route(a, b).per_byte for a in range(5) for b in range(5) if a != b} == {1e-8}
    assert not caplog.messages


def test_resizing_one_host_says_what_link_it_assumes(caplog):
    clusters._say_what_is_assumed.cache_clear()
    with caplog.at_level(logging.WARNING, "distexec"):
        assert resized(described(["a", "a"]), 2) == described(["a", "a"]) and not caplog.messages
        profile = resized(described(["a", "a"]), 4)
    assert "10 Gbit/s" in caplog.text
    assert [profile.route(2, other).per_byte for other in (3, 0)] == [1.3e-10, ASSUMED_ROUTE.per_byte]
