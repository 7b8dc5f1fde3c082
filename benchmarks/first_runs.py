"""The timed process for a short program: its first two calls, under NumPy or distexec."""

import pickle
import sys
import time
from pathlib import Path

import short_programs

import distexec

if __name__ == "__main__":
    name, is_jitted = pickle.loads((letter := Path(sys.argv[1])).read_bytes())
    function, seconds = getattr(short_programs, f"case_{name}"), []
    if is_jitted:
        distexec.init()
        function = distexec.jit(function)
    for _ in range(2):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    letter.write_bytes(pickle.dumps((seconds, result)))
