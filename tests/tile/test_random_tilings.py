"""Whatever the policy and the scheduler may choose, the mechanism gives NumPy's answer."""

import random
from itertools import cycle, product

import numpy as np
import pytest
from at_random import on_some_hosts, place_at_random
from case_tools import assert_same
from random_programs import write_program
from threaded import ranks

from distexec import jit

slow = pytest.mark.slow


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[slow] * (seed >= 40)) for seed in range(100)])
def test_random_program(seed, monkeypatch):
    rng = random.Random(seed)
    place_at_random(rng, monkeypatch)
    with on_some_hosts(rng):
        write_program(rng).check(lambda function: jit(function, spread=True))


def random_numerics(rng):
    """A few lines of the kinds that fuse, on square matrices."""
    forms = [
        *("{a} * {b} + 0.5", "np.tanh({a}) - {b}.T", "np.where({a} > {b} + 0.01, {a}, 2 * {b})", "{a} @ {b} / n"),
        *("{a} - {b}.mean(0)", "{a} / (1 + {b}.var(1, keepdims=True))", "{a} + {b}.max() + {b}.min(1)[:, None]"),
        *(
            "np.roll({a}, 1, 0) + np.roll({b}, -2, 1) - {a}",
            "np.pad({a}, 1)[2:, :-2] + {b}[::-1]",
            "{a} * {b}.diagonal()",
        ),
        *("{a} + {b} @ {a}[0] / n", "{a} - {a}[:, 0] @ {b} / n", "{a}.T @ {a} / n", "{a} - 2 / n * ({b} @ {a})"),
        *("(({a}[:, None, :3] - {b}[None, :, :3]) ** 2).sum(-1)", "(({a}[:, None] - {b}[None]) ** 2).mean(-1)"),
        *(
            "{a} + x.argmin(0) / n - y.argmax(1)[:, None] / n",
            "(1 + {a} ** 2) ** -1.5",
            "{a}.reshape(-1)[::-1].reshape(n, n)",
        ),
        *(
            "np.concatenate([{a}[:3] * 2, {b}[3:]])",
            "np.linalg.solve(np.tanh({a}) + 2 * n * np.eye(n, dtype=x.dtype), {b})",
        ),
    ]
    writes = [
        "{a}[1:-1, 1:-1] += 0.2 * ({a}[:-2, 1:-1] + {a}[2:, 1:-1] + {b}[1:-1, 2:])",
        *(
            "{a}[::2] = {a}[::2] * {b}[::2]",
            "{a}[0] = {a}[1] + {b}[2]",
            "{a}[:, 1] -= {b}.sum(1) / n",
            "{a}[1:] += {a}[:-1]",
        ),
    ]
    names, lines = ["x", "y"], []
    for number in range(rng.randint(3, 7)):
        operands = {"a": rng.choice(names[-3:]), "b": rng.choice(names)}
        if rng.random() < 0.3:
            lines.append(rng.choice(writes).format(**operands))
        else:
            lines.append(f"v{number} = {rng.choice(forms).format(**operands)}")
            names.append(f"v{number}")
        if rng.random() < 0.15:
            lines.append(f"float({names[-1]}.sum())")
    namespace = {"np": np}
    exec("\n    ".join(["def f(x, y, n):", *lines, f"return {names[-1]}, {rng.choice(names)}.max(0)"]), namespace)
    return namespace["f"], lines


@pytest.mark.parametrize(
    ("seed", "count", "placement"),
    [
        pytest.param(seed, count, placement, id=f"{seed}-{count} ranks-{placement}", marks=[slow] * (seed >= 5))
        for seed, (count, placement) in zip(range(16), cycle(product((1, 2, 4, 6), ("planned", "random"))))
    ],
)
def test_random_numerics(seed, count, placement, monkeypatch, small_limits):
    rng = random.Random(seed)
    if placement == "random":
        place_at_random(rng, monkeypatch)
    (function, lines), n = random_numerics(rng), rng.choice([7, 16, 67, 130, 261])
    ours, theirs = (list(np.random.default_rng(seed).standard_normal((2, n, n))) for _ in range(2))
    print(n, *lines, sep="\n")
    with ranks(count):
        assert_same((jit(function, spread=True)(*ours, n), ours), (function(*theirs, n), theirs))
