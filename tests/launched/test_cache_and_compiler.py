"""Runs reuse the cache, and need neither it nor a compiler to be right."""

import json
import os
import shutil
import sys

import pytest
from launching import EXAMPLES, SECONDS, distexec, launch, started

RUN = "run", EXAMPLES / "black_scholes.py", "--set=n=500", "--check", "--spread"
DISTEXEC = sys.executable, "-m", "distexec"


def entries(cache):
    return {path: path.stat().st_ino for path in cache.glob("*/*")}


@pytest.mark.slow
def test_jobs_fill_the_cache_together_then_reuse_it_and_repair_damage(tmp_path):
    def run():
        assert "check passed" in distexec(*RUN, ranks=2, DISTEXEC_CACHE=str(tmp_path)).out

    with started("mpirun", "-n", 2, *DISTEXEC, *RUN, DISTEXEC_CACHE=str(tmp_path)) as rival:
        run()
        assert "check passed" in rival.communicate(timeout=SECONDS)[0]
    # A sweep that met a busy machine may be repeated, and lead to another plan, but no kernel is built twice.
    kernels = {path: time for path, time in entries(tmp_path).items() if path.suffix == ".so"}
    run()
    assert kernels and kernels.items() <= entries(tmp_path).items()

    for path in entries(tmp_path):
        path.write_bytes(path.read_bytes()[:100])
    run()
    assert any(path.stat().st_size > 100 for path in kernels)
    whole = [path for path in tmp_path.glob("profiles/*") if path.stat().st_size > 100]
    assert whole and len(json.loads(whole[0].read_text())["ranks"]) == 2


@pytest.mark.slow
def test_a_read_only_cache_and_one_that_others_can_write_are_left_alone(tmp_path):
    """One on each rank. Root can write anywhere, unless it gives that up."""
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("root needs setpriv to meet a read-only folder")
    humble = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    ranks = []
    for mode in (0o500, 0o777):
        cache = tmp_path / oct(mode)
        for folder in (cache / "kernels", cache / "profiles", cache):
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(mode)
        ranks += ":", "-n", 1, *humble, "env", f"DISTEXEC_CACHE={cache}", *DISTEXEC, *RUN
    out, err = launch("mpirun", *ranks[1:])
    assert "check passed" in out and "compiler" not in err and not list(tmp_path.glob("*/*/*"))


@pytest.mark.slow
def test_without_a_compiler_one_line_says_so():
    out, err = distexec(*RUN, ranks=2, CC="missing")
    (line,) = [line for line in err.splitlines() if "compiler" in line]
    assert "no C compiler (missing)" in line and "check passed" in out


@pytest.mark.slow
def test_unlike_hosts_each_get_code_that_runs_there(tmp_path):
    """Ranks 1 and 2 have another processor and no compiler. All three share the cache."""
    program = (
        "import sys, distexec.cli.main as cli, distexec.kernels.compiler as compiler; "
        "compiler.processor = lambda: 'older'; sys.exit(cli.main())"
    )
    call = "run", EXAMPLES / "black_scholes.py", "--set=n=50000", "--check", "--spread", "--stats=stats.json"
    ranks = [DISTEXEC, (sys.executable, "-c", program), ("env", "CC=missing", *DISTEXEC)]
    arguments = [word for rank in ranks for word in (":", "-n", 1, *rank, *call)]
    out, _ = launch("mpirun", *arguments[1:], cwd=tmp_path, DISTEXEC_CACHE=str(tmp_path / "cache"))
    assert "check passed" in out
    assert all(rank["tasks"] for rank in json.loads((tmp_path / "stats.json").read_text())["ranks"])
