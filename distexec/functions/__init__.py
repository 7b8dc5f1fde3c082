"""NumPy's functions, spelt in distexec's operations. Importing this package registers them.

A spelling may call NumPy on lazy arrays, so most are a few lines of NumPy.
"""

from distexec.functions import creation, indexing, linalg, products, reductions, shapes, ufuncs

__all__ = ["creation", "indexing", "linalg", "products", "reductions", "shapes", "ufuncs"]
