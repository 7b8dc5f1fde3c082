"""The names under which a run's results are printed, saved and checked."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from distexec.cli.model_file import Arguments, Model
from distexec.files.array_likes import data_and_mask
from distexec.files.names import distinctly_named
from distexec.report.notices import say_once
from distexec.trace.lazy import LazyArray


def named_results(models: Sequence[Model], returned: Sequence[Any], arguments: Sequence[Arguments]) -> dict[str, Any]:
    """The results, and those of the `arguments` that differ from the models' own, so were changed in place."""
    found = [
        (f"{model.stem}.{name}" if len(models) > 1 else name, real(value))
        for model, result, used in zip(models, returned, arguments)
        for name, value in _of_one_model(result, used, model.arguments)
    ]
    return distinctly_named(found, say_once)


def real(array: Any) -> Any:
    return np.asarray(array) if type(array) is LazyArray else array


def _of_one_model(result: Any, used: Arguments, original: Arguments) -> Iterator[tuple[str, Any]]:
    if not isinstance(result, Mapping):
        parts = result if isinstance(result, (tuple, list)) else [] if result is None else [result]
        result = {f"out{n}": part for n, part in enumerate(parts)}
    results, before = list(_flattened(result)), _by_occurrence(original)
    yield from results
    names, returned = {name for name, _ in results}, {(name, id(value)) for name, value in results}
    for (name, occurrence), array in _by_occurrence(used).items():
        is_new = isinstance(array, np.ndarray) and (name, id(array)) not in returned
        if is_new and not _is_unchanged(array, before.get((name, occurrence))):
            yield f"{name}.argument" if name in names else name, array


def _flattened(named: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    """A name may come more than once."""
    for name, value in named.items():
        if isinstance(value, (tuple, list)) and not all(map(np.isscalar, value)):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            yield from ((f"{name}.{inner}", item) for inner, item in _flattened(value))
        elif value is not None:
            yield str(name), value


def _by_occurrence(arguments: Arguments) -> dict[tuple[str, int], Any]:
    seen: Counter[str] = Counter()
    found = {}
    for name, value in _flattened(arguments):
        seen[name] += 1
        found[name, seen[name]] = value
    return found


def _is_unchanged(array: Any, other: Any) -> bool:
    if type(array) is type(other) is LazyArray and array.cell.value and array.cell.value is other.cell.value:
        return True  # without reading a file
    if not isinstance(other, np.ndarray):
        return False
    (data, mask), (old_data, old_mask) = data_and_mask(array), data_and_mask(other)
    same_mask = mask is old_mask if mask is None or old_mask is None else np.array_equal(mask, old_mask)
    return same_mask and np.array_equal(data, old_data, equal_nan=data.dtype.kind in "fcmM")
