"""bert-base at 128 tokens through `map`, on two one-core ranks of which neither can hold the weights.

python benchmarks/pipeline.py
"""

import argparse
import os
import pickle
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from bench import HERE, Bench, WrongResult
from timing import resident_bytes

import distexec
from distexec.report.differences import difference

sys.path.append(str(HERE.parent / "examples"))
import bert
from pretrained import Checkpoint

TOKENS, TARGET = 128, 1.6


class Way(NamedTuple):
    label: str
    ranks: int
    is_limited: bool
    is_mapped: bool


BASELINE = Way("1 rank, `map`", 1, is_limited=False, is_mapped=True)
PIPELINE = Way("2 ranks, `map`", 2, is_limited=True, is_mapped=True)
WAYS = (BASELINE, PIPELINE, Way("2 ranks, a call for each batch", 2, True, False), PIPELINE._replace(is_limited=False))


def make_batches(checkpoint: Checkpoint, options: argparse.Namespace) -> list[tuple[np.ndarray, np.ndarray]]:
    """Random words, with no padding."""
    shape = (options.batches, options.sentences, TOKENS)
    ids = np.random.default_rng(0).integers(0, checkpoint.setting("vocab_size"), shape)
    return [(batch, np.ones(batch.shape, bool)) for batch in ids]


def time_stream(way: Way, options: argparse.Namespace) -> dict[str, Any]:
    """From the first batch in to the last result out, once plans are made and the weights are read."""
    checkpoint = Checkpoint(options.name, lazy=True)
    batches, encoder = make_batches(checkpoint, options), bert.assemble(checkpoint)
    step = distexec.jit(partial(bert.model, encoder), memory_limit=options.memory_limit if way.is_limited else None)

    def stream(batches: list[Any]) -> list[np.ndarray]:
        results = step.map(batches) if way.is_mapped else (step(*batch) for batch in batches)
        return [result["embeddings"] for result in results]

    stream(batches[:4])
    seconds = []
    for _ in range(options.trials):
        start = time.perf_counter()
        results = stream(batches)
        seconds.append(time.perf_counter() - start)
    return {"seconds": min(seconds), "results": results, "peak": max(r["peak_bytes"] for r in step.stats["ranks"])}


def answer(letter: Path) -> None:
    """On every rank of a launch."""
    from mpi4py.MPI import COMM_WORLD

    way, options = pickle.loads(letter.read_bytes())
    with distexec.connect(COMM_WORLD) as cluster:
        measured = cluster and time_stream(way, options)
    resident = COMM_WORLD.gather(resident_bytes("VmHWM"))
    if measured:
        letter.write_bytes(pickle.dumps(measured | {"resident": max(resident)}))


def compare(options: argparse.Namespace, bench: Bench) -> None:
    checkpoint = Checkpoint(options.name)
    batches, encoder = make_batches(checkpoint, options), bert.assemble(checkpoint)
    expected = {n: bert.model(encoder, *batches[n])["embeddings"] for n in (0, len(batches) // 2, len(batches) - 1)}
    del checkpoint, encoder
    print("| Run | Memory limit | Sentences a second | Speed-up | Largest rank's arrays | Its resident memory |")
    print("|---|---|--:|--:|--:|--:|")
    rates = {}
    for way in WAYS:
        measured = bench.launch("pipeline.py", (way, options), way.ranks, cache=f"cache-{way.ranks}")
        for n, embeddings in expected.items():
            if problem := difference(measured["results"][n], embeddings):
                raise WrongResult(f"{way.label}, batch {n}: {problem}")
        rates[way] = options.batches * options.sentences / measured["seconds"]
        cells = [way.label, options.memory_limit if way.is_limited else "none", f"{rates[way]:.2f}"]
        cells += [
            f"{rates[way] / rates[BASELINE]:.2f}x",
            *(f"{measured[x] / 1e6:.0f} MB" for x in ("peak", "resident")),
        ]
        print("|", " | ".join(cells), "|", flush=True)
    speed_up = rates[PIPELINE] / rates[BASELINE]
    print(
        f"\nLimited `map` on 2 ranks: {speed_up:.2f}x, target {TARGET}x,", "met" if speed_up >= TARGET else "**missed**"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--name", default="google-bert/bert-base-uncased", help="on the Hugging Face Hub, or a folder")
    parser.add_argument("--memory-limit", default="300MB", help="for each rank; bert-base's weights take 436 MB")
    parser.add_argument("--batches", type=int, default=32)
    parser.add_argument("--sentences", type=int, default=1, help="in each batch")
    parser.add_argument("--trials", type=int, default=2, help="the quickest counts")
    parser.add_argument("letter", nargs="?", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.letter:
        return answer(options.letter)
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2 or min(options.batches, options.sentences, options.trials) < 1:
        parser.error("it needs two cores, and at least one batch, sentence and trial")
    os.sched_setaffinity(0, cores)
    with tempfile.TemporaryDirectory() as folder:
        compare(options, Bench(Path(folder), [], [], 1))


if __name__ == "__main__":
    main()
