"""Greedy decoding with a small transformer of random weights. Every token makes the arrays one row longer."""

import numpy as np


def normalised(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def layer(x, weights, heads=8):
    q, k, v = (
        part.reshape(len(x), heads, -1).transpose(1, 0, 2)
        for part in np.split(normalised(x) @ weights["qkv"], 3, axis=1)
    )
    scores = q @ k.transpose(0, 2, 1) / q.shape[-1] ** 0.5 + np.triu(np.full((len(x), len(x)), -1e9), 1)
    scores = np.exp(scores - scores.max(-1, keepdims=True))
    x = x + (scores / scores.sum(-1, keepdims=True) @ v).transpose(1, 0, 2).reshape(x.shape) @ weights["out"]
    wide = normalised(x) @ weights["up"]
    return x + 0.5 * wide * (1 + np.tanh(0.79788456 * (wide + 0.044715 * wide**3))) @ weights["down"]


def model(prompt=200, new=24, width=256, depth=4, words=2000):
    rng = np.random.default_rng(0)
    shapes = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
    layers = [
        {name: rng.normal(0, 0.05, (a * width, b * width)) for name, (a, b) in shapes.items()} for _ in range(depth)
    ]
    embedding, places = rng.normal(size=(words, width)), rng.normal(size=(prompt + new, width))
    tokens = rng.integers(words, size=prompt).tolist()
    for _ in range(new):
        x = embedding[tokens] + places[: len(tokens)]
        for weights in layers:
            x = layer(x, weights)
        tokens.append(int(np.argmin(embedding @ normalised(x)[-1])))
    return {"tokens": np.array(tokens), "last": x[-1]}
