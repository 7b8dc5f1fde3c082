import os
import subprocess
import sys

import numpy as np
from reference import ReferenceRunner, call

import distexec
from distexec.kernels.nest import Nest, Term
from distexec.ops.elementwise import Elementwise
from distexec.trace.fingerprint import describe, fingerprint
from distexec.trace.structure import Structure
from distexec.trace.tracer import Tracer


class Fingerprinter(ReferenceRunner):
    def __init__(self):
        super().__init__()
        self.found = []

    def run(self, segment):
        self.found.append(fingerprint(Structure(segment)))
        return super().run(segment)


def fingerprints(function, *args):
    runner = Fingerprinter()
    call(Tracer(runner), function, *args)
    assert runner.found
    return runner.found


def varied(x):
    middle = distexec.task("(n)->()")(lambda row: sorted(row)[2] if "a" in {"a", "b", "c"} else 0)
    x[1:-1] += np.fft.fft(x).real[2:] @ np.linalg.inv(x + np.eye(6))
    return middle(x), np.sort(x)[np.array([1, 0])].sum(axis=0), np.cumsum(x.astype(np.float32))


def test_another_process_finds_the_same():
    script = "from test_fingerprints import *; print(*fingerprints(varied, np.ones((6, 6))))"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "5"}
    other = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=60)
    assert other.stdout.split() == fingerprints(varied, np.ones((6, 6))), other.stderr


def test_scalars_and_offsets_do_not_count():
    assert fingerprints(lambda x: x[1:4] * 2.5, np.ones(9)) == fingerprints(lambda y: y[3:6] * 7.0, np.zeros(9))


def test_all_else_counts():
    x = np.ones((4, 4))
    cases = [
        *((lambda x: x + x, other) for other in (x, x[:3], x.astype(np.float32))),
        *((function, x) for function in (lambda x: x * x, lambda x: x + x.T, lambda x: x[::2] + x[::2])),
        *((function, x) for function in (lambda x: np.sort(x), lambda x: np.sort(x, 0), lambda x: np.argsort(x))),
        *((function, x) for function in (lambda x: np.fft.fft(x), lambda x: np.fft.fft(x, norm="ortho"))),
    ]
    assert len({tuple(fingerprints(*case)) for case in cases}) == len(cases)


def test_operations_inside_operations_are_spelt_out():
    dtype = np.dtype(np.float32)
    nest = Nest((Term(Elementwise(np.exp, (dtype,)), (0,), dtype),))
    assert describe(nest) == "Nest(((Elementwise(exp,(float32)),(0),float32)),None)"


def test_users_functions_go_by_their_code():
    first = [lambda x: x + 1, lambda x: x + 2, lambda x: x - 1]
    again = [lambda x: x + 1]
    assert len(set(map(describe, first + again))) == 3
