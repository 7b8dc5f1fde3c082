"""A pretrained BERT in plain NumPy: sentences in, embeddings out. It needs the extra `bert`.

mpirun -n 2 python -m distexec run examples/bert.py --set text="['A cat naps.', 'A kitten sleeps.']" --check
"""

from typing import NamedTuple

import numpy as np
from pretrained import Checkpoint, read_sentences
from scipy import special

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = (
    "The ferry leaves the harbour at dawn, whatever the weather.",
    "Every morning at first light the boat sets sail.",
    "Knead the dough until it springs back under your thumb.",
    "A matrix product splits neatly over many processors.",
)


class Linear(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, x):
        return x @ self.weight.T + self.bias


class Norm(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray
    epsilon: float

    def __call__(self, x):
        centred = x - x.mean(axis=-1, keepdims=True)
        variance = (centred * centred).mean(axis=-1, keepdims=True)
        return centred / np.sqrt(variance + self.epsilon) * self.weight + self.bias


def split_heads(x, heads):
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def join_heads(x):
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], -1)


class Attention(NamedTuple):
    query: Linear
    key: Linear
    value: Linear
    output: Linear
    heads: int

    def __call__(self, x, mask):
        q, k, v = (split_heads(project(x), self.heads) for project in (self.query, self.key, self.value))
        scores = np.where(mask[:, None, None], q @ k.mT / q.shape[-1] ** 0.5, -np.inf)
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
        return self.output(join_heads(weights / weights.sum(axis=-1, keepdims=True) @ v))


class FeedForward(NamedTuple):
    widen: Linear
    narrow: Linear

    def __call__(self, x):
        x = self.widen(x)
        return self.narrow(0.5 * x * (1 + special.erf(x * 0.5**0.5)))


class Layer(NamedTuple):
    attention: Attention
    first_norm: Norm
    feed_forward: FeedForward
    second_norm: Norm

    def __call__(self, x, mask):
        x = self.first_norm(x + self.attention(x, mask))
        return self.second_norm(x + self.feed_forward(x))


class Embedding(NamedTuple):
    words: np.ndarray
    positions: np.ndarray
    segments: np.ndarray

    def __call__(self, ids):
        return self.words[ids].astype(np.float32) + self.segments[0] + self.positions[: ids.shape[1]]


class Encoder(NamedTuple):
    embedding: Embedding
    norm: Norm
    layers: tuple[Layer, ...]

    def __call__(self, ids, mask):
        """A vector for each token. `mask` is false where a sentence is padded."""
        x = self.norm(self.embedding(ids))
        for layer in self.layers:
            x = layer(x, mask)
        return x


def pool(x, mask):
    """The direction of each sentence's mean token."""
    total = (x * mask[..., None]).sum(axis=1)
    return total / np.linalg.norm(total, axis=-1, keepdims=True)


def model(encoder, ids, mask):
    return {"embeddings": pool(encoder(ids, mask), mask)}


def assemble(checkpoint):
    def linear(name):
        return Linear(checkpoint.weight(f"{name}.weight"), checkpoint.weight(f"{name}.bias"))

    def norm(name):
        return Norm(*linear(f"{name}.LayerNorm"), checkpoint.setting("layer_norm_eps"))

    def layer(name):
        parts = (linear(f"{name}.attention.{x}") for x in ("self.query", "self.key", "self.value", "output.dense"))
        return Layer(
            Attention(*parts, checkpoint.setting("num_attention_heads")),
            norm(f"{name}.attention.output"),
            FeedForward(linear(f"{name}.intermediate.dense"), linear(f"{name}.output.dense")),
            norm(f"{name}.output"),
        )

    tables = (checkpoint.weight(f"embeddings.{x}_embeddings.weight") for x in ("word", "position", "token_type"))
    layers = (layer(f"encoder.layer.{n}") for n in range(checkpoint.setting("num_hidden_layers")))
    return Encoder(Embedding(*tables), norm("embeddings"), tuple(layers))


def inputs(name=DEFAULT_MODEL, text=SENTENCES, file=None, tokens=None, lazy=False):
    """`text` is a sentence or several, and `file` has one a line. `tokens` pads or cuts them all to one length."""
    checkpoint = Checkpoint(name, lazy)
    ids, mask = checkpoint.tokenize(text if file is None else read_sentences(file), tokens)
    return {"encoder": assemble(checkpoint), "ids": ids, "mask": mask}
