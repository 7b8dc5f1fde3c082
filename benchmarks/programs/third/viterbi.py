"""Bit error rate of a rate-1/2 convolutional code with 3-bit soft-decision Viterbi decoding."""

import numpy as np


def parity(x):
    for shift in (4, 2, 1):
        x = x ^ (x >> shift)
    return x & 1


def model(frames=3400, nbits=506, ebn0_db=(1.0, 2.0, 3.0, 4.0), seed=4):
    rng = np.random.default_rng(seed)
    register = np.arange(128, dtype=np.uint8)
    symbol = (parity(register & 0o171) << 1) | parity(register & 0o133)
    steps, rows = nbits + 6, np.arange(frames)
    ber, fer, checksum = [], [], []
    for snr in ebn0_db:
        bits = np.pad(rng.integers(0, 2, (frames, nbits), dtype=np.uint8), ((0, 0), (6, 6)))
        window = sum(bits[:, 6 - k : 6 - k + steps] << k for k in range(7))
        sent = np.stack([symbol[window] >> 1, symbol[window] & 1], axis=-1)
        received = 2.0 * sent - 1 + rng.normal(0, 10 ** (-snr / 20), sent.shape)
        soft = np.digitize(received, np.linspace(-1.2, 1.2, 7)).astype(np.int16)
        metric = np.full((frames, 64), 1000, dtype=np.int16)
        metric[:, 0] = 0
        choice = np.empty((steps, frames, 64), dtype=bool)
        for t in range(steps):
            a, b = soft[:, t].T
            branch = np.column_stack([a + b, a + 7 - b, 7 - a + b, 14 - a - b])
            cost = np.repeat(metric, 2, axis=1) + branch.take(symbol, axis=1)
            np.less(cost[:, 64:], cost[:, :64], out=choice[t])
            np.minimum(cost[:, :64], cost[:, 64:], out=metric)
            metric -= metric.min(axis=1, keepdims=True)
        state, decoded = np.zeros(frames, dtype=int), np.empty((frames, steps), dtype=np.uint8)
        for t in reversed(range(steps)):
            decoded[:, t] = state & 1
            state = (state >> 1) | (choice[t, rows, state].astype(int) << 5)
        wrong = decoded[:, :nbits] != bits[:, 6:-6]
        ber.append(wrong.mean())
        fer.append(wrong.any(axis=1).mean())
        checksum.append(np.bitwise_xor.reduce(np.packbits(decoded, axis=1), axis=1))
    return {"ber": np.array(ber), "fer": np.array(fer), "checksum": np.array(checksum)}
