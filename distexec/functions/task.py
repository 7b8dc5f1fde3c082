"""The user's own function as an operation."""

import functools
import io
import pickle
import re
import sys
from collections.abc import Callable, Sequence
from types import CodeType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from distexec.errors import UsageError
from distexec.functions.basics import DType, numeric
from distexec.graph import WHOLE, Array, ArrayType, Shape, Types, Work
from distexec.ops.call import Call
from distexec.trace.frames import is_users_file
from distexec.trace.lazy import LazyArray
from distexec.trace.patching import original
from distexec.trace.registry import Untraceable, spells
from distexec.trace.tracer import Tracer, current_tracer

_CORES = r"\((?:\w+(?:,\w+)*)?\)(?:,\((?:\w+(?:,\w+)*)?\))*"
_BREADTH = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


def task(signature: str, dtype: Any = None) -> Callable[[Callable[..., Any]], "Task"]:
    """Make a function an operation that is timed, placed, and split over its arguments' leading dimensions.

    `signature` is a gufunc's, such as `"(n,n)->(n)"`. `dtype` is that of the results, or a tuple with one for each;
    by default, the arguments' common type. The function must depend only on its arguments and on what it closes over.
    """
    text = "".join(signature.split()) if isinstance(signature, str) else ""
    if not re.fullmatch(f"{_CORES}->{_CORES}", text):
        raise UsageError(f'task needs a signature such as "(m,n),(n)->(m)", not {signature!r}')
    inputs, outputs = ([re.findall(r"\w+", core) for core in side.split("),")] for side in text.split("->"))
    known = {name for core in inputs for name in core}
    if unknown := [name for core in outputs for name in core if name not in known and not name.isdigit()]:
        raise UsageError(f"in {signature!r}, no argument gives the length of {unknown[0]}: write it as a number")
    dtypes = dtype if isinstance(dtype, tuple) else (dtype,) * len(outputs)
    if len(dtypes) != len(outputs):
        raise UsageError(f"{signature!r} has {len(outputs)} results, but dtype names {len(dtypes)}")
    return lambda function: Task(function, inputs, outputs, [None if d is None else np.dtype(d) for d in dtypes])


class Task:
    """Outside `jit`, it calls its function once for each index of the leading dimensions, as `np.vectorize` does."""

    def __init__(
        self,
        function: Callable[..., Any],
        inputs: list[list[str]],
        outputs: list[list[str]],
        dtypes: list[DType | None],
    ) -> None:
        self.__name__ = type(function).__name__
        functools.update_wrapper(self, function, updated=())
        self.function, self.inputs, self.outputs, self.dtypes = function, inputs, outputs, dtypes

    def __call__(self, *args: Any) -> Any:
        tracer = next((x.cell.tracer for x in args if type(x) is LazyArray), None) or current_tracer()
        return self.run(args) if tracer is None else tracer.call(self, args, {})

    def run(self, args: Sequence[Any], dtypes: Sequence[DType] = ()) -> Any:
        args = [x if type(x) in (int, float, complex) else np.asarray(x) for x in args]
        loops, cores, types = self.shapes(args)
        arrays = [np.broadcast_to(x, loops + core) for x, core in zip(args, cores)]  # and so read-only
        results = [np.empty(t.shape, dtype) for t, dtype in zip(types, dtypes or [t.dtype for t in types])]
        for index in np.ndindex(loops):
            returned = self.function(*[x[index] for x in arrays])
            parts = [returned] if len(results) == 1 else returned
            if not isinstance(parts, (tuple, list)) or len(parts) != len(results):
                raise ValueError(f"task {self.__name__} must return {len(results)} results, as its signature says")
            for result, part, stated in zip(results, parts, self.dtypes):
                result[index] = self._checked(
                    part, result.shape[len(loops) :], result.dtype if stated is None else None
                )
        return results[0][()] if len(results) == 1 else tuple(result[()] for result in results)

    def _checked(self, result: Any, shape: Shape, assumed: DType | None) -> Any:
        if result is None:
            raise ValueError(f"task {self.__name__} returned None")
        array = np.asarray(result)
        if array.shape != shape:
            raise ValueError(f"task {self.__name__} returned shape {array.shape}, but its signature says {shape}")
        if assumed is not None and _BREADTH.get(array.dtype.kind, 4) > _BREADTH.get(assumed.kind, 4):
            raise TypeError(f"task {self.__name__} returned {array.dtype} for {assumed} arguments: give it a dtype=")
        return array if shape else array[()]

    def shapes(self, args: Sequence[Any]) -> tuple[Shape, list[Shape], Types]:
        """The extents of the loops, the arguments' core shapes, and the results' types."""
        if len(args) != len(self.inputs):
            raise TypeError(f"task {self.__name__} takes {len(self.inputs)} arguments, not {len(args)}")
        lengths = {name: int(name) for core in self.inputs + self.outputs for name in core if name.isdigit()}
        leading, cores = [], []
        for x, names in zip(args, self.inputs):
            shape: Shape = getattr(x, "shape", ())
            split = len(shape) - len(names)
            if split < 0 or any(lengths.setdefault(name, n) != n for name, n in zip(names, shape[split:])):
                wanted = ", ".join(f"{name}={lengths[name]}" if name in lengths else name for name in names)
                raise ValueError(f"task {self.__name__} got shape {shape}, which does not end in ({wanted})")
            leading.append(shape[:split])
            cores.append(shape[split:])
        loops = np.broadcast_shapes(*leading)
        common = np.result_type(*(getattr(x, "dtype", x) for x in args))
        types = (
            ArrayType(loops + tuple(lengths[name] for name in names), common if dtype is None else dtype)
            for names, dtype in zip(self.outputs, self.dtypes)
        )
        return loops, cores, tuple(types)


