"""The optimiser: a graph comes in, and a cheaper one with the same results, up to rounding, goes out.

`passes` lists named passes in stages, and a mode selects among them. Each is a pure function from graph to graph;
most apply one rule to each node in topological order. A stage repeats until nothing changes, or for a set number of
rounds. The early ones merge common subexpressions, fold constants and specialise products and solves. The last fuses:
elementwise operations into loop nests, nests into chains, and kernels into the arrays they update.
"""
