"""Kernels are loaded in the background, perhaps while another thread looks through the libraries for BLAS."""

import subprocess
import sys

PROGRAM = """
import pathlib, threading, time
import numpy
from distexec.kernels.library import load
from distexec.ops.blas_threads import _libraries

def load_many(path):
    for _ in range(100):
        load(path, path.read_bytes())
        time.sleep(0.002)
    print("loaded")

any_library = next(pathlib.Path(numpy.__file__).parent.glob("_core/_operand_flag_tests*.so"))
(loader := threading.Thread(target=load_many, args=[any_library])).start()
while loader.is_alive():
    _libraries.__wrapped__(has_scipy=False)
"""


def test_neither_waits_for_ever():
    """One may hold the GIL and want the loader's lock, while the other holds that lock and wants the GIL."""
    finished = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=60)
    assert (finished.returncode, finished.stdout) == (0, "loaded\n"), finished.stderr
