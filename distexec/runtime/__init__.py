"""Running programs on ranks.

Each rank's `Program` and its inputs come in. Results stay in the ranks' stores, and an `Outcome` of times and any
error goes back. Rank 0 sends commands through `Cluster`, and the others serve them in `worker`. `executor` interprets
the instructions in order, with memory from a pool and non-blocking messages over a `Transport`, of which `mpi` is the
real one. Under a time limit, `lookout` is a watchdog process that says where a rank was.
"""
