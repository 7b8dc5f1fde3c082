"""The cost model: how many seconds a task or a message takes.

Timed samples or a JSON file come in, and a `Profile` goes out, with rates for each rank and a route for each pair of
hosts. `fitting` fits those to the samples. A task's time follows from its amounts of work and its memory traffic,
times any factor learnt from real runs. A message's is a latency and a time for each byte. `clusters` adapts a profile
to other ranks than it was measured on.
"""
