"""HDF5, NetCDF, Zarr and sharded safetensors, against their own libraries and xarray."""

import json
import random
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from at_random import on_some_hosts, place_at_random
from threaded import ranks

from distexec import UsageError, jit, load, put, save
from distexec.cli.main import main
from distexec.files import dataset, zarr_stores

X = np.random.default_rng(0).standard_normal((60, 7, 5))
slow = pytest.mark.slow  # their libraries come with the slow tests


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dataset, "_SLAB_BYTES", 1000)
    monkeypatch.setattr(zarr_stores, "CHUNK_BYTES", 2000)


@pytest.fixture
def notices(monkeypatch):
    said = []
    for module in ("api.files", "cli.model_file"):
        monkeypatch.setattr(f"distexec.{module}.say_once", said.append)
    return said


def assert_loads_as(path, expected, monkeypatch):
    """Whole, and a tile at a time."""
    place_at_random(rng := random.Random(path), monkeypatch)
    with on_some_hosts(rng):
        found = load(path)
        assert found.keys() == expected.keys()
        doubled = jit(lambda arrays: {name: x + x for name, x in arrays.items()}, spread=True)(found)
        for name, array in expected.items():
            np.testing.assert_array_equal(doubled[name], array + array, strict=True, err_msg=name)
            np.testing.assert_array_equal(np.asarray(load(path)[name]), array, strict=True, err_msg=name)


def test_hdf5(monkeypatch, notices):
    arrays = {
        "x": X,
        "run/packed": X.astype("f4"),
        "run/deep/z": X * 1j,
        "mask": X > 0,
        "one": np.array(3),
        "none": X[:0],
    }
    with h5py.File("a.H5", "w") as file:
        for name, array in arrays.items():
            options = {"chunks": (7, 3, 5), "compression": "gzip"} if "packed" in name else {}
            file.create_dataset(name, data=array, **options)
        file["swapped"], file["link"] = X.astype(">f8"), h5py.SoftLink("/x")
        file["title"], file["lost"], file["void"] = "text", h5py.SoftLink("/nowhere"), h5py.Empty("f8")
        file["again"], file["run/up"] = h5py.SoftLink("/run/deep"), file["/"]
    assert_loads_as("a.H5", arrays | {"swapped": X, "link": X, "again/z": X * 1j}, monkeypatch)
    save("b.h5", {"step": 3, **load("a.H5")})
    np.testing.assert_equal(read_back("b.h5"), read_back("a.H5") | {"step": 3})
    assert notices[0] == "a.H5: left out 'lost', which is a link that leads nowhere, and 2 more"


PACKINGS = [
    ("f8", {}),
    ("i2", {}),
    ("i1", {"dtype": "bool"}),
    ("f4", {"_FillValue": 3}),
    ("f8", {"_FillValue": np.nan, "missing_value": [1.0, 2.0]}),
    ("i1", {"_FillValue": -3}),
    ("i4", {"missing_value": np.int32(5)}),
    ("i2", {"_FillValue": 4, "scale_factor": np.float32(0.1), "add_offset": np.float32(273.15)}),
    ("i4", {"scale_factor": np.float32(0.1), "add_offset": np.float32(1)}),
    ("i2", {"scale_factor": 0.01, "add_offset": np.float32(1), "missing_value": np.int16(0)}),
    ("i4", {"scale_factor": np.float32(0.3)}),
    ("f4", {"add_offset": np.float32(2.1)}),
    ("i1", {"_Unsigned": "true", "_FillValue": -1, "scale_factor": 0.5}),
    ("i2", {"_Unsigned": "true", "valid_max": np.int16(2)}),
]


@slow
@pytest.mark.filterwarnings("ignore:variable .* has multiple fill values")
@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_64BIT_OFFSET"])
def test_netcdf_is_decoded_as_xarray_does(format, monkeypatch):
    import netCDF4
    import xarray

    with netCDF4.Dataset("a.nc", "w", format=format) as file:
        dimensions = [file.createDimension(name, n).name for name, n in zip("tyx", (None, 7, 5))]
        for n, (dtype, attributes) in enumerate(PACKINGS):
            variable = file.createVariable(f"v{n}", dtype, dimensions, "zlib", fill_value=attributes.get("_FillValue"))
            variable.set_auto_maskandscale(False)
            variable.setncatts({name: x for name, x in attributes.items() if name != "_FillValue"})
            variable[:] = (X * 4).astype(int).astype(dtype)
        file.createVariable("scalar", "f4")[...] = 2.5
    with xarray.open_dataset("a.nc") as file:
        expected = {name: variable.values for name, variable in file.items()}
    assert_loads_as("a.nc", expected, monkeypatch)
    Path("cut.nc").write_bytes(Path("a.nc").read_bytes()[:9000])
    with pytest.raises(UsageError, match=r"cut\.nc is truncated"):
        load("cut.nc")


