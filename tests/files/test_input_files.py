import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from distexec.errors import UsageError
from distexec.files import memory
from distexec.files.inputs import Reading, read_inputs

MATRIX = np.arange(6.0).reshape(2, 3)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(*specs):
    return read_inputs(specs, Reading(lambda message: None))


def refusal(*specs):
    with pytest.raises(UsageError) as error:
        read(*specs)
    assert "\n" not in str(error.value)
    return str(error.value)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def npz(member, compression=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        archive.writestr("x.npy", member)
    return file.getvalue()


def safetensors(data, **tensors):
    entries = {name: dict(zip(("dtype", "shape", "data_offsets"), entry)) for name, entry in tensors.items()}
    header = json.dumps({"__metadata__": {"format": "pt"}, **entries}).encode()
    return len(header).to_bytes(8, "little") + header + data


FILES = {
    "x=a.npy": npy(MATRIX),
    "a.npz": npz(npy(MATRIX)),
    "a.safetensors": safetensors(MATRIX.astype("<f8").tobytes(), x=("F64", [2, 3], [0, 48])),
    "x=a.tsv": b"0\t1\t2\n3\t4\t5\n",
}


def write(spec, content):
    Path(spec.rpartition("=")[2]).write_bytes(content)
    return spec


@pytest.mark.parametrize("spec", FILES)
@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_each_format_gives_an_ordinary_array(spec, case):
    stem, suffix = spec.split(".")
    [(name, array)] = read(write(f"{stem}.{case(suffix)}", FILES[spec])).items()
    assert name == "x" and type(array) is np.ndarray and array.flags.writeable and array.flags.aligned
    np.testing.assert_array_equal(array, MATRIX, strict=True)


@pytest.mark.parametrize(
    "array", [MATRIX.T, MATRIX.astype(">f4"), np.array(True), np.empty((0, 3)), np.ones(2, [("a", "i2"), ("b", "f8")])]
)
def test_layouts_and_dtypes_survive(array):
    np.testing.assert_array_equal(read(write("a.npz", npz(npy(array))))["x"], array, strict=True)


def test_a_folder_gives_its_visible_npy_files_even_if_its_name_has_an_equals_sign():
    Path("lr=0.1").mkdir()
    for name, content in {"a.npy": npy(1), "b.NPY": npy(2), "._a.npy": b"macOS", "notes.txt": b"hello"}.items():
        Path("lr=0.1", name).write_bytes(content)
    assert read("lr=0.1", "c=lr=0.1/a.npy") == {"a": 1, "b": 2, "c": 1}


def test_bfloat16_is_widened_with_a_notice():
    content = safetensors(b"\x07\xc0\x3f\x00\xc0", w=("BF16", [2], [1, 5]), n=("I8", [], [0, 1]), e=("U8", [0], [1, 1]))
    notes = []
    arrays = read_inputs([write("a.safetensors", content)], Reading(notes.append))
    np.testing.assert_array_equal(arrays["w"], np.float32([1.5, -2]), strict=True)
    assert arrays["n"] == 7 and arrays["e"].shape == (0,)
    assert "bfloat16" in notes[0]


@pytest.mark.parametrize("spec", ["x=a.npy", "a.npz", "a.safetensors"])
def test_every_truncation_is_refused(spec):
    for length in range(len(FILES[spec])):
        assert "truncated" in refusal(write(spec, FILES[spec][:length]))


HUGE = npy(MATRIX).replace(b"(2, 3), }" + b" " * 12, b"(2, 3000000000000), }")


@pytest.mark.parametrize(
    ("spec", "content", "message"),
    [
        ("x=a.npy", HUGE, "claims 48,000,000,000,000 bytes"),
        ("a.npz", npz(HUGE), "claims 48,000,000,000,000 bytes"),
        ("x=a.npy", npy(MATRIX) * 2, "several arrays"),
        ("x=a.npy", npy(np.array([{}])), "never unpickles"),
        ("a.npz", npz(npy(np.array([{}]))), "never unpickles"),
        ("a.npz", npz(npy(np.uint8([1, 2, 3, 4])), zipfile.ZIP_STORED).replace(b"\1\2\3\4", b"\1\2\3\5"), "CRC"),
        ("a.safetensors", safetensors(bytes(8), x=("F64", [10**12], [0, 8])), "8 bytes for the shape"),
        ("a.safetensors", safetensors(bytes(8), x=("F64", [-1, -1], [0, 8])), "damaged header"),
        ("a.safetensors", safetensors(bytes(2), x=("U8", [1], [0, 1]), y=("U8", [1], [0, 1])), "overlap"),
        ("a.safetensors", safetensors(bytes(1), x=("F8_E4M3", [1], [0, 1])), "'F8_E4M3', which NumPy lacks"),
        ("a.safetensors", safetensors(b""), "holds no arrays"),
        ("a.npy", npy(MATRIX), "--inputs NAME=a.npy"),
        ("x=a.npz", FILES["a.npz"], "without a name"),
        ("x=a.xlsx", b"", "cannot tell how to read a.xlsx"),
        ("=a.npy", b"", "incomplete"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_file_is_refused_with_the_cause(spec, content, message):
    assert message in refusal(write(spec, content))


def test_a_missing_file_is_named():
    assert "cannot read absent.npy: No such file" in refusal("x=absent.npy")


def test_a_name_given_twice_is_refused():
    specs = [write(spec, FILES[spec]) for spec in ("a.npz", "x=a.npy")]
    assert "'x' is given twice, by a.npz and x=a.npy" in refusal(*specs)


@pytest.mark.parametrize("spec", FILES)
def test_a_file_larger_than_the_jobs_memory_is_refused(spec, monkeypatch):
    monkeypatch.setattr(memory, "_cgroup_limits", lambda: [20])
    assert "GB of memory" in refusal(write(spec, FILES[spec]))
