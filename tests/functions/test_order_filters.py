"""Filters that pick by rank, and the morphology that is spelt in them, give SciPy's results."""

import random

import numpy as np
import pytest
from reference import traced
from scipy import ndimage

from distexec.functions import order_filters
from distexec.kernels.correlation import PADDINGS
from distexec.trace.registry import Public

BINARY = [f"binary_{name}" for name in ("erosion", "dilation", "opening", "closing")]
GREY = ["grey_opening", "grey_closing", "white_tophat", "black_tophat", "morphological_gradient"]


def image_by(chance, dtypes):
    shape = [chance.choice([7, 8, 23]) for _ in range(chance.randint(1, 3))]
    image = (np.random.default_rng(chance.randrange(99)).normal(2, 2, shape).clip(0) * 9).astype(chance.choice(dtypes))
    return image.T if chance.random() < 0.3 else image


def footprint_by(chance, ndim, lengths):
    footprint = np.random.default_rng(chance.randrange(99)).random([chance.choice(lengths) for _ in range(ndim)]) < 0.4
    footprint.flat[chance.randrange(footprint.size)] = True
    return footprint


@pytest.mark.parametrize("name", order_filters.NAMES)
def test_any_symmetric_window(name, monkeypatch):
    monkeypatch.setattr(order_filters, "_STRIP_BYTES", 256)
    chance, function = random.Random(name), Public("scipy.ndimage", name)
    for _ in range(60):
        image = image_by(chance, "?bHifd")
        footprint = footprint_by(chance, image.ndim, [1, 3, 5, 7] if image.ndim < 3 else [1, 3])
        windows = [{"size": footprint.shape}, {"size": 3}, {"footprint": footprint | np.flip(footprint)}]
        options = chance.choice(windows if image.ndim > 1 else windows[:2])
        options |= {"mode": chance.choice(list(PADDINGS)), "cval": chance.randrange(2)}
        options |= {"rank_filter": {"rank": -1}, "percentile_filter": {"percentile": chance.randrange(-99, 101)}}.get(
            name, {}
        )
        ours = order_filters.filtered(function, image, options)
        # With a further axis, since the median of a line writes beyond its memory in SciPy 1.15.
        (expected,) = function(image[None], **options, axes=range(1, image.ndim + 1))
        np.testing.assert_array_equal(ours, expected, str(options), strict=True)


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (np.array([1, np.nan, 3, 0]), {"size": 3}),
        (np.arange(4) + 2**60, {"size": 3}),
        (np.arange(4.0), {"size": 2}),
        (np.arange(4.0), {"size": 5}),
        (np.arange(4.0), {"size": 3, "origin": 1}),
        (np.eye(4), {"footprint": np.array([[1, 1, 0]])}),
        (np.arange(9.0), {"footprint": np.array([1, 1, 0, 1, 1])}),
        (np.arange(4, dtype="u1"), {"size": 3, "mode": "constant", "cval": -0.5}),
        (np.arange(4, dtype="u1"), {"size": 3, "mode": "grid-constant", "cval": 300}),
    ],
)
def test_scipy_gets_what_its_method_would_decide(image, options):
    assert order_filters.filtered(Public("scipy.ndimage", "median_filter"), image, options) is None


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("name", BINARY + GREY)
def test_morphology_with_any_footprint(name):
    chance, function = random.Random(name), getattr(ndimage, name)
    for _ in range(30):
        image = np.tile(image_by(chance, "?Bd" if name in BINARY else "Bhd"), 6)
        footprint = footprint_by(chance, image.ndim, [1, 2, 3, 4])
        if name in BINARY:
            options = {"structure": chance.choice([None, footprint]), "iterations": chance.choice([1, 1, 2, 3])}
            options["border_value"] = chance.randrange(2)
        else:
            options = chance.choice([{"size": footprint.shape}, {"footprint": footprint}])
            options["mode"] = chance.choice(list(PADDINGS))
        got, graphs = traced(lambda x: function(x, **options), image)  # noqa: B023
        np.testing.assert_array_equal(got, function(image, **options), str(options), strict=True)
        assert graphs and got.flags.c_contiguous
