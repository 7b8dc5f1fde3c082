"""One step of `heat`, for the peers that cannot run its update in place."""

from typing import Any

STEPS = 40


def diffusion(u: Any) -> Any:
    return 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])
