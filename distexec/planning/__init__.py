"""From a segment to a plan: a verified program for each rank.

In come a segment's structure, the settings of its call, the measured profile, and where earlier segments left their
results. The planner first looks the structure up in the function's cache, and then among saved plans. Otherwise it
rewrites the graph, searches tilings and schedules for the quickest that fits each rank's memory, lowers that to
instructions and verifies them. Nothing here runs a plan, so the same planner forecasts times for a described cluster,
from a trace alone or from the `measurement` of a short run.
After a run it is told the real times, and corrects its profile by them.

All that is slow, so `tiers` first decides from an `estimate` whether a segment has earned it. One that has not gets a
plan for rank 0 from fixed rates, or only a `routine`.
"""
