"""Which operations a GPU computes as NumPy does. The planner asks, so this needs no CuPy."""

from distexec.graph import Op, Types


def runs_on_gpu(op: Op, inputs: Types) -> bool:
    return False
