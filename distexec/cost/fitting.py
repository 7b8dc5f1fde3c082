"""From timed samples to rates and routes, and telling which hosts and ranks are alike."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from distexec.cost.profile import (
    BLAS_KINDS,
    CACHED_BYTES,
    COMPILED_KINDS,
    KINDS,
    OUTER_BYTES,
    STREAMED_BYTES,
    Load,
    Rates,
    Route,
    packed_bytes,
    work_seconds,
)

T = TypeVar("T")

_SHORT_MESSAGE = 512
_LEAST_OWN_SHARE = 0.15
"""However fast memory seems, at least this much of a sample's time is put down to its work."""


class Sample(NamedTuple):
    """Something to be timed. Its load has one kind of work or, for the rates of "cache" and "memory", none."""

    kind: str
    load: Load

    @property
    def amount(self) -> float:
        return self.load.work[0].amount if self.load.work else self.load.traffic


Timings = Mapping[Sample, float]


class Fit(NamedTuple):
    """A curve of the model, beside what was timed."""

    name: str
    sizes: Sequence[float]
    timed: Sequence[float]
    fitted: Sequence[float]


def typical_error(fits: Iterable[Fit]) -> float:
    """The mean over the samples, relative to the time taken."""
    return statistics.fmean(abs(fitted / timed - 1) for fit in fits for timed, fitted in zip(fit.timed, fit.fitted))


def rounded(number: float) -> float:
    """Further digits are noise, and would clutter the file."""
    return float(f"{number:.3g}")


def fit_rates(timings: Timings) -> Rates:
    curves = _curves(timings)
    rates = _moving_rates(curves.pop(("memory", "float64")))
    # Double precision comes first: it gives the plain rate, and the cost of packing in every dtype.
    for (kind, dtype), curve in sorted(curves.items(), key=lambda item: item[0][1] != "float64"):
        if kind in BLAS_KINDS and dtype == "float64" and (packing := _packing(curve, rates)):
            rates[f"{kind} packing"] = packing
        own = {sample: _own_seconds(sample, seconds, rates) for sample, seconds in curve.items()}
        # A sample says as much about the rate as its time is due to the work.
        logs, weights = zip(*((math.log(own[s] / s.amount), (own[s] / curve[s]) ** 2) for s in curve))
        rates[kind if dtype == "float64" else f"{kind} {dtype}"] = math.exp(statistics.fmean(logs, weights))
    return {name: rounded(rates[name]) for kind in KINDS for name in sorted(rates) if f"{name} ".startswith(f"{kind} ")}


def fits_of(timings: Timings, rates: Rates) -> list[Fit]:
    return [
        Fit(
            f"{kind} {dtype}",
            [sample.amount for sample in curve],
            list(curve.values()),
            [work_seconds(rates, sample.load, {}) for sample in curve],
        )
        for (kind, dtype), curve in _curves(timings).items()
        if len(curve) > 1  # one sample is always met
    ]


def _curves(timings: Timings) -> dict[tuple[str, str], dict[Sample, float]]:
    curves: dict[tuple[str, str], dict[Sample, float]] = defaultdict(dict)
    for sample in sorted(timings, key=lambda sample: sample.amount):
        curves[sample.kind, sample.load.dtype][sample] = timings[sample]
    return curves


def _relative_fit(columns: Sequence[Sequence[float]], targets: Sequence[float]) -> list[float]:
    """The coefficients whose errors, each relative to its target, have the least sum of squares."""
    rows = np.array(columns).T / np.array(targets)[:, None]
    return list(map(float, np.linalg.lstsq(rows, np.ones(len(targets)))[0]))


def _moving_rates(curve: Timings) -> dict[str, float]:
    """Each from its own sizes. In one fit over all, those that a large cache holds would make memory seem quick."""

    def per_byte(least: float, most: float) -> float:
        own = [sample for sample in curve if least <= sample.amount <= most]
        return sum(map(curve.__getitem__, own)) / sum(sample.amount for sample in own) if own else 0.0

    cache = per_byte(0, CACHED_BYTES)
    rates = {"cache": cache, "memory": max(per_byte(STREAMED_BYTES, math.inf), cache)}
    if outer := per_byte(OUTER_BYTES, OUTER_BYTES):
        rates["cache outer"] = min(outer, rates["memory"])
    return rates


def _own_seconds(sample: Sample, seconds: float, rates: Rates) -> float:
    """What is left for its work, when the rates so far have explained what they can."""
    known = work_seconds(rates, sample.load._replace(work=()), {})
    known += packed_bytes(sample.amount, sample.load.traffic) * rates.get(f"{sample.kind} packing", 0.0)
    left = math.sqrt(max(seconds**2 - known**2, 0)) if sample.kind in COMPILED_KINDS else seconds - known
    return max(left, seconds * _LEAST_OWN_SHARE)


def _packing(curve: Timings, rates: Rates) -> float:
    """Small and thin matrices take longer for their work. This is the cost for a byte that explains it best."""
    own = [_own_seconds(sample, seconds, rates) for sample, seconds in curve.items()]
    packed = [packed_bytes(sample.amount, sample.load.traffic) for sample in curve]
    _, packing = _relative_fit([[sample.amount for sample in curve], packed], own)
    return min(max(packing, 0.0), own[-1] / packed[-1] / 2)  # the largest sample is mostly work, whatever the noise


def fit_route(between: tuple[str, str], timings: Mapping[int, float]) -> Route:
    """Given the seconds by the bytes of a message. The long messages set the rate, since they decide a plan."""
    latency = statistics.median_low(seconds for nbytes, seconds in timings.items() if nbytes <= _SHORT_MESSAGE)
    moving = {nbytes: max(seconds - latency, seconds / 2) for nbytes, seconds in timings.items()}
    return Route(between, rounded(latency), rounded(sum(moving.values()) / sum(moving)))


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def banded(items: Iterable[T], value: Callable[[T], float], ratio: float) -> list[list[T]]:
    """Groups whose values lie within this ratio. They are cut at the widest gaps, so that like stays with like."""
    bands, unsure = [], [sorted(items, key=value)]
    while unsure:
        band = unsure.pop()
        values = list(map(value, band))
        if values[-1] <= ratio * values[0]:
            bands.append(band)
        else:
            cut = max(range(1, len(band)), key=lambda n: values[n] / values[n - 1])
            unsure += band[cut:], band[:cut]
    return bands
