"""The `schedule` command, and the task graphs that it reads."""

import argparse
import json
from pathlib import Path
from typing import Any

import pytest

from distexec.cli import schedule as command
from distexec.errors import UsageError

MACHINES = [{"name": "slow"}, {"name": "fäst", "speed": 2}]
LINK = {"between": ["slow", "fäst"], "bandwidth": 4, "latency": 1}
GRAPH = {
    "machines": MACHINES,
    "links": [LINK],
    "tasks": [{"name": "c", "work": 0}, {"name": "b", "work": 20}, {"name": "a", "time": {"slow": 3}}],
    "edges": [{"from": "a", "to": "b", "bytes": 8}, {"from": "b", "to": "c", "bytes": 0}],
}


def write(path: Path, encoding: str = "utf-8", **changes: object) -> Path:
    path.write_text(json.dumps(GRAPH | changes, ensure_ascii=False), encoding)
    return path


def run(*arguments: object) -> None:
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    assert command.run(parser.parse_args(map(str, arguments))) == 0


def scheduled(*graphs: Path) -> Any:
    output = graphs[0].with_name("schedule.json")
    run(*graphs, "--output", output, "--scheduler", "heft")
    return json.loads(output.read_text())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_a_graph_is_scheduled(tmp_path: Path, encoding: str) -> None:
    result = scheduled(write(tmp_path / "graph.json", encoding))
    assert result["makespan"] == 16
    assert result["tasks"] == [
        {"name": "a", "machine": "slow", "start": 0, "end": 3},
        {"name": "b", "machine": "fäst", "start": 6, "end": 16},
        {"name": "c", "machine": "fäst", "start": 16, "end": 16},
    ]


def test_without_output_the_schedule_is_printed(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    run(write(tmp_path / "graph.json"), "--scheduler", "exact")
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].split() == ["a", "slow", "0", "3"]
    assert lines[-1] == "exact: makespan 16 for 3 tasks on 2 of 2 machines, proved optimal"


def test_several_graphs_share_the_machines(tmp_path: Path) -> None:
    one, two = write(tmp_path / "one.json"), write(tmp_path / "two.json", machines=MACHINES[::-1])
    result = scheduled(one, two)
    assert {task["name"] for task in result["tasks"]} == {f"{s}.{name}" for s in ("one", "two") for name in "abc"}
    assert result["makespan"] == 26
    with pytest.raises(UsageError, match="rename one file"):
        scheduled(one, one)
    with pytest.raises(UsageError, match=r"two.json: links joins 'slow' and 'fäst' otherwise than .*one.json"):
        scheduled(one, write(two, links=[LINK | {"latency": 2}]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edges": [{"from": a, "to": b, "bytes": 1} for a, b in ("ab", "bc", "cb")]}, "cycle, 'c' -> 'b' -> 'c'"),
        ({"edges": [{"from": "a", "to": "z", "bytes": 1}]}, "edges[0].to names the unknown task 'z'"),
        ({"edges": [{"from": "a", "to": "b"}]}, "edges[0] ('a' -> 'b') has no \"bytes\""),
        ({"links": []}, "no link between 'slow' and 'fäst'"),
        ({"links": [LINK | {"bandwidth": 0}]}, "links[0].bandwidth must be above 0"),
        ({"links": [LINK, LINK | {"latency": 2}]}, "links[1] contradicts"),
        ({"machines": []}, "machines is empty"),
        ({"machines": [MACHINES[0], {"name": "fäst", "Speed": 2}]}, 'has "Speed" but no "speed"'),
        ({"tasks": [{"name": "a", "time": {"slow": -1}}], "edges": []}, "tasks[0] ('a').time.slow is negative"),
        ({"tasks": [{"name": "a", "time": {"sloe": 1}}], "edges": []}, "unknown machine 'sloe'; did you mean 'slow'?"),
        ({"tasks": [{"name": "a", "work": float("nan")}], "edges": []}, "work must be a finite number"),
        ({"tasks": [{"name": "a", "work": True}], "edges": []}, "work must be a finite number, not true"),
        ({"tasks": [{"name": "a"}], "edges": []}, 'neither "work" nor "time"'),
        ({"tasks": [{"name": "a", "work": 1}] * 2}, "tasks[1] repeats the name 'a'"),
        ({"tasks": {}}, "tasks must be a list"),
    ],
)
def test_a_bad_field_is_named(tmp_path: Path, changes: dict[str, Any], message: str) -> None:
    path = write(tmp_path / "graph.json", **changes)
    with pytest.raises(UsageError) as error:
        run(path)
    assert str(error.value).startswith(f"{path}: ")
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "is empty"), ('{\n"a": }', "line 2, column 6"), ("[]", "must be an object"), ('{"a":1,"a":2}', "two values")],
)
def test_a_bad_file_is_named(tmp_path: Path, text: str, message: str) -> None:
    (path := tmp_path / "graph.json").write_text(text)
    with pytest.raises(UsageError, match=message):
        run(path)


def test_the_graph_is_not_overwritten(tmp_path: Path) -> None:
    path = write(tmp_path / "graph.json")
    with pytest.raises(UsageError, match="would overwrite"):
        run(path, "--output", path)
