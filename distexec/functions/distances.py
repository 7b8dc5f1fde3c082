"""`scipy.spatial.distance.cdist`, for the metrics that look at each pair alone."""

from typing import Any

import numpy as np

from distexec.functions import large
from distexec.functions.basics import TILED
from distexec.functions.calls import Result, call
from distexec.graph import WHOLE, Work
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Public, Untraceable, spells
from distexec.trace.tracer import Tracer

_CDIST = Public("scipy.spatial.distance", "cdist")
_METRICS = frozenset(
    (
        "braycurtis",
        "canberra",
        "chebyshev",
        "cityblock",
        "correlation",
        "cosine",
        "euclidean",
        "minkowski",
        "sqeuclidean",
    )
)


def _has_many_pairs(XA: Any = None, XB: Any = None, *_: Any, **__: Any) -> bool:
    are_matrices = all(type(x) in (LazyArray, np.ndarray) and x.ndim == 2 for x in (XA, XB))
    return are_matrices and len(XA) * len(XB) >= large.FEWEST_ELEMENTS


@spells(_CDIST, how=f"{TILED}, if large", when=_has_many_pairs)
def _cdist(t: Tracer, function: Any, /, XA: Any, XB: Any, metric: str = "euclidean", **options: Any) -> Any:
    a, b = t.lift(XA), t.lift(XB)
    if metric not in _METRICS or not options.keys() <= {"p"}:
        raise Untraceable
    dtype = function(*(np.eye(1, x.shape[1], dtype=x.dtype) for x in (a, b)), metric, **options).dtype
    result, cost = Result((len(a), len(b)), dtype, (0, 1)), Work("sequential", 1 + a.shape[1] / 4)
    return call(t, _CDIST, [(a, (0, WHOLE)), (b, (1, WHOLE))], [result], cost, {"metric": metric, **options})[0]
