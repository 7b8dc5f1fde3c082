"""Cutting operations into tasks, and deciding how to cut them and where they run.

A graph, the places of its inputs and a profile come in. A `Placement` goes out: tasks with their ranks and order, the
messages between them, and predicted times. `policy` is greedy: node by node, it picks the split that is quickest
given where the operands lie, and `streaming` replaces it when memory is short. `search` makes several such tilings,
schedules each, simulates it message by message, and keeps the quickest, which may be one rank.
"""
