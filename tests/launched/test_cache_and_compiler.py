"""Runs reuse the cache, and need neither it nor a compiler to be right."""

import json

from launching import EXAMPLES, distexec

RUN = "run", EXAMPLES / "black_scholes.py", "--set=n=500", "--check", "--spread"


def test_the_sweep_and_kernels_are_cached_and_damage_is_repaired(tmp_path):
    def run():
        out, err = distexec(*RUN, ranks=2, DISTEXEC_CACHE=str(tmp_path))
        assert "check passed" in out and not err
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/*")}

    written = run()
    assert {path.suffix for path in written} == {".json", ".so"}
    assert run() == written

    for path in written:
        path.write_bytes(path.read_bytes()[:100])
    run()
    assert all(path.stat().st_size > 100 for path in written)
    (profile,) = tmp_path.glob("profiles/*")
    assert len(json.loads(profile.read_text())["ranks"]) == 2


def test_without_a_compiler_one_line_says_so():
    out, err = distexec(*RUN, ranks=2, CC="missing")
    (line,) = err.splitlines()
    assert "no C compiler (missing)" in line and "check passed" in out