@slow
@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize("length", [1, 3, 5000])
def test_only_a_whole_classic_file_opens_and_text_for_a_scale_is_named(format, length, notices):
    import netCDF4

    with netCDF4.Dataset("a.nc", "w", format=format) as file:
        file.history = "long " * length
        file.createVariable("odd", "i2").scale_factor = "0.1"
        file.createVariable("x", "i1", [file.createDimension("n", length).name])[:] = 1
    assert np.asarray(load("a.nc")["x"]).sum() == length
    assert "its scale_factor is text" in notices[0]
    Path("a.nc").write_bytes(Path("a.nc").read_bytes()[: -8 - length])
    with pytest.raises(UsageError, match=r"a\.nc is truncated"):
        load("a.nc")


@slow
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr(zarr_format, monkeypatch):
    import zarr

    group = zarr.create_group("a.zarr", zarr_format=zarr_format)
    group.create_array("x", data=X, chunks=(9, 4, 5))
    group.create_array("run/gaps", shape=(50,), dtype="i2", chunks=(8,), fill_value=7)[:5] = 1
    assert_loads_as("a.zarr", {"x": X, "run/gaps": np.array([1] * 5 + [7] * 45, "i2")}, monkeypatch)
    np.testing.assert_array_equal(np.asarray(load("a.zarr/x")), X)
    next(path for path in sorted(Path("a.zarr/x").rglob("0*")) if path.is_file()).write_bytes(b"spoilt")
    with ranks(2), pytest.raises(UsageError, match=r"a\.zarr is truncated, damaged"):
        jit(np.sum, spread=True)(load("a.zarr")["x"])


def read_back(path):
    if path.lower().endswith(".h5"):
        with h5py.File(path) as file:
            return {name: file[name][...] for name in load(path)}
    import zarr

    return {name: zarr.open(path)[name][...] for name in load(path)}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("path", ["y.h5", pytest.param("y.zarr", marks=slow)])
def test_each_rank_saves_its_part(path, seed, monkeypatch):
    def results(x):
        return {"a/double": 2 * x, "turned": x.T > 0, "z": x[:, 0] * 1j, "total": x[0, 0, 0] + 1, "real": np.arange(3)}

    save(path, {"earlier": X})
    place_at_random(rng := random.Random(seed), monkeypatch)
    with on_some_hosts(rng):
        jit(lambda x: save(path, results(x)), spread=True)(X)
    np.testing.assert_equal(read_back(path), results(X))
    assert [x.name for x in Path().iterdir()] == [path]


@pytest.mark.parametrize("path", ["y.h5", pytest.param("y.zarr", marks=slow)])
def test_a_file_passes_through_less_memory_than_its_size(path, monkeypatch):
    monkeypatch.setattr(zarr_stores, "CHUNK_BYTES", 100_000)
    monkeypatch.setattr(dataset, "_SLAB_BYTES", 100_000)
    x = np.random.default_rng(0).random((20_000, 50))
    save("x" + path, {"x": x})
    with ranks(3):
        step = jit(lambda x: save(path, {"y": x - x.mean(0)}), memory_limit="1MB")
        step(load("x" + path)["x"])
    assert all(rank["peak_bytes"] <= 1e6 for rank in step.stats["ranks"])
    np.testing.assert_allclose(read_back(path)["y"], x - x.mean(0), atol=1e-12)


@slow
def test_a_zarr_array_replaces_only_a_store_and_only_when_complete():
    import zarr

    with ranks(2):
        save("y.zarr", put(X))
        with pytest.raises(np.linalg.LinAlgError):
            jit(lambda x: save("y.zarr", np.linalg.inv(x[:5, 0] * 0)))(X)
    np.testing.assert_array_equal(zarr.open("y.zarr")[...], X)
    Path("mine.zarr").mkdir()
    with pytest.raises(UsageError, match="is no Zarr store"):
        save("mine.zarr", X)
    assert sorted(x.name for x in Path().iterdir()) == ["mine.zarr", "y.zarr"]


def write_tensors(path, **tensors):
    header, data = {}, b""
    for name, (kind, array) in tensors.items():
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": [len(data), len(data) + array.nbytes]}
        data += array.tobytes()
    Path(path).write_bytes(len(text := json.dumps(header).encode()).to_bytes(8, "little") + text + data)


