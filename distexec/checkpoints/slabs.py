"""Taking arrays from the ranks and giving them back, also those that rank 0 has no room for."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from distexec.engine.engine import CallRunner, Engine
from distexec.graph import Array, ArrayType, Op, Region, View, Work
from distexec.ops.call import Call
from distexec.trace.frames import Site
from distexec.trace.segment import Segment, StepFailed
from distexec.trace.values import Step, Value

LARGEST_SLAB = 256 << 20


def slab_bytes(engine: Engine) -> int:
    return LARGEST_SLAB if engine.memory_limit is None else min(LARGEST_SLAB, engine.memory_limit // 8)


def fetch(runner: CallRunner, value: Value, reader: Op | None, site: Site) -> Iterator[Array]:
    """A value that is not on rank 0, in C order. It stays where it lies, so that this does not change later plans."""
    for region in _slabs(value.type.shape, max(slab_bytes(runner.engine) // value.type.dtype.itemsize, 1)):
        type = ArrayType(region.shape, value.type.dtype)
        if reader is not None:
            reader.tile((), region).op.run([], [slab := np.empty(*type)])
            yield slab
        else:
            yield _copy_out(runner, value, region, type, site)


def _slabs(shape: tuple[int, ...], elements: int) -> Iterator[Region]:
    dim = next(dim for dim in range(len(shape)) if math.prod(shape[dim + 1 :]) <= elements)
    rows = elements // math.prod(shape[dim + 1 :])
    for index in np.ndindex(shape[:dim]):
        for start in range(0, shape[dim], rows):
            cut = [*((i, i + 1) for i in index), (start, min(start + rows, shape[dim]))]
            yield Region([*cut, *((0, extent) for extent in shape[dim + 1 :])])


def _copy_out(runner: CallRunner, value: Value, region: Region, type: ArrayType, site: Site) -> Array:
    twin, loops = Value(value.type), (tuple(range(len(region))),)
    twin.remote = value.remote
    op = Call(_slab, (("region", region),), loops, loops, (type,), Work("numpy arithmetic", 0))
    step = Step(op, [(twin, View.box(region))], (type,), site, 0)
    slab = Value(type, step)
    try:
        runner.run(Segment([step], [slab], {slab}, {twin}))
    except StepFailed as failure:
        raise failure.unwrap() from None
    assert slab.host is not None
    return slab.host


def _slab(part: Array, region: Region) -> Array:
    """The region gives each slab a plan of its own. One for any offset would need the whole array on one rank."""
    return part


def is_seen_everywhere(engine: Engine, path: Path) -> bool:
    return all(engine.cluster.everywhere(_can_read, path))


def _can_read(worker: object, path: Path) -> bool:
    return os.access(path, os.R_OK)
