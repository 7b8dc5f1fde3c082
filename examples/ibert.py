"""BERT in integers alone, after I-BERT (Kim, Gholami, Yao, Mahoney and Keutzer, 2021).

mpirun -n 2 python -m distexec run examples/ibert.py --set text="['A cat naps.', 'A kitten sleeps.']" --check

Products take int8 and sum in int32. Between them, a real number x is the integer round(x * ONE).
Only `quantise`, which runs once, computes on floats. The layers are bert.py's, with these parts in them.
"""

import math
from typing import NamedTuple

import bert
import numpy as np
from pretrained import Checkpoint, read_sentences

BITS = 16
ONE = 1 << BITS
LARGEST = 127
HEADROOM = 1.25
"""Other sentences reach a little further than those that the ranges were measured on."""
CALIBRATION = (
    "Yes.",
    "How many trains run between the two cities on a Sunday?",
    "The committee postponed its vote until 14 March, citing a shortfall of $2.5 million.",
    "She laughed, shut the door behind her and never came back!",
    "Enzymes lower the energy that a chemical reaction needs, and are not used up by it.",
    "best cheap waterproof hiking boots",
    "The goalkeeper saved two penalties (one in extra time), but his side lost 3-2.",
    "After the empire fell, its roads were kept up for centuries by towns that lived on the trade in salt and wool, "
    "and several of today's motorways still follow them almost exactly.",
)


def fixed(x):
    return round(x * ONE)


def product(a, b):
    return a.astype(np.int32) @ b.astype(np.int32)


def saturate(x):
    return np.clip(x, -LARGEST, LARGEST).astype(np.int8)


def square_times(constant, x):
    return (fixed(constant) * x * x) >> (2 * BITS)


