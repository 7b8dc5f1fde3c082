"""A BERT checkpoint in Hugging Face's layout: its settings, weights and tokenizer. For bert.py and ibert.py."""

import importlib
import json
import warnings
from functools import cached_property
from pathlib import Path

import numpy as np

from distexec import UsageError, load

FILES = ("config.json", "model.safetensors", "tokenizer.json")
SUPPORTED = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False}
DEFAULTS = {"layer_norm_eps": 1e-12, "max_position_embeddings": 512}
OLD_NAMES = {"LayerNorm.weight": "LayerNorm.gamma", "LayerNorm.bias": "LayerNorm.beta"}


class Checkpoint:
    def __init__(self, name, lazy=False):
        """From a folder or, if there is none of this name, from the Hugging Face Hub.

        If `lazy`, the weights stay in their file, and each rank reads those that it needs.
        """
        self.folder, self.lazy = Path(str(name)).expanduser(), lazy
        if not self.folder.is_dir():
            self.folder = download(str(name))
        if missing := [file for file in FILES if not (self.folder / file).is_file()]:
            raise UsageError(f"{name} lacks {' and '.join(missing)}; save it with save_pretrained, or choose another")
        self.config = DEFAULTS | read_json(self.folder / "config.json")
        for key, supported in SUPPORTED.items():
            if self.config.get(key, supported) != supported:
                raise UsageError(f"{name} has {key} {self.config[key]!r}; choose a model with {supported!r}")
        path = self.folder / "model.safetensors"
        self.tensors = load(path) if lazy else {name: np.array(x) for name, x in load(path).items()}

    def setting(self, key):
        if key not in self.config:
            raise UsageError(f"{self.folder / 'config.json'} lacks {key}; copy or save the model again")
        return self.config[key]

    def weight(self, name):
        """By its name in a bare encoder. A model with a head puts `bert.` in front."""
        old = name
        for suffix, old_suffix in OLD_NAMES.items():
            old = old.replace(suffix, old_suffix)
        for spelling in (name, old, f"bert.{name}", f"bert.{old}"):
            if (tensor := self.tensors.get(spelling)) is not None:
                return tensor if self.lazy else tensor.astype(np.float32, copy=False)
        raise UsageError(f"{self.folder / 'model.safetensors'} lacks {name}; it must match config.json")

    def tokenize(self, text, tokens=None):
        """The ids of a sentence or of several, padded to `tokens` or to the longest, and a mask of the real ones."""
        sentences = [str(sentence) for sentence in (text if isinstance(text, (list, tuple)) else [text])]
        most = self.setting("max_position_embeddings")
        if not sentences:
            raise UsageError("there is no text; give at least one sentence")
        if tokens is not None and not (isinstance(tokens, int) and 2 <= tokens <= most):
            raise UsageError(f"tokens must be a whole number from 2 to {most}, not {tokens!r}")
        rows = [encoding.ids for encoding in self.tokenizer.encode_batch(sentences)]
        length = tokens or min(max(map(len, rows)), most)
        if cut := sum(len(row) > length for row in rows):
            warnings.warn(f"cut {cut} of {len(rows)} sentences to {length} tokens", stacklevel=2)
        ids = np.zeros((len(rows), length), np.int64)
        for padded, row in zip(ids, rows):
            padded[: len(row)] = row if len(row) <= length else row[: length - 1] + row[-1:]  # keeps [SEP]
        return ids, np.arange(length) < np.array([[len(row)] for row in rows])

    @cached_property
    def tokenizer(self):
        path, library = self.folder / "tokenizer.json", require("tokenizers")
        unpadded = json.dumps(read_json(path) | {"padding": None, "truncation": None})
        try:
            tokenizer = library.Tokenizer.from_str(unpadded)
            return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from tokenizers 1.0
        except Exception as error:  # older releases raise nothing narrower
            raise UsageError(f"{path} is not a tokenizer ({error}); copy or save it again") from None


def download(name):
    hub = require("huggingface_hub")
    try:
        paths = [hub.hf_hub_download(name, file) for file in FILES]
    except Exception as error:  # each of the Hub's transports has errors of its own
        reason = str(error).strip().partition("\n")[0]
        raise UsageError(f"{name} is no folder, and cannot be downloaded ({reason}); check the name") from None
    return Path(paths[0]).parent


def require(package):
    try:
        return importlib.import_module(package)
    except ImportError:
        raise UsageError(f'this needs {package}; in the clone of distexec, run pip install ".[bert]"') from None


def read_json(path):
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"cannot read {path} ({error}); copy or save it again") from None


def read_sentences(path):
    """One for each line that is not blank."""
    try:
        text = Path(str(path)).expanduser().read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"cannot read {path} ({error}); give a file of UTF-8 text") from None
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text; save it as that")
    return [line for line in text.split("\n") if line.strip()]
