"""Training steps of a small classifier: products with activations and a softmax between them."""

import numpy as np


def model(x, targets, w1, b1, w2, b2, steps=4, rate=0.1):
    for _ in range(steps):
        hidden = np.tanh(x @ w1 + b1)
        logits = hidden @ w2 + b2
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities = odds / odds.sum(axis=1, keepdims=True)
        loss = -(targets * np.log(probabilities)).sum(axis=1).mean()
        error = (probabilities - targets) / len(x)
        back = (error @ w2.T) * (1 - hidden**2)
        w2, b2 = w2 - rate * hidden.T @ error, b2 - rate * error.sum(axis=0)
        w1, b1 = w1 - rate * x.T @ back, b1 - rate * back.sum(axis=0)
    return {"w1": w1, "b1": b1, "w2": w2, "b2": b2, "loss": loss}


def inputs(n=50_000, features=64, width=128, classes=10, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "x": rng.standard_normal((n, features)),
        "targets": np.eye(classes)[rng.integers(classes, size=n)],
        "w1": rng.standard_normal((features, width)) / features**0.5,
        "b1": np.zeros(width),
        "w2": rng.standard_normal((width, classes)) / width**0.5,
        "b2": np.zeros(classes),
    }
