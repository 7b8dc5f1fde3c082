"""The operations that a graph is made of, a file for each family.

Each is a frozen dataclass of `Op`. From its operands' types it gives its results' types, its signature (the loop that
each dimension follows, along which it can be tiled) and its amount of work. Given arrays, it computes into the
results' memory, through NumPy, BLAS or LAPACK.
"""
