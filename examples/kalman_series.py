"""A Kalman filter over a series of readings. Its matrices and its state stay on the ranks between calls.

mpirun -n 4 python examples/kalman_series.py --states 1000 --steps 20
"""

import argparse

import numpy as np

import distexec


def advance(mean, covariance, F, Q, H, R, reading):
    """Predict, and then correct by one reading."""
    mean, covariance = F @ mean, F @ covariance @ F.T + Q
    seen = H @ covariance
    gain = np.linalg.solve(seen @ H.T + R, seen).T
    return mean + gain @ (reading - H @ mean), covariance - gain @ seen


def simulate(states, steps, seed=0):
    """The matrices F, Q, H and R of a noisy linear system, its readings, and its last true state."""
    rng, sensors = np.random.default_rng(seed), states // 2
    F = 0.99 * np.linalg.qr(rng.standard_normal((states, states))).Q
    H = rng.standard_normal((sensors, states)) / np.sqrt(states)
    state, readings = rng.standard_normal(states), []
    for _ in range(steps):
        state = F @ state + 0.1 * rng.standard_normal(states)
        readings.append(H @ state + 0.1 * rng.standard_normal(sensors))
    return (F, 0.01 * np.eye(states), H, 0.01 * np.eye(sensors)), readings, state


def track(step, system, readings):
    system = [distexec.put(matrix) for matrix in system]
    states = len(system[0])
    mean, covariance = distexec.put(np.zeros(states)), distexec.put(np.eye(states))
    for reading in readings:
        mean, covariance = step(mean, covariance, *system, reading)
    return np.asarray(mean)  # the covariance is never fetched


def main():
    distexec.init()  # the other ranks serve here
    parser = argparse.ArgumentParser(description="Track a simulated linear system.")
    parser.add_argument("--states", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()

    system, readings, truth = simulate(options.states, options.steps)
    step = distexec.jit(advance, gather=False)
    error = np.linalg.norm(track(step, system, readings) - truth) / np.linalg.norm(truth)
    print(f"relative error {error:.3f} after {options.steps} readings, in {sum(step.stats['seconds']):.2f} s")


if __name__ == "__main__":
    main()
