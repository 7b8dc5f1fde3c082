"""Smith-Waterman scores with affine gaps of one protein against a database holding some of its homologues."""

import numpy as np

GAP_OPEN, GAP_EXTEND = 11, 1


def search(query, database, matrix):
    count, width = database.shape
    H = np.zeros((count, width + 1), dtype=np.int32)
    F = np.zeros((count, width), dtype=np.int32)
    ramp = GAP_EXTEND * np.arange(width, dtype=np.int32)
    best = np.zeros(count, dtype=np.int32)
    for residue in query:
        F = np.maximum(F - GAP_EXTEND, H[:, 1:] - GAP_OPEN)
        row = np.maximum(H[:, :-1] + matrix[residue][database], F).clip(min=0)
        # gaps along the row, all at once, as a running maximum
        E = np.maximum.accumulate(row + ramp, axis=1)[:, :-1] - ramp[:-1] - GAP_OPEN
        np.maximum(row[:, 1:], E, out=row[:, 1:])
        H[:, 1:] = row
        best = np.maximum(best, row.max(axis=1))
    return best


def model(sequences=4000, length=320, query_length=200, seed=7):
    rng = np.random.default_rng(seed)
    matrix = np.triu(rng.integers(-4, 2, (20, 20)), 1)
    matrix = (matrix + matrix.T + np.diag(rng.integers(4, 10, 20))).astype(np.int32)
    query = rng.integers(0, 20, query_length)
    database = rng.integers(0, 20, (sequences, length), dtype=np.uint8)
    related = rng.random(sequences) < 0.05
    domain = np.delete(query, np.s_[60:66])[: length - 20]
    conserved = rng.random((related.sum(), domain.size)) < 0.5
    window = slice(20, 20 + domain.size)
    database[related, window] = np.where(conserved, domain, database[related, window])
    score = search(query, database, matrix)
    z = (score - score[~related].mean()) / score[~related].std()
    return {"score": score, "z": z, "top_hits": np.argsort(-score, kind="stable")[:25]}
