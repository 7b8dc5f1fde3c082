"""The generated CUDA, through NVIDIA's own compiler. That needs no GPU."""

import shutil
import subprocess

import numpy as np
import pytest
from gpu_ranks import on_gpu
from stand_in import StandIn
from test_c_kernels import UFUNCS
from test_cuda_kernels import chained, normal

from distexec.kernels import c_expressions
from distexec.kernels.cuda_expressions import OPTIONS, PREAMBLE

pytestmark = [
    pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]


def sources_of(function, *arguments):
    device, sources = StandIn(), {}
    device.prepare, device.launch = lambda found: sources.update(dict.fromkeys(found)), lambda *_: None
    on_gpu(device, function, *arguments)
    return list(sources)


def compiled(sources, form, folder):
    bodies = (x.removeprefix(PREAMBLE).replace(" kernel(", f" kernel{n}(") for n, x in enumerate(sources))
    (folder / "kernels.cu").write_text(PREAMBLE + "\n".join(bodies))
    command = ["nvcc", f"--{form}", *OPTIONS, "kernels.cu", "-o", "out"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return (folder / "out").read_bytes()


def test_a_product_and_a_sum_stay_apart_and_keep_subnormals(tmp_path):
    ptx = compiled(sources_of(lambda x: (x * x + x).sum(1), normal(40, 900, dtype="f4")), "ptx", tmp_path)
    assert b"mul.rn.f32" in ptx and b"fma" not in ptx and b"ftz" not in ptx


@pytest.mark.slow
def test_every_kind_of_kernel_compiles(tmp_path):
    def everything(x):
        usable = [f for f in UFUNCS if c_expressions._template(f, x.dtype)]
        reductions = x.max(0), x.min(), x.argmax(1), x.T.argmin(1), x.astype("i4").prod(1), x.any(0)
        return (
            sum(f(*(x, x[::-1])[: f.nin]) != 0 for f in usable),
            reductions,
            [x.astype(to) for to in ("f4", "u8", "i2", "?")],
        )

    sources = sources_of(chained, normal(500, 70), normal(11, 8), normal(500))
    for dtype in ("f8", "f4", "i4"):
        sources += sources_of(everything, np.ones((5000, 40), dtype))
    code = compiled(list(dict.fromkeys(sources)), "cubin", tmp_path)
    assert all(f"kernel{n}".encode() in code for n in range(len(set(sources))))
