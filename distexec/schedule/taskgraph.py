"""Abstract task graphs: from JSON files to a problem, and from its schedule back to names."""

import os
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import combinations
from math import inf
from pathlib import Path

from distexec.errors import UsageError
from distexec.files.fields import Field, read_json
from distexec.schedule.problem import Link, Problem, Schedule

MAX_SECONDS = 1e290  # so that sums of times stay finite


@dataclass(frozen=True)
class TaskGraph:
    """A problem, with the names of its tasks and machines."""

    problem: Problem
    tasks: Sequence[str]
    machines: Sequence[str]

    def describe(self, schedule: Schedule) -> dict[str, object]:
        """The schedule, ready for `json.dumps`."""
        tasks = [
            {
                "name": self.tasks[task],
                "machine": self.machines[schedule.machine[task]],
                "start": schedule.start[task],
                "end": schedule.end[task],
            }
            for task in schedule.order
        ]
        return {"makespan": schedule.makespan, "lower_bound": schedule.lower_bound, "tasks": tasks}


@dataclass(frozen=True)
class _Network:
    machines: dict[str, int]
    speeds: list[float]
    links: list[list[Link]]


def read_task_graphs(*paths: str | os.PathLike[str]) -> TaskGraph:
    """One problem from one or more files that describe the same machines. Several name their tasks `STEM.NAME`."""
    roots = [read_json(Path(path)) for path in paths]
    network = _read_network(roots[0])
    for root in roots[1:]:
        _check_same_network(root, network, roots[0].file)
    numbers: dict[str, int] = {}
    seconds: list[Sequence[float]] = []
    needs: list[range] = []
    producer: list[int] = []
    nbytes: list[float] = []
    for root in roots:
        prefix = f"{root.file.stem}." if len(roots) > 1 else ""
        tasks = root["tasks"].items()
        names = _number_by_name(tasks)
        inputs = _read_edges(root, names, network)
        labels = [prefix + name for name in names]
        for task in _topological_order(root, list(names), inputs):
            if labels[task] in numbers:
                raise UsageError(f"{root.file}: an earlier file has a task {labels[task]!r} too; rename one file")
            numbers[labels[task]] = len(numbers)
            seconds.append(_read_seconds(tasks[task], network))
            needs.append(range(len(producer), len(producer) + len(inputs[task])))  # each edge is a message of its own
            producer += [numbers[labels[source]] for source, _ in inputs[task]]
            nbytes += [size for _, size in inputs[task]]
    return TaskGraph(Problem(seconds, needs, producer, nbytes, network.links), list(numbers), list(network.machines))


def _number_by_name(entries: list[Field]) -> dict[str, int]:
    numbers: dict[str, int] = {}
    for number, entry in enumerate(entries):
        name = entry["name"].text()
        if numbers.setdefault(name, number) != number:
            entry.fail(f"repeats the name {name!r} of {entries[numbers[name]].path}; rename one")
        entry.path += f" ({name!r})"
    return numbers


def _read_network(root: Field) -> _Network:
    entries = root["machines"].items()
    if not entries:
        root["machines"].fail("is empty; add a machine")
    machines = _number_by_name(entries)
    found: dict[tuple[int, int], Link] = {}
    for entry in root.get("links", []).items():
        ends = entry["between"].items()
        if len(ends) != 2:
            entry["between"].fail(f"must name two machines, not {len(ends)}")
        a, b = (end.look_up(machines, "machine") for end in ends)
        link = Link(entry.get("latency", 0.0).number(), 1 / entry["bandwidth"].number(positive=True))
        if max(link) > MAX_SECONDS:
            entry.fail("is too slow to compute with; use other units")
        if found.get((a, b), link) != link:
            entry.fail(f"contradicts an earlier link between {ends[0].value!r} and {ends[1].value!r}; remove one")
        found[a, b] = found[b, a] = link
    for first, second in combinations(machines, 2):
        if (machines[first], machines[second]) not in found:
            root.get("links", []).fail(f"has no link between {first!r} and {second!r}; every two machines need one")
    links = [[Link(0.0, 0.0) if a == b else found[a, b] for b in machines.values()] for a in machines.values()]
    return _Network(machines, [entry.get("speed", 1.0).number(positive=True) for entry in entries], links)


def _check_same_network(root: Field, network: _Network, first_file: Path) -> None:
    other = _read_network(root)
    cure = "graphs that are scheduled together need the same machines and links"
    for name in sorted(other.machines.keys() ^ network.machines.keys()):
        root["machines"].fail(f"and those of {first_file} do not both have {name!r}; {cure}")
    for name, a in other.machines.items():
        b = network.machines[name]
        if other.speeds[a] != network.speeds[b]:
            root["machines"].fail(f"gives {name!r} another speed than {first_file}; {cure}")
        for peer, link in zip(other.machines, other.links[a]):
            if link != network.links[b][network.machines[peer]]:
                root["links"].fail(f"joins {name!r} and {peer!r} otherwise than {first_file}; {cure}")


def _read_seconds(task: Field, network: _Network) -> Sequence[float]:
    if "time" in task:
        times = task["time"].members()
        if not times:
            task["time"].fail("is empty; give a time on at least one machine")
        seconds = [inf] * len(network.machines)
        for name, time in times.items():
            seconds[Field(name, task.file, time.path).look_up(network.machines, "machine")] = time.number()
        longest = max(time.number() for time in times.values())
    elif "work" in task:
        work = task["work"].number()
        seconds = [work / speed for speed in network.speeds]
        longest = max(seconds)
    else:
        task.fail('has neither "work" nor "time"; add one')
    if longest > MAX_SECONDS:
        task.fail("takes too long to compute with; use other units")
    return array("d", seconds)  # a quarter of a list's memory


def _read_edges(root: Field, tasks: dict[str, int], network: _Network) -> list[list[tuple[int, float]]]:
    """By task: its producers, each with the bytes that it sends."""
    slowest = max(link.wire for row in network.links for link in row)
    inputs: list[list[tuple[int, float]]] = [[] for _ in tasks]
    for edge in root.get("edges", []).items():
        source, target = edge["from"].look_up(tasks, "task"), edge["to"].look_up(tasks, "task")
        edge.path += f" ({edge['from'].value!r} -> {edge['to'].value!r})"
        size = edge["bytes"].number()
        if size * slowest > MAX_SECONDS:
            edge.fail("takes too long to compute with; use other units")
        inputs[target].append((source, size))
    return inputs


def _topological_order(root: Field, names: list[str], inputs: list[list[tuple[int, float]]]) -> list[int]:
    producers = {task: [source for source, _ in edges] for task, edges in enumerate(inputs)}
    try:
        return list(TopologicalSorter(producers).static_order())
    except CycleError as error:
        cycle = [repr(names[task]) for task in error.args[1]]
        shown = cycle if len(cycle) <= 12 else [*cycle[:8], "...", *cycle[-3:]]
        root["edges"].fail(f"form a cycle, {' -> '.join(shown)}; remove one of them")
