"""Running segments on the ranks.

In comes a segment from a tracer, with the context of the call that traced it. The engine picks its tier. At the lowest
it runs the steps itself. Otherwise it asks its planner for a plan, ships that to the ranks if it is new, and starts
them with one short command. The segment's values get their results: whole on rank 0, or in pieces on the ranks.
A session ties an engine to its ranks and to a tracer. `map`'s batches become ordinary segments too, each made of one
stage of every batch in flight.
"""
