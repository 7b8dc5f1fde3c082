"""NumPy's functions, spelt in distexec's operations. Importing this package registers them.

In comes one call of a NumPy function on lazy arrays. Out go the lazy arrays that stand for its results, whose steps the
tracer has recorded. Nothing is computed here.

The method is decomposition into primitives. The function's spelling works out the shapes, dtypes and memory order that
NumPy would give. It then returns a view, records operations, or calls simpler NumPy functions on lazy arrays, so most
are a few lines of NumPy. A spelling that cannot match NumPy raises `Untraceable`, and NumPy does that call.
"""

from distexec.functions import (  # noqa: F401
    arithmetic,
    attributes,
    calculus,
    complex_parts,
    conversion,
    creation,
    einsum,
    fourier,
    histograms,
    indexing,
    joins,
    linalg,
    opaque,
    products,
    reductions,
    selection,
    shapes,
    sharing,
    sorting,
    statistics,
    task,
    ufuncs,
)
