"""Measuring the ranks and their links, for the cost model.

A live `Cluster` comes in, and a `Profile` goes out and into the cache. The timing sweep (`sweep`) times messages of
growing sizes on each kind of link (`links`) and small benchmarks of each kind of work (`samples`) on the ranks
(`ranks`). It groups those that are alike, and has `cost.fitting` fit rates to the times. `rehearsal` times parts of a
plan's own tasks on made-up data, which corrects those rates for its real shapes.
"""
