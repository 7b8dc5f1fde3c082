"""xarray on lazy arrays, against xarray on real ones."""

import importlib
import tomllib
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from reference import ReferenceRunner, call, traced
from threaded import ranks

from distexec import jit
from distexec.trace.containers import lazy_arrays_in
from distexec.trace.lazy import LazyArray
from distexec.trace.tracer import Tracer

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
xr = pytest.importorskip("xarray")

A = np.random.default_rng(0).normal(size=(48, 48, 64))
A[A > 2] = A[:, 0, 0] = np.nan
COORDS = {"time": xr.date_range("2000", periods=48, freq="8D"), "lat": np.linspace(-80, 80, 48), "lon": np.arange(64)}

LAZY = """
(d - d.mean("time")).std("time"), d.sum("lon", min_count=1), d.max("lat"), -d.where(d > 0, 0), a + d, np.add(a, d)
d.isel(time=0), d.isel(lon=[3, 1]), d.sel(lat=slice(0, 50)), d.isel(lat=points, lon=points), d.shift(time=1)
d.groupby("time.season").mean(), d.coarsen(lat=2, lon=4).mean(), d.weighted(np.cos(d.lat / 60)).mean(("lat", "lon"))
xr.Dataset({"u": d, "v": (d.dims, a * 2)}).assign(w=lambda s: s.u * s.v).mean("time"), xr.apply_ufunc(lambda x: -x, d)
""".strip().splitlines()
REAL = """
d.values, d.mean("time").to_numpy(), d.mean("time").to_pandas(), d.mean().item(), repr(d), repr(d.to_dataset())
d.rolling(time=3).mean(), d.interp(lat=[1.0, 2.0]), d.astype("f4", order="F"), xr.where(d > 0, "a", "b")
xr.DataArray(a.ravel(), {"p": np.arange(a.size)}).indexes["p"].to_numpy(), d.reduce(scipy.stats.skew, "time")
""".strip().splitlines()


def labelled(a):
    return xr.DataArray(a, COORDS, name="t")


def analysis(expression):
    names = {"np": np, "xr": xr, "scipy": scipy, "labelled": labelled, "points": xr.DataArray([1, 5], dims="p")}
    return eval(f"lambda a: (lambda d: ({expression}))(labelled(a))", names)


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, xr.Dataset):
        for name in expected:
            assert_same(got[name], expected[name])
    elif isinstance(expected, xr.DataArray):
        assert (type(got.data), got.dtype, got.name) == (np.ndarray, expected.dtype, expected.name)
        xr.testing.assert_allclose(got, expected)
    elif isinstance(expected, str):
        assert got == expected
    else:
        np.testing.assert_allclose(got, expected)


@pytest.mark.parametrize("expression", LAZY + REAL, ids=lambda text: text[:24])
def test_gives_xarrays_answers_and_leaves_nothing_lazy(expression):
    function = analysis(expression)
    results, graphs = traced(function, A.copy())
    for got, expected in zip(results, function(A.copy()), strict=True):
        assert_same(got, expected)
    if expression in LAZY:
        assert len(graphs) == 1 and not [node for node in graphs[0].nodes if "/xarray/" in node.source.file]


def test_writes_reach_the_array_under_each_of_its_names():
    def function(a):
        d = labelled(a)
        d[0] = 1
        d += 1
        d.values[1] = 7
        a[2] = 3
        return d.sum("time")

    ours, theirs = A.copy(), A.copy()
    assert_same(traced(function, ours)[0], function(theirs))
    assert_same(ours, theirs)


def test_small_arrays_and_other_libraries_get_real_ones():
    def function(a):
        kinds = list(map(type, [xr.DataArray(a[0] + 1).data, labelled(a + 1).data]))
        return kinds, xr.apply_ufunc(library["is_real"], labelled(a + 1), input_core_dims=[list(COORDS)]).item()

    library = {"__name__": "library", "np": np}
    exec(compile("def is_real(x): return type(x) is np.ndarray", "/site-packages/library.py", "exec"), library)
    assert traced(function, A)[0] == ([np.ndarray, LazyArray], True)


def test_a_result_may_stay_on_the_ranks_for_the_next_call():
    tracer = Tracer(ReferenceRunner())
    doubled = call(tracer, lambda a: labelled(a) * 2, A, gather=False)
    assert len(lazy_arrays_in(doubled)) == 1
    assert_same(call(tracer, lambda d: d.mean("time"), doubled), (labelled(A) * 2).mean("time"))


def test_the_engine_opens_a_file_that_is_larger_than_the_limit(tmp_path):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    module, name = project["entry-points"]["xarray.backends"]["distexec"].split(":")
    engine, path = getattr(importlib.import_module(module), name), tmp_path / "a.nc"
    packing = {"t": {"dtype": "i2", "scale_factor": 0.001, "_FillValue": -32768}}
    labelled(A).assign_attrs(units="K").to_dataset().assign(
        small=labelled(A)[0, 0].drop_vars(["time", "lat"])
    ).to_netcdf(path, encoding=packing)

    def function(engine):
        with xr.open_dataset(path, engine=engine) as file:
            return file.mean("time"), file.t.isel(time=3).values, file.t.units, str(file.t.time[0].dt.date.item())

    with ranks(2):
        results = (limited := jit(function, memory_limit="600kB"))(engine)
        assert 0 < max(rank["peak_bytes"] for rank in limited.stats["ranks"]) <= 600_000
        assert (
            "<lazy array of shape"
            in jit(lambda: repr(xr.open_dataset(path, engine=engine).t * 2), memory_limit="600kB")()
        )
    for got, expected in zip(results, function("netcdf4"), strict=True):
        assert_same(got, expected)
    with xr.open_dataset(path, engine=engine, mask_and_scale=False) as packed:
        assert packed.t.dtype == np.int16
