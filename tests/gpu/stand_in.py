"""A stand-in for `gpu.device.Device`, for machines without a GPU. It shows whether results are right, and no more.

The generated CUDA is compiled as C++, and a block's threads take turns on one core from barrier to barrier.
cuBLAS is spelt in NumPy, from its manual. Memory is spoilt when it is taken and when it is given back.
"""

import contextlib
import ctypes
import functools
import re
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.linalg

from distexec.gpu.commands import WORKSPACE_BYTES
from distexec.kernels.c_expressions import MATH_FUNCTIONS
from distexec.kernels.cuda_expressions import PREAMBLE
from distexec.kernels.cuda_threads import THREADS

NAME = "stand-in"

_FUNCTIONS = "\n".join(
    f'extern "C" {real} {name}{suffix}({", ".join([real] * (1 + (name in ("pow", "atan2", "hypot", "copysign"))))});'
    for name in (*MATH_FUNCTIONS.values(), "sqrt", "fabs", "floor", "ceil", "trunc", "rint", "copysign", "logb")
    for real, suffix in (("double", ""), ("float", "f"))
)
_RUNTIME = f"""
#include <ucontext.h>
extern "C" double fmod(double, double);
extern "C" float fmodf(float, float);
extern "C" double fma(double, double, double);
extern "C" float fmaf(float, float, float);
#define ldexp __builtin_ldexp
#define ldexpf __builtin_ldexpf
#define ilogb __builtin_ilogb
#define ilogbf __builtin_ilogbf
#define __global__
#define __device__
#define __launch_bounds__(threads)
#define __shared__ static
{_FUNCTIONS}
static double __longlong_as_double(long long bits) {{ return __builtin_bit_cast(double, bits); }}
static float __int_as_float(int bits) {{ return __builtin_bit_cast(float, bits); }}
{PREAMBLE}
static struct {{ unsigned x, y, z; }} threadIdx, blockIdx, gridDim;
static ucontext_t scheduler, threads[{THREADS}];
static char stacks[{THREADS}][1 << 15];
static const long long *given;
static void (*body)();
static int ended;
static void __syncthreads() {{ swapcontext(&threads[threadIdx.x], &scheduler); }}
static void thread() {{ body(); ended++; }}
static void launch(void (*kernel)(), bool has_barriers, unsigned x, unsigned y, const long long *arguments) {{
    body = kernel, given = arguments, gridDim = {{x, y}};
    for (blockIdx.y = y; blockIdx.y--;) for (blockIdx.x = x; blockIdx.x--;) {{
        for (threadIdx.x = {THREADS}; threadIdx.x--;) {{
            if (!has_barriers) {{ body(); continue; }}
            ucontext_t *own = &threads[threadIdx.x];
            getcontext(own);
            own->uc_stack = {{stacks[threadIdx.x], 0, sizeof *stacks}}, own->uc_link = &scheduler;
            makecontext(own, thread, 0);
        }}
        for (ended = 0; has_barriers && !ended;)
            for (threadIdx.x = 0; threadIdx.x < {THREADS}; threadIdx.x++)
                swapcontext(&scheduler, &threads[threadIdx.x]);
    }}
}}
"""
_kernels = {}


def _callable(n, source):
    types = [text.rsplit(" ", 1)[0] for text in re.search(r"kernel\((.*)\) \{", source)[1].split(", ")]
    arguments = ", ".join(f"({c_type})given[{place}]" for place, c_type in enumerate(types))
    return f"""{source.removeprefix(PREAMBLE).replace(" kernel(", f" kernel{n}(")}
extern "C" void launch{n}(unsigned x, unsigned y, const long long *arguments) {{
    launch([] {{ kernel{n}({arguments}); }}, {int("__syncthreads" in source)}, x, y, arguments);
}}"""


def _compile(sources):
    with tempfile.TemporaryDirectory() as folder:
        path, text = Path(folder, "kernels.so"), "\n".join([_RUNTIME, *map(_callable, range(len(sources)), sources)])
        command = ["c++", "-x", "c++", "-", "-std=c++20", "-w", "-ffp-contract=off", "-ftrapv", "-shared", "-fPIC"]
        subprocess.run([*command, "-o", path], input=text, text=True, check=True)
        library = ctypes.PyDLL(str(path))  # which holds the GIL, as the runtime's state is global
    _kernels.update((source, library[f"launch{n}"]) for n, source in enumerate(sources))


