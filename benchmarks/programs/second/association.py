"""A genome-wide association study: quality control, imputation, a test of each variant, and a permutation threshold."""

import numpy as np
from scipy import special


def simulate(rng, people, variants):
    frequency = rng.uniform(0.01, 0.5, variants)
    calls = (rng.random((people, variants)) < frequency).astype(np.int8) + (rng.random((people, variants)) < frequency)
    calls[rng.random((people, variants)) < 0.02] = -1
    return calls


def model(people=3000, variants=16000, permutations=200):
    rng = np.random.default_rng(11)
    calls = simulate(rng, people, variants)
    dosage = np.where(calls < 0, np.nan, calls)
    frequency = np.nanmean(dosage, axis=0) / 2
    heterozygous = (calls == 1).sum(axis=0) / (calls >= 0).sum(axis=0)
    keep = (frequency > 0.05) & (np.abs(heterozygous - 2 * frequency * (1 - frequency)) < 0.03)
    dosage = dosage[:, keep]
    dosage = np.where(np.isnan(dosage), 2 * frequency[keep], dosage)
    scores = (dosage - dosage.mean(axis=0)) / dosage.std(axis=0)

    trait = scores[:, ::500] @ rng.normal(0, 0.1, len(scores.T[::500])) + rng.normal(size=people)
    trait = (trait - trait.mean()) / trait.std()
    r = trait @ scores / people
    p = 2 * special.stdtr(people - 2, -np.abs(r) * np.sqrt((people - 2) / (1 - r**2)))
    shuffled = np.stack([rng.permutation(trait) for _ in range(permutations)])
    threshold = np.quantile(np.abs(shuffled @ scores).max(axis=1) / people, 0.95)
    return {"log_p": -np.log10(p), "hits": np.flatnonzero(np.abs(r) > threshold)}
