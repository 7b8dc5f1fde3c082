"""NumPy's functions, spelt in distexec's operations. Importing this package registers them.

A spelling may call NumPy on lazy arrays, so most are a few lines of NumPy.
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
