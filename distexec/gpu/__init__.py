"""Running programs on GPUs, through CuPy.

To the planner a GPU is one more rank, so a lowered `Program` comes in and an `Outcome` goes out. The first rank of
each host drives its GPUs. `translation` turns a program, once, into kernel launches and library calls, and batches
launches for replay as CUDA graphs. `executor` queues those as far ahead as messages allow, and `relay` passes the
messages through the driving rank. `discovery` finds the GPUs, and `calibration` times them.
"""