@pytest.fixture
def shards():
    Path("m").mkdir()
    write_tensors("m/1.safetensors", x=("F64", X), scale=("F8_E4M3", np.ones(4, "u1")))
    write_tensors("m/2.safetensors", y=("F64", X[0]))
    places = {"x": "1.safetensors", "scale": "1.safetensors", "y": "2.safetensors"}
    Path("m/model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


@pytest.mark.parametrize("path", ["m", "m/model.safetensors.index.json"])
def test_shards_with_an_8_bit_tensor(path, shards, notices, monkeypatch):
    assert_loads_as(path, {"x": X, "y": X[0]}, monkeypatch)
    assert "left out 'scale', which has the dtype 'F8_E4M3'" in notices[0]
    write_tensors("m/2.safetensors", other=("F64", X))
    with pytest.raises(UsageError, match=r"weight_map.y is 2\.safetensors, which lacks that tensor"):
        load(path)
    Path("m/2.safetensors").unlink()
    with pytest.raises(UsageError, match=r"cannot read .*2\.safetensors"):
        load(path)


def as_saved_by_ml_dtypes(path, descr, array):
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": array.shape})
        file.write(array.tobytes())


def test_a_npy_file_of_bfloat16_comes_as_float32_and_one_of_8_bit_floats_is_refused(notices):
    values = np.array([[1.5, -2], [np.inf, 0.15625]], "f4")
    as_saved_by_ml_dtypes("x.npy", "<V2", (values.view("u4") >> 16).astype("u2"))
    np.testing.assert_array_equal(np.asarray(load("x.npy")), values, strict=True)
    assert run("def model(x): return x + 0", "--inputs=x=x.npy", "--output=out.npz") == 0
    np.testing.assert_array_equal(np.load("out.npz")["out0"], values, strict=True)
    assert "bfloat16" in notices[0]
    for descr in ("<V1", "<f1"):
        as_saved_by_ml_dtypes("x.npy", descr, np.ones(3, "u1"))
        with pytest.raises(UsageError, match="such as an 8-bit float"):
            load("x.npy")
    np.save("x.npy", np.zeros(3, "V2"))
    assert load("x.npy").dtype == "V2"


def run(text, *flags):
    Path("model.py").write_text(text)
    with ranks(2):
        return main(["run", "model.py", "--quiet", *flags])


@pytest.mark.parametrize("path", ["out.h5", pytest.param("out.zarr", marks=slow)])
@pytest.mark.parametrize("limit", [[], ["--memory-limit=50kB"]], ids=["read", "left in the file"])
def test_the_command_takes_the_arrays_that_the_model_names_and_saves_by_suffix(path, limit, shards):
    save("a.h5", {"w": X, "unused": X})
    model = "def model(x, w): return {'sum': (x + w).sum(0), 'n': 3}"
    for _ in range(2):
        assert run(model, "--inputs=m", "--inputs=a.h5", f"--output={path}", *limit) == 0
    found = read_back(path)
    np.testing.assert_allclose(found.pop("sum"), 2 * X.sum(0))
    assert found == {"n": 3}


@pytest.mark.parametrize(
    ("model", "flags", "complaint"),
    [
        ("def model(x, scale=1): pass", ["--inputs=m"], "'scale' in m has the dtype 'F8_E4M3'"),
        ("def model(w): pass", ["--inputs=m"], "takes none of the arrays in m, which are x, y"),
        ("def model(w): pass", ["--inputs=w=m"], "names its own arrays"),
        ("def model(w): pass", ["--inputs=bad.h5"], "bad.h5 is truncated, damaged or of another format"),
        ("def model(w): pass", ["--inputs=bad.nc"], 'pip install "distexec[netcdf]"'),
        ("def model(): raise KeyError", ["--output=out.zarr"], 'pip install "distexec[zarr]"'),
    ],
)
def test_each_fault_gets_one_line(model, flags, complaint, shards, monkeypatch, capsys):
    for name in ("bad.h5", "bad.nc"):
        Path(name).write_text("<html>")
    for module in ("zarr", "netCDF4"):
        monkeypatch.setitem(sys.modules, module, None)
    assert run(model, *flags) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert complaint in line


def test_results_that_the_format_cannot_hold_are_not_lost(capsys):
    model = "import numpy as np\ndef model(): return {'x': 1, 'day': np.datetime64('2020-01-01')}"
    assert run(model, "--output=out.h5") == 2
    assert "they are in out.h5.partial" in capsys.readouterr().err
    assert np.load("out.h5.partial")["day"] == np.datetime64("2020-01-01")
    assert not Path("out.h5").exists()
