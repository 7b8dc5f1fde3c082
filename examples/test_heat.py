"""Unit tests on several ranks: mpirun -n 3 pytest --with-mpi examples/test_heat.py"""

import numpy as np
import pytest

import distexec


def diffuse(u, steps):
    for _ in range(steps):
        u[1:-1] += 0.2 * (u[:-2] - 2 * u[1:-1] + u[2:])
    return u


@pytest.mark.parametrize("steps", [1, 5])
def test_the_ranks_give_numpys_answer(distexec_cluster, steps):
    plate = np.random.default_rng(0).random((90, 40))
    step = distexec.jit(diffuse, spread=True)  # an array this small would otherwise stay on rank 0
    np.testing.assert_allclose(step(plate.copy(), steps), diffuse(plate.copy(), steps))
    assert sum(rank["tasks"] > 0 for rank in step.stats["ranks"]) == distexec_cluster.size


def test_an_even_plate_stays_even():
    """Without the fixture, each rank runs a test by itself."""
    assert np.array_equal(diffuse(np.ones((9, 4)), 3), np.ones((9, 4)))
