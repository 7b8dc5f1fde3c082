"""The operations that CuPy's functions do. Where those would not fail as NumPy's do, NumPy has the last word."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from distexec.graph import Op
from distexec.kernels.gpu_support import CUPY_FUNCTIONS, INDEXING, is_gather
from distexec.ops.call import Call
from distexec.ops.elementwise import Iota
from distexec.ops.linalg import Solve
from distexec.ops.reduction import Accumulate

if TYPE_CHECKING:
    from distexec.gpu.device import Device


def run_in_cupy(op: Op, device: Device, *arrays: Any) -> None:
    """The last of the arrays is the result."""
    *inputs, result = arrays
    if _is_ordinary(op, device, inputs):
        try:
            with device.raising_errors():
                result[...] = _computed(op, device.xp, inputs)
            return
        except np.linalg.LinAlgError:
            pass
    run_on_host(op, device, inputs, [result])


def run_on_host(op: Op, device: Device, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
    results = [np.empty(x.shape, x.dtype) for x in outputs]
    with np.errstate(all="ignore"):
        op.run([device.fetched(x) for x in inputs], results)
    for output, result in zip(outputs, results):
        output[...] = device.xp.asarray(result)


def _is_ordinary(op: Op, device: Device, inputs: Sequence[Any]) -> bool:
    """CuPy wraps an index that is out of range, and cuSOLVER promises nothing of infinities and NaN."""
    if not op.can_raise:
        return True
    if isinstance(op, Call) and (is_gather(op) or op.function in INDEXING):
        keywords: dict[str, Any] = dict(op.keywords)
        extents = [inputs[0].shape[axis] for axis in keywords.get("order") or [keywords["axis"]]]
        return all(-n <= int(index.min()) and int(index.max()) < n for index, n in zip(inputs[1:], extents))
    return all(device.xp.isfinite(x).all() for x in inputs)


def _computed(op: Op, xp: Any, inputs: Sequence[Any]) -> Any:
    if isinstance(op, Iota):
        return xp.arange(op.start, op.stop)
    if isinstance(op, Accumulate):
        return xp.cumsum(inputs[0], op.axis, inputs[0].dtype)
    if isinstance(op, Solve):
        return xp.linalg.solve(*inputs)
    assert isinstance(op, Call)
    keywords = {name: value for name, value in op.keywords if name != "mode"}
    function = op.function if is_gather(op) else operator.attrgetter(CUPY_FUNCTIONS[op.function][0])(xp)
    return function(*inputs, **keywords)
