"""bert.py on a small random model: its mathematics, the checkpoints that it reads, and those that it refuses."""

import json
import sys

import bert
import numpy as np
import pytest
from pretrained import Checkpoint, read_sentences
from threaded import ranks
from tiny_bert import CONFIG, HIDDEN, POSITIONS, random_sentences, reference, write_model

from distexec import UsageError, jit, on

IDS, MASK = random_sentences(9, 2, 14, 14, 5)
EXPECTED = np.array([reference(ids[mask]) for ids, mask in zip(IDS, MASK)])


def as_in_bert_base(name):
    return "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")


@pytest.mark.parametrize(("rename", "bits"), [(str, 32), (as_in_bert_base, 32), ("bert.{}".format, 64), (str, 16)])
def test_numpy_computes_the_reference(rename, bits, tmp_path):
    encoder = bert.assemble(Checkpoint(write_model(tmp_path, rename, bits)))
    embeddings = bert.model(encoder, IDS, MASK)["embeddings"]
    assert embeddings.dtype == np.float32
    np.testing.assert_allclose(embeddings, EXPECTED, atol=1e-3 if bits == 16 else 1e-6)


@pytest.mark.parametrize("count", [2, 3])
def test_it_is_one_segment_on_every_rank(count, tiny):
    with ranks(count):
        step = jit(bert.model, spread=True)
        np.testing.assert_allclose(step(bert.assemble(Checkpoint(tiny)), IDS, MASK)["embeddings"], EXPECTED, atol=1e-6)
    assert step.stats["segments"] == 1 and all(rank["tasks"] > 20 for rank in step.stats["ranks"])


@pytest.mark.parametrize("bits", [32, 16])
def test_lazy_weights_are_read_by_the_ranks_that_need_them(bits, tiny):
    write_model(tiny, bits=bits)
    sent = {}
    with ranks(2):
        for lazy in (False, True):
            step = jit(bert.model, spread=True)
            embeddings = step(bert.assemble(Checkpoint(tiny, lazy)), IDS, MASK)["embeddings"]
            np.testing.assert_allclose(embeddings, EXPECTED.astype(np.float32), atol=1e-3, strict=True)
            sent[lazy] = step.stats["ranks"][0]["sent_bytes"]
    assert sent[True] < sent[False]


def test_on_gives_each_rank_a_layer(tiny):
    def staged(encoder, ids, mask):
        x = encoder.norm(encoder.embedding(ids))
        for rank, layer in enumerate(encoder.layers, 1):
            with on(rank=rank):
                x = layer(x, mask)
        return bert.pool(x, mask)

    with ranks(3):
        step = jit(staged)
        np.testing.assert_allclose(step(bert.assemble(Checkpoint(tiny, lazy=True)), IDS, MASK), EXPECTED, atol=1e-6)
    _, first, second = step.stats["ranks"]
    assert step.stats["segments"] == 1 and first["tasks"] > 10 and second["tasks"] > 10
    assert 0 <= first["sent_bytes"] - IDS.size * HIDDEN * 4 <= MASK.nbytes  # one layer's result


def test_sentences_are_padded_and_cut(tiny):
    pytest.importorskip("tokenizers")
    given = bert.inputs(tiny, ["The cats sat on a mat.", "", 42])
    assert given["ids"].tolist() == [[2, 4, 5, 7, 8, 10, 11, 12, 13, 3], [2, 3] + [0] * 8, [2, 1, 3] + [0] * 7]
    assert given["mask"].sum(axis=1).tolist() == [10, 2, 3]
    assert bert.inputs(tiny, "a dog", tokens=5)["ids"].tolist() == [[2, 11, 6, 3, 0]]
    with pytest.warns(match="cut 1 of 2 sentences to 4 tokens"):
        assert bert.inputs(tiny, ("a dog ran", "a cat"), tokens=4)["ids"].tolist() == [[2, 11, 6, 3], [2, 11, 5, 3]]
    with pytest.warns(match=f"to {POSITIONS} tokens"):
        assert bert.inputs(tiny, "cat " * 100)["mask"].sum() == POSITIONS


def test_a_file_has_a_sentence_on_each_line(tmp_path):
    path = tmp_path / "sentences.txt"
    path.write_bytes("\ufeffa café\r\n\r\n the dog\n".encode())
    assert read_sentences(path) == ["a café", " the dog"]
    for encoding in ("utf-16", "utf-16-le", "cp1252"):
        path.write_bytes(("a cafe" if encoding == "utf-16-le" else "a café").encode(encoding))
        with pytest.raises(UsageError, match="UTF-8"):
            read_sentences(path)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("config.json", json.dumps(CONFIG | {"model_type": "roberta"}), "has model_type 'roberta'"),
        ("config.json", json.dumps(CONFIG | {"hidden_act": "relu"}), "has hidden_act 'relu'"),
        ("config.json", json.dumps(CONFIG | {"num_hidden_layers": 3}), "lacks encoder.layer.2"),
        ("config.json", "{}", "lacks num_hidden_layers"),
        ("config.json", '{"model_type": ', "cannot read"),
        ("model.safetensors", "version https://git-lfs", "not a .safetensors file"),
        ("tokenizer.json", None, "lacks tokenizer.json"),
    ],
)
def test_unusable_checkpoints_are_refused(file, text, message, tiny):
    (tiny / file).unlink()
    if text:
        (tiny / file).write_text(text)
    with pytest.raises(UsageError, match=message):
        bert.assemble(Checkpoint(tiny))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"text": []}, "no text"),
        ({"tokens": 1}, "from 2 to 64"),
        ({"tokens": 65}, "from 2 to 64"),
        ({"file": "no-such-file.txt"}, "cannot read no-such-file.txt"),
        ({}, r'needs tokenizers.*"\.\[bert\]"'),
    ],
)
def test_wrong_calls_are_refused(keywords, message, tiny, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(UsageError, match=message):
        bert.inputs(tiny, **keywords)


def test_a_mistyped_folder_is_named(tmp_path):
    pytest.importorskip("huggingface_hub")
    with pytest.raises(UsageError, match="is no folder"):
        Checkpoint(tmp_path / "absent")  # no repository has such a name, so nothing is asked of the network
