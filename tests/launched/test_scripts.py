"""`distexec script` against `python`."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from launching import SECONDS, distexec, python

SURROUNDINGS = """
    import atexit, logging, os, pickle, sys, threading
    import numpy as np
    import __main__

    class Point: pass
    logging.basicConfig(stream=sys.stdout)
    print(__name__, __file__, __spec__, __package__, sorted(globals()), vars(__main__) is globals())
    print(sys.argv, sys.path, sys.stdout is sys.__stdout__, type(pickle.loads(pickle.dumps(Point()))))
    from helper import spread
    x = np.random.default_rng(0).integers(9, size=(300, 200))
    y = spread(x)
    print(y.sum())
    later = y * 3
    atexit.register(lambda: print(json.dumps([int(later.sum()), later.mean().round(6)])))
    import json
    os.chdir("..")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "work" / "code").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work")
    Path("code/helper.py").write_text("import numpy as np\ndef spread(x): return x + np.arange(x.shape[1])")


def script(text):
    Path("code/main.py").write_text(textwrap.dedent(text))
    return "code/main.py"


def test_a_script_sees_what_python_shows_it_and_runs_on_all_ranks():
    words = script(SURROUNDINGS), "--", "--help", "--stats", "a b", "--version"
    out, err = distexec("script", "--spread", "--stats", "stats.json", "--report=page.html", *words, ranks=2)
    assert out == python(*words).out
    assert "rank" in err and Path("page.html").exists()
    assert all(rank["tasks"] for rank in json.loads(Path("stats.json").read_text())["ranks"])


ENDINGS = {
    "number": "import sys, numpy as np\nsys.exit(int(np.ones(3).sum()))",
    "text": "import sys\nprint('so far', end='')\nsys.exit('no input')",
    "error": "import numpy as np\ndef f(x):\n    return x.reshape(7)\nf(np.ones(3) + 1)",
    "syntax": "x = (",
    "hook": "import sys\nsys.excepthook = lambda *error: print(error[0], file=sys.stderr)\n{}[0]",
    "input": "import sys\nprint(sys.stdin.read().upper())",
    "interrupt": "import signal\ntry: signal.raise_signal(2)\nexcept KeyboardInterrupt: print('caught')",
    "unclosed": "class A:\n    def f(self): pass\nA().f()\nfile = open(1, 'w', closefd=False)\nfile.write('kept')",
    "encoding": "# coding: latin-1\nprint(len('é'))",
}


@pytest.mark.parametrize("name", ENDINGS)
def test_status_and_streams_are_pythons(name):
    def outcome(*words):
        command = [sys.executable, *words, script(ENDINGS[name])]
        done = subprocess.run(command, input=b"typed", capture_output=True, timeout=SECONDS)
        return done.returncode, done.stdout, [line for line in done.stderr.splitlines() if line.strip(b" ~^")]

    assert outcome("-m", "distexec", "script", "--quiet") == outcome()


def test_an_error_in_unused_work_still_fails_the_script():
    path = script("import numpy as np\nnp.linalg.inv(np.zeros((3, 3)))")
    assert "LinAlgError" in distexec("script", path, ranks=2, status=1).err


def test_the_memory_limit_holds_for_drawn_arrays_after_a_small_loop():
    text = """
        import resource
        import numpy as np
        c = np.zeros(3)
        for _ in range(1100):
            c = c * 0.5 + 1
        x = np.random.default_rng(0).random(9000)
        gaps = np.abs(x[:, None] - x)
        print(round(gaps.mean(), 2), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 500_000)
    """
    assert distexec("script", "--memory-limit=20MB", script(text), ranks=2).out == "0.33 True\n"


def test_large_work_after_a_small_loop_is_traced():
    text = """
        import numpy as np
        c = np.zeros(3)
        for _ in range(3000):
            c = c * 0.5 + 1
        print(np.tanh(np.random.default_rng(0).random(2_000_000) + c[0]).mean() > 0)
    """
    assert "runs as plain NumPy" not in distexec("script", script(text)).err


def test_the_notice_says_when_there_was_nothing_to_trace():
    assert "main.py does no operation of its own on a large array" in distexec("script", script("print(1)")).err


@pytest.mark.slow
def test_a_killed_script_resumes():
    text = """
        import os
        import numpy as np
        x = np.random.default_rng(0).integers(9, size=50_000)
        for step in range(20):
            x = (x * 3 + 1) % 11
            if x.sum() and step == 18 and os.environ.get("KILL"):
                os.kill(os.getpid(), 9)
        print(x.sum())
    """
    flags = "script", "--checkpoint=state", "--checkpoint-interval=0", "--stats=stats.json", script(text)
    distexec(*flags, KILL="1", status=-signal.SIGKILL)
    assert "other inputs (sys.argv)" in distexec(*flags, "more", status=2).err
    assert distexec(*flags, ranks=2).out == python(flags[-1]).out
    assert json.loads(Path("stats.json").read_text())["segments"] < 5


@pytest.mark.parametrize(("words", "complaint"), [([], "needs a file"), (["absent.py"], "cannot read the script")])
def test_a_wrong_call_is_refused(words, complaint):
    assert complaint in distexec("script", *words, status=2).err


def test_run_points_to_script_without_running_the_file():
    path = script("def fit(model): pass\nopen('ran', 'w')")
    assert f"distexec script {path}" in distexec("run", path, status=2).err
    assert not os.path.exists("ran")


def test_a_short_run_loads_and_measures_nothing_that_it_does_not_need(tmp_path):
    text = """
        import sys
        import numpy as np
        print(np.tanh(np.ones((300, 300))).sum() > 0)
        heavy = "scipy rich networkx distexec.planning.planner distexec.kernels.compiler distexec.calibration"
        print([name for name in heavy.split() if name in sys.modules])
    """
    out, err = distexec("script", script(text), ranks=2, DISTEXEC_CACHE=str(tmp_path / "cache"))
    assert out == "True\n[]\n" and not (tmp_path / "cache").exists()
    assert "advice: " in err and "Rank 0 did all the work" in err


@pytest.mark.slow
def test_reproducible_runs_give_the_same_bits_with_any_cache(tmp_path):
    text = """
        import numpy as np
        x = np.random.default_rng(0).random(1_500_000)
        for _ in range(30):
            x = np.exp(-x * x) + x / 3
            print(float((x * x).sum()).hex())
    """
    options = {"ranks": 2, "DISTEXEC_CACHE": str(tmp_path / "cache"), "OMP_NUM_THREADS": "1"}
    first, second = (distexec("script", "--reproducible", "--stats=s.json", script(text), **options) for _ in range(2))
    assert first.out == second.out and not (tmp_path / "cache" / "profiles").exists()
    assert all(rank["tasks"] for rank in json.loads(Path("s.json").read_text())["ranks"])


def test_the_first_plan_may_be_made_while_python_shuts_down():
    text = """
        import atexit
        import numpy as np
        x = np.arange(5000.0)
        pairs = np.abs(x[:, None] - x[:400])
        atexit.register(lambda: print(pairs.sum()))
    """
    assert distexec("script", "--quiet", script(text)) == python(script(text))
