"""A compiler is tried before it is trusted, and a kernel that it cannot build is the only one done without."""

import functools
import platform
import shutil

import numpy as np
import pytest
from threaded import ranks

from distexec import jit
from distexec.kernels import compiler as compiling
from distexec.kernels.compiler import Compiler

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="the scripts wrap gcc")
SEVEN = "int kernel(void) { return 7; }"


@pytest.fixture
def wrapper(tmp_path, monkeypatch):
    """Makes a compiler of a shell script, which notes its calls in `calls`."""
    monkeypatch.setenv("DISTEXEC_CACHE", str(tmp_path / "cache"))

    def make(script):
        path = tmp_path / "wrapped-cc"
        path.write_text(f'#!/bin/sh\necho >> "{tmp_path}/calls"\n{script}\n')
        path.chmod(0o700)
        monkeypatch.setenv("CC", str(path))
        fresh = functools.cache(compiling.compiler.__wrapped__)
        for module in ("kernels.compiler", "kernels.kernel", "engine.planned", "planning.planner", "rewrite.passes"):
            monkeypatch.setattr(f"distexec.{module}.compiler", fresh)
        return fresh()

    return make


def has_fma():
    return platform.machine() == "aarch64" or "fma" in compiling.processor().split()


@pytest.mark.parametrize(
    "liberty",
    [
        *("-ffast-math", "-freciprocal-math", "-fno-signed-zeros", "-ffinite-math-only"),
        pytest.param("-ffp-contract=fast", marks=pytest.mark.skipif(not has_fma(), reason="needs FMA")),
    ],
)
def test_an_inexact_compiler_is_refused(wrapper, liberty):
    compiler = wrapper(f'exec gcc "$@" {liberty}')
    assert compiler.function(SEVEN) is None and "arithmetic is not exact" in compiler.problem
    assert (np.array([5e-324]) * 2).view("i8") == 2, "the trial left subnormal numbers flushed"


def test_a_refusal_is_explained_and_results_stay_exact(wrapper, caplog):
    wrapper('exec gcc "$@" -ffast-math')
    x = np.arange(50_000.0)
    with ranks(1):
        np.testing.assert_array_equal(jit(lambda x: x / 3 + 1, spread=True)(x), x / 3 + 1)
    (notice,) = caplog.messages
    assert "refused" in notice and "wrapped-cc" in notice and "run as NumPy" in notice


def test_a_compiler_that_is_exact_only_on_request_is_asked(wrapper):
    """As Intel's. The macro tells with which arithmetic a kernel was built."""
    compiler = wrapper('[ "$1" = -fp-model=precise ] && shift && exec gcc "$@"\nexec gcc "$@" -ffast-math')
    is_fast = "int kernel(void) { return __FINITE_MATH_ONLY__; }"
    assert compiler.function(is_fast)() == 0
    assert Compiler(compiler.command).function(is_fast + "\n")() == 0


@pytest.mark.parametrize("flags", ["", "-ffast-math"])
def test_the_trial_is_held_once(wrapper, tmp_path, flags):
    first = wrapper(f'exec gcc "$@" {flags}')
    assert bool(first.problem) == bool(flags)
    (tmp_path / "calls").unlink()
    assert Compiler(first.command).problem == first.problem and not (tmp_path / "calls").exists()


def test_a_compiler_that_was_out_of_order_is_tried_again(wrapper, tmp_path):
    compiler = wrapper(f'[ -e "{tmp_path}/licence" ] && exec gcc "$@"')
    assert "could not build" in compiler.problem
    (tmp_path / "licence").touch()
    assert Compiler(compiler.command).problem is None


def test_a_kernel_that_fails_leaves_the_others_compiled(wrapper, caplog, monkeypatch):
    compiler = wrapper('sed "s/= tanh(/= syntax error(/" | gcc "$@"')
    for module in ("runtime.launches", "kernels.team"):
        monkeypatch.setattr(f"distexec.{module}.compiler", lambda: compiler)
    x = np.linspace(0, 1, 50_000)
    with ranks(1):
        for function in (lambda x: np.tanh(x) + 1, lambda x: x * x + 1):
            np.testing.assert_array_equal(jit(function, spread=True)(x), function(x))
    (notice,) = caplog.messages
    assert "that one runs as NumPy" in notice
    assert [function is not None for function in compiler._loaded.values()] == [True, False, True]
