"""Cutting operations into tiles, deciding where they run, and moving values to them.

A graph, the places of its inputs and a profile come in. A `Placement` goes out: the stages in their order, with
predicted times. Each operation gets a `Split` of its loops over a grid of ranks, which gives its results a
`Distribution`, and each operand that lies otherwise a `Redistribute`. These hold bounds and grids, and their tiles and
messages are worked out for all ranks at once, as arrays. `policy` is greedy: node by node, it picks the split that is
quickest given where the operands lie, and `streaming` replaces it when memory is short. `search` makes several such
tilings, schedules and simulates each, and keeps the quickest, which may be one rank.
"""
