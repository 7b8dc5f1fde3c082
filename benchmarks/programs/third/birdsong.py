"""Mel spectrograms and acoustic indices of float32 field recordings of birdsong at many sites."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

RATE = 22050


def mel_bank(bands, window):
    edges = 700 * (10 ** (np.linspace(400, 3100, bands + 2) / 2595) - 1)
    f = fft.rfftfreq(window, 1 / RATE)[:, None]
    rising = (f - edges[:-2]) / (edges[1:-1] - edges[:-2])
    falling = (edges[2:] - f) / (edges[2:] - edges[1:-1])
    return np.maximum(0, np.minimum(rising, falling)).astype(np.float32)


def model(sites=120, seconds=20, window=512, hop=128, bands=48, seed=12):
    rng = np.random.default_rng(seed)
    audio = 0.05 * rng.standard_normal((sites, seconds * RATE), dtype=np.float32)
    t = np.arange(RATE // 5) / RATE
    for recording in audio:
        pitch, sweep = rng.uniform(2000, 6000), rng.uniform(-4000, 4000)
        call = (np.hanning(t.size) * np.sin(2 * np.pi * (pitch + sweep * t) * t)).astype(np.float32)
        for start in rng.integers(0, recording.size - t.size, seconds):
            recording[start : start + t.size] += 0.4 * call

    taper, bank = np.hanning(window).astype(np.float32), mel_bank(bands, window)
    complexity, entropy, signature = [], [], []
    for batch in np.array_split(audio, max(1, sites // 8)):
        frames = sliding_window_view(batch, window, axis=1)[:, ::hop]
        amplitude = np.abs(fft.rfft(frames * taper, axis=-1))
        complexity.append((np.abs(np.diff(amplitude, axis=1)).sum(axis=1) / amplitude.sum(axis=1)).sum(axis=1))
        mel = amplitude**2 @ bank
        share = mel / mel.sum(axis=-1, keepdims=True)
        entropy.append(-(share * np.log2(share)).sum(axis=-1).mean(axis=1))
        signature.append((10 * np.log10(mel + 1e-3)).std(axis=1))
    return {
        "complexity": np.concatenate(complexity),
        "entropy": np.concatenate(entropy),
        "signature": np.concatenate(signature),
    }
