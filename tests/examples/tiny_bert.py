"""A small BERT with random weights, saved as Hugging Face would, and what it should compute."""

import json
import math

import numpy as np

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "the", "cat", "dog", "##s", "sat", "ran", "on", "a", "mat", "."]
HIDDEN, HEADS, LAYERS, POSITIONS, EPSILON = 48, 3, 2, 64, 1e-5
CONFIG = {
    "model_type": "bert",
    "hidden_act": "gelu",
    "num_attention_heads": HEADS,
    "num_hidden_layers": LAYERS,
    "max_position_embeddings": POSITIONS,
    "layer_norm_eps": EPSILON,
}
TOKENIZER = {
    "version": "1.0",
    "truncation": {"max_length": 5, "strategy": "LongestFirst", "stride": 0},
    "padding": None,
    "added_tokens": [],
    "normalizer": {"type": "Lowercase"},
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
    "decoder": None,
    "model": {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {word: n for n, word in enumerate(WORDS)},
    },
}


def random_weights():
    rng = np.random.default_rng(0)
    tables = {"word": len(WORDS), "position": POSITIONS, "token_type": 2}
    weights = {f"embeddings.{name}_embeddings.weight": rng.normal(0, 0.1, (n, HIDDEN)) for name, n in tables.items()}
    norms = ["embeddings"]
    for layer in (f"encoder.layer.{n}" for n in range(LAYERS)):
        norms += [f"{layer}.attention.output", f"{layer}.output"]
        shapes = {f"attention.{x}": (HIDDEN, HIDDEN) for x in ("self.query", "self.key", "self.value", "output.dense")}
        shapes |= {"intermediate.dense": (2 * HIDDEN, HIDDEN), "output.dense": (HIDDEN, 2 * HIDDEN)}
        for name, shape in shapes.items():
            weights[f"{layer}.{name}.weight"] = rng.normal(0, shape[1] ** -0.5, shape)
            weights[f"{layer}.{name}.bias"] = rng.normal(0, 0.2, shape[0])
    for name in norms:
        weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"] = rng.normal(
            [[1], [0]], 0.2, (2, HIDDEN)
        )
    return weights


def write_model(folder, rename=str, bits=32):
    header, data = {}, b""
    for name, array in random_weights().items():
        stored = array.astype(f"<f{bits // 8}").tobytes()
        span = [len(data), len(data) + len(stored)]
        header[rename(name)] = {"dtype": f"F{bits}", "shape": array.shape, "data_offsets": span}
        data += stored
    table = json.dumps(header).encode()
    folder.mkdir(exist_ok=True)
    (folder / "model.safetensors").write_bytes(len(table).to_bytes(8, "little") + table + data)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    return folder


def random_sentences(*lengths):
    """The padding is random too, since nothing may depend on it."""
    ids = np.random.default_rng(lengths).integers(0, len(WORDS), (len(lengths), max(lengths)))
    return ids, np.arange(max(lengths)) < np.array(lengths)[:, None]


def reference(ids):
    """One unpadded sentence's embedding, head by head, in double precision."""
    weights, erf, width = random_weights(), np.vectorize(math.erf), HIDDEN // HEADS

    def dense(x, name):
        return np.einsum("ti,oi->to", x, weights[f"{name}.weight"]) + weights[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(1)[:, None]) / np.sqrt(x.var(1) + EPSILON)[:, None]
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    rows = {"word": ids, "position": range(len(ids)), "token_type": 0}
    x = norm(sum(weights[f"embeddings.{name}_embeddings.weight"][row] for name, row in rows.items()), "embeddings")
    for layer in (f"encoder.layer.{n}" for n in range(LAYERS)):
        heads = (np.hsplit(dense(x, f"{layer}.attention.self.{name}"), HEADS) for name in ("query", "key", "value"))
        odds = [(np.exp(q @ k.T / math.sqrt(width)), v) for q, k, v in zip(*heads)]
        mixed = np.hstack([each @ v / each.sum(1)[:, None] for each, v in odds])
        x = norm(x + dense(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
        wide = dense(x, f"{layer}.intermediate.dense")
        x = norm(x + dense(wide * (1 + erf(wide / math.sqrt(2))) / 2, f"{layer}.output.dense"), f"{layer}.output")
    return x.mean(0) / np.linalg.norm(x.mean(0))
