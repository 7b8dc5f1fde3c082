"""Prints, as JSON, the public names of the distexec that it imports, with their parameters."""

import inspect
import json

import distexec
import distexec.schedule
from distexec.schedule.taskgraph import read_task_graphs


def parameters(x):
    if not callable(x) or (isinstance(x, type) and issubclass(x, Exception)):
        return []
    return [
        {"name": p.name, "kind": p.kind.name, "default": None if p.default is p.empty else repr(p.default)}
        for p in inspect.signature(x).parameters.values()
    ]


def public():
    found = {f"{m.__name__}.{name}": getattr(m, name) for m in (distexec, distexec.schedule) for name in m.__all__}
    step = distexec.jit(lambda x: x)
    found |= {f"distexec.jit().{name}": getattr(step, name) for name in ("graph", "map", "stats")}
    found["distexec.schedule.taskgraph.read_task_graphs"] = read_task_graphs
    return {name: parameters(x) for name, x in found.items()}


if __name__ == "__main__":
    print(json.dumps(public()))
