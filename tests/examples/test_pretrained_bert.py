"""The real all-MiniLM-L6-v2, under mpirun: against ONNX Runtime, and in integers."""

import json
from functools import partial

import bert
import ibert
import numpy as np
import pytest
from launching import EXAMPLES, distexec, python
from pretrained import Checkpoint
from threaded import ranks

from distexec import UsageError, jit

pytestmark = pytest.mark.slow

SENTENCES = [
    *bert.SENTENCES,
    "a",
    "The court ruled 5-4 on Tuesday that the tax, passed in 1998, was never lawful.",
    "Où est la bibliothèque?",
    "def square(x): return x**2",
    "I love it!!! :)",
]
SEVERAL_RUNS = """
import json, sys
from distexec.cli.main import main
sys.exit(max(main(call) for call in json.loads(sys.argv[1])))
"""


@pytest.fixture(scope="module")
def checkpoint():
    pytest.importorskip("tokenizers")
    try:
        return Checkpoint(bert.DEFAULT_MODEL)
    except UsageError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def by_onnx(checkpoint):
    """The ids, the mask and each token's vector."""
    onnxruntime, hub = map(pytest.importorskip, ("onnxruntime", "huggingface_hub"))
    try:
        path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except Exception as error:
        pytest.skip(f"cannot fetch the ONNX model: {error}")
    ids, mask = checkpoint.tokenize(SENTENCES, 64)
    feed = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}
    return ids, mask, onnxruntime.InferenceSession(path).run(["last_hidden_state"], feed)[0]


@pytest.fixture(scope="module")
def in_integers(checkpoint):
    return ibert.model(**ibert.inputs(checkpoint.folder, SENTENCES))["embeddings"]


def test_each_token_agrees_with_onnx_runtime(checkpoint, by_onnx):
    ids, mask, expected = by_onnx
    with ranks(2):
        step = jit(bert.Encoder.__call__)
        vectors = step(bert.assemble(checkpoint), ids, mask)
    assert abs(vectors - expected)[mask].max() < 1e-4
    # The planner splits it of its own accord. These ranks' times are made up, so the machine's load has no say.
    assert step.stats["segments"] == 1 and all(rank["tasks"] > 30 for rank in step.stats["ranks"])


def test_map_streams_through_ranks_that_cannot_each_hold_the_weights(checkpoint, by_onnx):
    (ids, mask, vectors), limit = by_onnx, 80_000_000
    assert sum(tensor.nbytes for tensor in checkpoint.tensors.values()) > limit
    with ranks(2):
        step = jit(partial(bert.model, bert.assemble(Checkpoint(checkpoint.folder, lazy=True))), memory_limit=limit)
        results = [result["embeddings"] for result in step.map(zip(ids[:, None], mask[:, None]))]
    assert abs(np.concatenate(results) - bert.pool(vectors, mask)).max() < 1e-5
    first, second = step.stats["ranks"]
    assert max(first["peak_bytes"], second["peak_bytes"]) <= limit and 0.7 < first["tasks"] / second["tasks"] < 1.4
    assert first["sent_bytes"] < 3 * vectors.nbytes  # only what passes between two stages


def test_the_command_turns_text_into_the_same_embeddings(by_onnx, tmp_path):
    _, mask, vectors = by_onnx
    (tmp_path / "text").write_text("\n".join(SENTENCES), "utf-8")
    flags = ["--set=file=text", "--set=lazy=True", "--output=out.npz", "--stats=stats.json", "--spread", "--check"]
    distexec("run", EXAMPLES / "bert.py", *flags, ranks=2, cwd=tmp_path)
    means = np.array([row[real].mean(axis=0) for row, real in zip(vectors, mask)])
    embeddings = np.load(tmp_path / "out.npz")["embeddings"]
    assert abs(embeddings - means / np.linalg.norm(means, axis=1)[:, None]).max() < 1e-5
    assert embeddings[0] @ embeddings[1] > 0.4 > embeddings[0] @ embeddings[2]  # the first two are about a boat
    stats = json.loads((tmp_path / "stats.json").read_text())
    assert stats["segments"] == 1 and all(rank["tasks"] for rank in stats["ranks"])


def test_integer_embeddings_are_close_on_unseen_sentences(checkpoint, in_integers):
    assert not set(SENTENCES) & set(ibert.CALIBRATION)
    real = bert.model(**bert.inputs(checkpoint.folder, SENTENCES))["embeddings"]
    assert ((in_integers * real).sum(axis=1) / np.linalg.norm(in_integers, axis=1)).min() >= 0.95


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5])
def test_integer_embeddings_are_numpys_to_the_bit(count, checkpoint, in_integers, tmp_path):
    run = ["run", str(EXAMPLES / "ibert.py"), f"--set=name={checkpoint.folder}", f"--set=text={SENTENCES!r}"]
    calls = [[*run, "--output=planned.npz"], [*run, "--output=spread.npz", "--spread", "--stats=stats.json"]]
    python("-c", SEVERAL_RUNS, json.dumps(calls), ranks=count, cwd=tmp_path)
    for name in ("planned", "spread"):
        np.testing.assert_array_equal(np.load(tmp_path / f"{name}.npz")["embeddings"], in_integers, strict=True)
    stats = json.loads((tmp_path / "stats.json").read_text())
    assert 1 <= stats["segments"] <= 3 and all(rank["tasks"] for rank in stats["ranks"])
