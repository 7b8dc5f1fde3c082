"""A fault on any rank ends the job with one traceback, and never hangs it."""

import pytest
from launching import distexec

MODEL = """
import os
import numpy as np
import distexec

home = os.getpid()

def inputs():
    return {"x": np.ones((9, 4))}

def in_the_model(x):
    raise KeyError(float(x.sum()))

@distexec.task("(n)->(n)")
def homesick(row):
    if os.getpid() != home:
        raise KeyError("far from home")
    return row

def in_a_task(x):
    return homesick(x).sum(axis=0)

def crash(x):
    return distexec.task("(n)->(n)")(lambda row: row if os.getpid() == home else exit(7))(x)
"""


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("in_the_model", ["KeyError: 36.0", "in in_the_model"]),
        (
            "in_a_task",
            ["KeyError: 'far from home'", 'faulty.py", line 17, in homesick', "raised on rank 1", "faulty.py:21"],
        ),
    ],
)
def test_an_exception_gives_one_traceback_of_the_users_lines(name, said, tmp_path):
    (tmp_path / "faulty.py").write_text(MODEL)
    _, err = distexec("run", f"faulty.py:{name}", "--spread", ranks=3, status=1, cwd=tmp_path)
    assert err.count("Traceback") == 1 and "/distexec/api/" not in err
    assert all(words in err for words in said), err


def test_a_rank_that_exits_ends_the_job(tmp_path):
    (tmp_path / "faulty.py").write_text(MODEL)
    _, err = distexec("run", "faulty.py:crash", "--spread", ranks=2, status=1, cwd=tmp_path)
    assert "rank 1 failed" in err and "SystemExit: 7" in err