@spells(Task, how="tiled over its leading dimensions", repeatable=False)
def _record(t: Tracer, task: Task, *args: Any) -> Any:
    """The function travels as an operand, so a plan is reused even though what the function closes over has changed."""
    args = tuple(x if type(x) in (int, float, complex) else t.lift(x) for x in args)
    extents, cores, types = task.shapes(args)
    if not all(type.size for type in types):
        raise Untraceable
    loops = tuple(range(len(extents)))
    function = getattr(task, "__qualname__", task.__name__)
    op = Call(
        run_tile,
        keywords=(("dtypes", tuple(numeric(type.dtype) for type in types)),),
        inputs=((WHOLE,), *(loops + (WHOLE,) * len(core) for core in cores)),
        outputs=tuple(loops + (WHOLE,) * len(names) for names in task.outputs),
        types=types,
        cost=Work(f"task {task.__module__}.{function}{_line(task)} {','.join(map(str, cores))}", 1),
        fallible=True,
        label=task.__name__,
    )
    operands = [t.lift(x).stretched(extents + core) for x, core in zip(args, cores)]
    results = [result.unboxed() for result in t.apply_all(op, t.adopt(_pickled(task)), *operands)]
    return results[0] if len(results) == 1 else tuple(results)


def _line(task: Task) -> str:
    """Tells lambdas apart."""
    return f":{task.function.__code__.co_firstlineno}" if task.__name__ == "<lambda>" else ""


def run_tile(pickled: Array, *args: Array, dtypes: Sequence[DType]) -> Any:
    return unpickled(pickled).run(args, dtypes)


def unpickled(pickled: Array) -> Task:
    return _Unpickler(io.BytesIO(pickled.tobytes())).load()  # type: ignore[no-any-return]


def _pickled(task: Task) -> Array:
    """Padded, so that a slightly longer pickle has the same type. Only this rank need have the user's modules."""
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [
        m for m in _users_modules(len(sys.modules)) if m.__name__ in sys.modules and m.__name__ not in registered
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(stream := io.BytesIO()).dump(task)
    except pickle.PicklingError:
        raise Untraceable from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    data = stream.getvalue()
    grain = max(4096, 1 << len(data).bit_length() >> 3)
    return np.frombuffer(data + bytes(-len(data) % grain), np.uint8)


@functools.lru_cache(maxsize=1)
def _users_modules(module_count: int) -> list[ModuleType]:
    """`module_count` only keys the cache, so that they are found again after an import."""
    modules = {vars(m).get("__name__"): m for m in list(sys.modules.values()) if type(m) is ModuleType}
    return [
        m
        for m in modules.values()
        if (path := vars(m).get("__file__") or "").endswith(".py")
        and is_users_file(path)
        and m.__name__.partition(".")[0] != "cloudpickle"  # which may lie anywhere, and cannot pickle itself
    ]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, x: Any) -> Any:
        """cloudpickle drops the name of a function's file, which tracebacks need."""
        if type(x) is not CodeType:
            return super().reducer_override(x)
        build, fields = self.dispatch_table[CodeType](original(x))
        return build, tuple(x.co_filename if type(f) is str and f == "<dynamic-code>" else f for f in fields)


class _Unpickler(pickle.Unpickler):
    """cloudpickle knows a class that came from this process, yet would replace its methods with frozen copies."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if name != "_class_setstate":
            return found
        return lambda cls, state: cls if _is_imported(cls) else found(cls, state)


def _is_imported(cls: type) -> bool:
    return getattr(sys.modules.get(cls.__module__), cls.__name__, None) is cls
