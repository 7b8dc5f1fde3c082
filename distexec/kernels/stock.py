"""The loops that are the same for every program. A calibration builds them, so that no first run has to."""

import numpy as np

from distexec.kernels import correlation, sparse_rows, stencil, team, twister, ziggurat


def sources() -> list[str]:
    """In their commonest dtypes."""
    double = np.dtype(np.float64)
    draws = [*map(ziggurat.source, ziggurat.FIELDS), twister.SOURCE]
    libraries = [stencil.SOURCE, sparse_rows.source(np.dtype(np.int32), double), correlation.SOURCES[double]]
    return [team.SOURCE, *draws, *libraries]
