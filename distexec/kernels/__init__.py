"""Fused operations, and the code that runs them.

Loop nests come in from the rewrites, each one expression that is stored or reduced, in chains that share loops. C or
CUDA source goes out. For a CPU, a chain runs a cache-sized block at a time, with one loop of each nest vectorised;
each host compiles the C once and caches it, and with no compiler NumPy runs the blocks. For a GPU, a chain becomes
passes over memory, which store long reductions and recompute the rest.
"""