def _at(address, dtype, shape, strides=None):
    first = np.frombuffer((ctypes.c_char * dtype.itemsize).from_address(address), dtype)
    strides = [dtype.itemsize * n for n in strides or [np.prod(shape[d + 1 :], dtype=int) for d in range(len(shape))]]
    return np.lib.stride_tricks.as_strided(first, shape, strides)


def _by_columns(address, dtype, rows, columns, leading, transposed=0):
    stored = (columns, rows) if transposed else (rows, columns)
    assert leading >= stored[0]
    matrix = _at(address, dtype, stored, (1, leading))
    return matrix.T if transposed else matrix


def _gemm(dtype, flag_a, flag_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
    product = _at(alpha, dtype, ()) * (
        _by_columns(a, dtype, m, k, lda, flag_a) @ _by_columns(b, dtype, k, n, ldb, flag_b)
    )
    result, beta = _by_columns(c, dtype, m, n, ldc), _at(beta, dtype, ())
    result[...] = product + beta * result if beta else product


def _batched(dtype, flag_a, flag_b, m, n, k, alpha, a, lda, step_a, b, ldb, step_b, beta, c, ldc, step_c, count):
    for i in range(0, count * dtype.itemsize, dtype.itemsize):
        _gemm(
            dtype, flag_a, flag_b, m, n, k, alpha, a + i * step_a, lda, b + i * step_b, ldb, beta, c + i * step_c, ldc
        )


def _trsm(dtype, is_right, is_upper, flag, is_unit, m, n, alpha, a, lda, b, ldb):
    assert is_right and _at(alpha, dtype, ()) == 1
    a, b = _by_columns(a, dtype, n, n, lda), _by_columns(b, dtype, m, n, ldb)
    b[...] = scipy.linalg.solve_triangular(a, b.T, 1 - flag, not is_upper, is_unit, check_finite=False).T


class _Memory:
    def __init__(self, device, nbytes):
        self.device, self.array = device, np.full(nbytes, 0xFF, np.uint8)
        device.held_bytes += nbytes

    def __del__(self):
        self.array[:] = 0xFF
        self.device.held_bytes -= len(self.array)


class _Mark:
    def __init__(self):
        self.time, self._polls = time.perf_counter(), 0

    @property
    def done(self):
        self._polls += 1
        return self._polls > 1


class StandIn:
    xp, name, identity = np, NAME, NAME
    active = raising_errors = staticmethod(functools.partial(np.errstate, all="ignore"))

    def __init__(self, free_bytes=8 << 30):
        self._workspace = np.empty(WORKSPACE_BYTES, np.uint8)
        self.workspace, self.free_bytes = self._workspace.ctypes.data, free_bytes
        self.held_bytes = self.uploaded_bytes = self.downloaded_bytes = self.replays = 0

    def prepare(self, sources):
        if missing := [source for source in sources if source not in _kernels]:
            _compile(missing)

    def allocate(self, nbytes):
        if self.held_bytes + nbytes > self.free_bytes:
            raise MemoryError(f"Out of memory allocating {nbytes:,} bytes.")
        memory = _Memory(self, nbytes)
        return memory, memory.array.ctypes.data

    def launch(self, source, grid, arguments):
        self._launch(functools.partial(_kernels[source], *grid, np.array(arguments, np.int64).tobytes()))

    def _launch(self, call):
        call()

    def captured(self, launch_all):
        calls = []
        self._launch = calls.append
        with contextlib.ExitStack() as stack:
            stack.callback(delattr, self, "_launch")
            launch_all()

        def replay():
            self.replays += 1
            for call in calls:
                call()

        return replay

    def blas(self, routine, dtype, arguments):
        {"gemm": _gemm, "gemmStridedBatched": _batched, "trsm": _trsm}[routine](dtype, *arguments)

    def getrf(self, transposed):
        transposed.T[...], swaps, status = scipy.linalg.get_lapack_funcs("getrf", [transposed])(transposed.T)
        return swaps + 1, status

    def array(self, address, window):
        return _at(address, window.dtype, window.shape)

    def fetched(self, array):
        return array.copy()

    def write(self, data, address):
        ctypes.memmove(address, data, len(data))

    def upload(self, array, address, after):
        self.uploaded_bytes += array.nbytes
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def download(self, address, array):
        self.downloaded_bytes += array.nbytes
        ctypes.memmove(array.ctypes.data, address, array.nbytes)

    def mark(self):
        return _Mark()

    def seconds_between(self, first, second):
        return second.time - first.time

    def recycle(self, marks):
        pass

    def settle(self):
        pass
