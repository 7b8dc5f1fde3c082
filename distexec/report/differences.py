"""Whether two results are the same, up to rounding."""

import numpy as np
from numpy.typing import ArrayLike

from distexec.files.array_likes import data_and_mask, enriched_types

_TOLERANCES = {2: 1e-2, 4: 1e-4}
"""By the bytes of a real number. For double precision and above, 1e-9."""


def difference(got: ArrayLike, expected: ArrayLike, tolerance: float | None = None) -> str | None:
    """How they differ, or `None`. Floating-point numbers are compared by the norm of their difference.

    Masks must be equal, and what lies under them does not count.
    """
    kinds = [", ".join(sorted(k.__name__ for k in enriched_types(x))) or "plain array" for x in (got, expected)]
    if kinds[0] != kinds[1]:
        return "a {}, where a {} is expected".format(*kinds)
    (got, mask), (expected, expected_mask) = data_and_mask(got), data_and_mask(expected)
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return f"{got.dtype} of shape {got.shape}, where {expected.dtype} of shape {expected.shape} is expected"
    if mask is not None:
        if wrong := np.count_nonzero(mask != expected_mask):
            return f"the masks differ in {wrong} of {mask.size} elements"
        got, expected = (np.ma.array(x, mask=mask).filled(np.zeros(1, x.dtype)[0]) for x in (got, expected))
    return _plain_difference(got, expected, tolerance)


def _plain_difference(got: np.ndarray, expected: np.ndarray, tolerance: float | None) -> str | None:
    if expected.dtype.kind not in "fc":
        wrong = np.count_nonzero((got != expected) & ((got == got) | (expected == expected)))
        return f"{wrong} of {expected.size} elements differ" if wrong else None
    finite = np.isfinite(expected)
    if (np.isfinite(got) != finite).any() or not np.array_equal(got[~finite], expected[~finite], equal_nan=True):
        return "NaN or infinity in other places"
    wide = np.result_type(expected, np.float64)
    ours, theirs = got[finite].astype(wide), expected[finite].astype(wide)
    scale = max(np.abs(theirs).max(initial=0), np.abs(ours).max(initial=0)) or 1  # keeps the squares in range
    error, size = np.linalg.norm(ours / scale - theirs / scale), np.linalg.norm(theirs / scale)
    allowed = _TOLERANCES.get(expected.real.dtype.itemsize, 1e-9) if tolerance is None else tolerance
    return (
        f"relative error {error / size if size else np.inf:.1e}, above {allowed:g}" if error > allowed * size else None
    )