def divide(x, divisor):
    """`x / divisor` in fixed point, for a quotient under 2**15. Only the few divisors need a division."""
    return (x * ((ONE << 31) // divisor)) >> 31


def square_root(n):
    """Rounded down, for 0 < n < 2**62. From a power of two within a factor of two, six of Newton's steps suffice."""
    root = 1 << (n[..., None] >= 4 ** np.arange(31)).sum(axis=-1)
    for _ in range(6):
        root = np.minimum(root, (root + n // root) >> 1)
    return root


def exp(x):
    """For x <= 0: exp(x) = exp(p) / 2**z with -ln 2 < p <= 0, where a parabola is within 0.003 of exp(p)."""
    z = -x // fixed(math.log(2))
    shifted = x + z * fixed(math.log(2)) + fixed(1.353)
    return (square_times(0.3585, shifted) + fixed(0.344)) >> z


def gelu(x):
    """erf(t) is taken as a parabola up to |t| = 1.769, and as 1 beyond. The result is within 0.019."""
    gap = np.minimum(abs(x) - fixed(1.769 * 2**0.5), 0)
    erf = np.sign(x) * (ONE - square_times(0.2888 / 2, gap))
    return (x * (ONE + erf)) >> (BITS + 1)


class Rescale(NamedTuple):
    """Multiplies by a real factor, or by one for each channel, as `multiplier / 2**shift`."""

    multiplier: np.ndarray
    shift: int

    @staticmethod
    def by(factor):
        shift = min(30 - math.frexp(np.max(np.abs(factor)))[1], 62)  # so that any int32 times it fits in int64
        return Rescale(np.rint(np.float64(factor) * 2.0**shift).astype(np.int64), shift)

    def __call__(self, x):
        return (x * self.multiplier + (1 << self.shift) // 2) >> self.shift


class Linear(NamedTuple):
    before: Rescale
    weight: np.ndarray
    after: Rescale
    bias: np.ndarray

    def __call__(self, x):
        return self.after(product(saturate(self.before(x)), self.weight.T)) + self.bias


class Norm(NamedTuple):
    weight: Rescale
    bias: np.ndarray
    epsilon: int

    def __call__(self, x):
        centred = x - x.sum(axis=-1, keepdims=True) // x.shape[-1]
        deviation = square_root((centred * centred).sum(axis=-1, keepdims=True) // x.shape[-1] + self.epsilon)
        return self.weight(divide(centred, deviation)) + self.bias


class Attention(NamedTuple):
    projections: tuple[Linear, Linear, Linear]
    to_int8: tuple[Rescale, Rescale, Rescale]
    to_scores: Rescale
    from_int8: Rescale
    output: Linear
    heads: int

    def __call__(self, x, mask):
        q, k, v = (
            bert.split_heads(saturate(rescale(project(x))), self.heads)
            for project, rescale in zip(self.projections, self.to_int8)
        )
        scores = np.where(mask[:, None, None], self.to_scores(product(q, k.mT)), -(1 << 40))
        # The weights are divided by their sum after the product, so that the largest uses all of int8's range.
        weights = saturate((exp(scores - scores.max(axis=-1, keepdims=True)) * LARGEST + ONE // 2) >> BITS)
        mixed = divide(product(weights, v), weights.sum(axis=-1, keepdims=True, dtype=np.int64))
        return self.output(self.from_int8(bert.join_heads(mixed)))


class FeedForward(NamedTuple):
    widen: Linear
    narrow: Linear

    def __call__(self, x):
        return self.narrow(gelu(self.widen(x)))


class Embedding(NamedTuple):
    words: np.ndarray
    from_int8: Rescale
    positions: np.ndarray

    def __call__(self, ids):
        return self.from_int8(self.words[ids]) + self.positions[: ids.shape[1]]


def model(encoder, ids, mask):
    """Each embedding has the length `ONE`."""
    mean = (encoder(ids, mask) * mask[..., None]).sum(axis=1) // mask.sum(axis=1, keepdims=True)
    length = square_root((mean * mean).sum(axis=-1, keepdims=True) + 1)
    return {"embeddings": divide(mean, length).astype(np.int32)}


class Watched:
    """A float linear layer that notes the largest magnitudes that it meets at real tokens, by channel."""

    def __init__(self, linear, mask):
        self.linear, self.mask = linear, mask

    def __call__(self, x):
        y = self.linear(x)
        self.largest_input, self.largest_output = (abs(each[self.mask]).max(axis=0) for each in (x, y))
        return y


def step(largest):
    """What one unit of an int8 stands for."""
    return np.maximum(largest, 1e-12).astype(np.float64) / LARGEST


def quantise_linear(watched):
    weight, bias = watched.linear
    # A few channels are far larger than the rest, and would leave those only a bit or two. So each channel has a step
    # of its own, half way to the largest one's, which the weights make up for.
    of_input = step(HEADROOM * np.sqrt(watched.largest_input.max() * watched.largest_input))
    of_weight = step(abs(weight * of_input).max(axis=1))
    whole = saturate(np.rint(weight * of_input / of_weight[:, None]))
    return Linear(Rescale.by(1 / (of_input * ONE)), whole, Rescale.by(of_weight * ONE), to_fixed(bias))


def to_fixed(x):
    return np.rint(x * ONE).astype(np.int32)


def quantise_norm(norm):
    return Norm(Rescale.by(norm.weight), to_fixed(norm.bias), max(fixed(norm.epsilon * ONE), 1))


def quantise_layer(layer, x, mask):
    """The integer layer, scaled to what the float one meets on `x`, and the float one's result."""
    *projections, heads = layer.attention
    projections, dense = ([Watched(linear, mask) for linear in part] for part in (projections, layer.feed_forward))
    watched = layer._replace(attention=bert.Attention(*projections, heads), feed_forward=bert.FeedForward(*dense))
    result = watched(x, mask)
    of_query, of_key, of_value = steps = [step(each.largest_output.max()) for each in projections[:3]]
    attention = Attention(
        tuple(map(quantise_linear, projections[:3])),
        tuple(Rescale.by(1 / (each * ONE)) for each in steps),
        Rescale.by(of_query * of_key * ONE / math.sqrt(x.shape[-1] // heads)),
        Rescale.by(of_value),
        quantise_linear(projections[3]),
        heads,
    )
    first, second = quantise_norm(layer.first_norm), quantise_norm(layer.second_norm)
    return bert.Layer(attention, first, FeedForward(*map(quantise_linear, dense)), second), result


def quantise(encoder, ids, mask):
    """The integer encoder, with ranges fixed by running the float one on these sentences."""
    words, positions, segments = encoder.embedding
    of_words = step(abs(words).max(axis=0))
    embedding = Embedding(
        saturate(np.rint(words / of_words)), Rescale.by(of_words * ONE), to_fixed(positions + segments[0])
    )
    x, layers = encoder.norm(encoder.embedding(ids)), []
    for layer in encoder.layers:
        quantised, x = quantise_layer(layer, x, mask)
        layers.append(quantised)
    return bert.Encoder(embedding, quantise_norm(encoder.norm), tuple(layers))


def inputs(name=bert.DEFAULT_MODEL, text=bert.SENTENCES, file=None, tokens=None, calibration=None):
    """As bert.py's. `calibration` is a file of sentences like those to come, one a line."""
    checkpoint = Checkpoint(name)
    ids, mask = checkpoint.tokenize(text if file is None else read_sentences(file), tokens)
    samples = checkpoint.tokenize(CALIBRATION if calibration is None else read_sentences(calibration))
    return {"encoder": quantise(bert.assemble(checkpoint), *samples), "ids": ids, "mask": mask}
