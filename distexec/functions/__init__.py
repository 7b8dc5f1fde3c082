"""NumPy's functions, spelt in distexec's operations. Importing this package registers them.

In comes one call of a NumPy function on lazy arrays. Out go the lazy arrays that stand for its results, whose steps the
tracer has recorded. Nothing large is computed here.

The method is decomposition into primitives. The function's spelling works out the shapes, dtypes and memory order that
NumPy would give. It then returns a view, records operations, or calls simpler NumPy functions on lazy arrays, so most
are a few lines of NumPy. A spelling that cannot match NumPy raises `Untraceable`, and NumPy does that call.

Where a result's length or method depends on the data, the spelling has the ranks make a small summary, such as counts
or a Gram matrix, waits for that, and records the rest.
"""

from distexec.functions import (  # noqa: F401
    arithmetic,
    attributes,
    calculus,
    complex_parts,
    conversion,
    creation,
    distances,
    draws,
    einsum,
    filters,
    fourier,
    histograms,
    indexing,
    joins,
    linalg,
    masks,
    morphology,
    opaque,
    products,
    reductions,
    scipy_fourier,
    scipy_linalg,
    searching,
    selection,
    serial_draws,
    shapes,
    sharing,
    sorting,
    sparse,
    special,
    statistics,
    task,
    ufuncs,
    unique,
)
