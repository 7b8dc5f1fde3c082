"""Integer matrix products on one core: NumPy's, distexec's, and the same shapes in float32.

python benchmarks/integer_products.py
"""

import time
from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

import distexec

LINEAR, HEADS, SQUARE = ((1024, 768), (768, 768)), ((96, 128, 64), (96, 64, 128)), ((1000, 1000), (1000, 1000))
CASES = [
    # The shapes, the operands' dtype, the bits of their values, and the dtype of the sums.
    (LINEAR, "int8", 8, "int32"),
    (HEADS, "int8", 8, "int32"),
    (SQUARE, "int64", 16, "int64"),
    (SQUARE, "int32", 32, "int32"),
    (SQUARE, "int64", 64, "int64"),
]


def product(a: np.ndarray, b: np.ndarray, dtype: str) -> np.ndarray:
    return a.astype(dtype, copy=False) @ b.astype(dtype, copy=False)


def best(calls: int, function: Callable[..., np.ndarray], *arguments: object) -> tuple[float, np.ndarray]:
    seconds = []
    for _ in range(calls):
        start = time.perf_counter()
        result = function(*arguments)
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def main() -> None:
    rng = np.random.default_rng(0)
    print("| Product | Operands | Sums | NumPy | distexec | Speed-up | NumPy in float32 |")
    print("|---|---|---|--:|--:|--:|--:|")
    for shapes, dtype, bits, sums in CASES:
        a, b = (rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), shape, dtype) for shape in shapes)
        theirs, expected = best(2, product, a, b, sums)
        ours, result = best(8, distexec.jit(product), a, b, sums)
        floats, _ = best(8, np.matmul, *(rng.random(shape, np.float32) for shape in shapes))
        if not np.array_equal(result, expected):
            raise SystemExit(f"the product of {dtype} {shapes} differs from NumPy's")
        cells = [" @ ".join(map(str, shapes)), f"{dtype}, {bits}-bit values", sums]
        cells += [f"{theirs * 1e3:,.0f} ms", f"{ours * 1e3:.1f} ms", f"{theirs / ours:.0f}x", f"{floats * 1e3:.1f} ms"]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
