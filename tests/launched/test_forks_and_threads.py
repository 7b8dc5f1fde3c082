"""Programs that fork, or call from several threads, on real ranks."""

import textwrap

import pytest
from launching import distexec, python

HEAD = """
import multiprocessing, os, sys, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import distexec
from distexec import jit
distexec.init()
fork = multiprocessing.get_context("fork")
X = np.random.default_rng(0).integers(9, size=(300, 200))
"""
FORKS = """
    kept = {}
    step = jit(lambda x: (x * 2).sum(1), spread=True)

    def row(n):
        return int(kept["y"][n].sum() + step(X + n)[0])

    def model(x):
        kept["y"] = np.sort(x * 3, axis=1)
        with fork.Pool(2) as pool:
            return pool.map(row, range(4)), kept["y"] + 1

    expected = [int(3 * X[n].sum() + 2 * (X[0] + n).sum()) for n in range(4)]
    rows, y = jit(model, spread=True)(X)
    assert rows == expected and y.sum() == 3 * X.sum() + X.size

    kept["y"] = jit(lambda x: x * 3, spread=True, gather=False)(X)
    with fork.Pool(2) as pool:
        assert pool.map(row, range(4)) == expected

    if not (child := os.fork()):
        sys.exit(7 if row(0) == expected[0] else 1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert np.array_equal(step(X), 2 * X.sum(1)) and all(rank["tasks"] for rank in step.stats["ranks"])
"""
THREADS = """
    inside, done = threading.Event(), threading.Event()
    other = threading.Thread(target=jit(lambda: (inside.set(), done.wait())))
    other.start()
    inside.wait()
    limited, x = jit(lambda x: np.abs(x[:, None] - x).sum(), memory_limit="2MB"), np.arange(2000)
    assert limited(x) == np.abs(x[:, None] - x).sum()
    assert 0 < max(rank["peak_bytes"] for rank in limited.stats["ranks"]) <= 2e6
    done.set()
    other.join()

    step = jit(lambda x, n: (x * n).sum(0), spread=True)

    def model(x):
        with ThreadPoolExecutor(3) as pool:
            return list(pool.map(lambda n: step(x if n % 2 else np.array(x.tolist()), n), range(9)))

    for call in (model, jit(model, spread=True)):
        assert np.array_equal(call(X), np.arange(9)[:, None] * X.sum(0))
"""


@pytest.mark.parametrize("text", [FORKS, THREADS], ids=["forks", "threads"])
def test_program(text, tmp_path):
    (path := tmp_path / "program.py").write_text(HEAD + textwrap.dedent(text))
    python(path, ranks=2)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_script_with_a_pool(method, tmp_path):
    text = f"""
        import multiprocessing, os, sys
        import numpy as np
        x = np.arange(90_000).reshape(300, 300) * 2
        def row(n, y):
            return x[n].sum() + y.sum()
        if __name__ == "__main__":
            with multiprocessing.get_context({method!r}).Pool(2) as pool:
                print(pool.starmap(row, [(n, x[n] + 1) for n in range(3)]), flush=True)
            if not os.fork():
                sys.exit(3)
            print(os.wait()[1], x.sum())
    """
    (path := tmp_path / "pooled.py").write_text(textwrap.dedent(text))
    assert distexec("script", "--spread", path, ranks=2).out == python(path).out
