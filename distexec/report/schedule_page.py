"""The page of `schedule --report`. Times are in the task graph's own unit."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from distexec.report import sections
from distexec.report.advice import Finding
from distexec.report.critical_path import arrival, critical_tasks
from distexec.report.gantt import PALETTE, Group, colours_of, gantt_chart
from distexec.report.page import Destination, element, headline_figures, section, side_by_side, table, write_page
from distexec.report.timeline import Label, Timeline
from distexec.report.wording import counted, share, shortened
from distexec.schedule import Schedule
from distexec.schedule.taskgraph import TaskGraph

_FULL = 0.9


def write_schedule_page(path: Destination, title: str, graph: TaskGraph, schedule: Schedule, scheduler: str) -> None:
    problem, machine, start, end = graph.problem, schedule.machine, schedule.start, schedule.end
    timeline = Timeline()
    kinds: dict[Group, float] = defaultdict(float)
    busy, counts = [0.0] * len(graph.machines), [0] * len(graph.machines)
    links: dict[tuple[int, int], tuple[float, int]] = defaultdict(lambda: (0.0, 0))
    for task in schedule.order:
        here, kind = machine[task], _kind(graph.tasks[task])
        timeline.add_bar(here, start[task], end[task], Label(graph.tasks[task], kind))
        kinds[kind] += end[task] - start[task]
        busy[here] += end[task] - start[task]
        counts[here] += 1
        for _, source, nbytes in problem.inputs[task]:
            if (there := machine[source]) != here:
                timeline.messages.add(
                    there, end[source], here, arrival(problem, schedule, source, task, nbytes), nbytes
                )
                links[there, here] = links[there, here][0] + nbytes, links[there, here][1] + 1
    critical = critical_tasks(problem, schedule)
    for task in critical:
        timeline.path.add(machine[task], start[task], end[task], task == critical[-1])

    makespan = schedule.makespan
    figures = {"makespan": f"{makespan:.6g}"}
    if schedule.lower_bound:
        figures["lower bound"] = f"{schedule.lower_bound:.6g}"
    figures |= {"tasks": f"{len(graph.tasks):,}", "machines used": f"{sum(map(bool, counts))} of {len(counts)}"}
    rows = []
    for name, count, time in zip(graph.machines, counts, busy):
        bar = sections.stacked_bar([("", PALETTE[0], time)], makespan)
        rows.append([name, f"{count:,}", element("div", f"{time:.6g} · {share(time, makespan)}", bar)])
    caption = f"Tasks whose names differ only in their numbers have one colour. {sections.HOW_TO_ZOOM}"
    drawn = gantt_chart({"Scheduled": timeline}, graph.machines, colours_of(kinds), unit="", fixed={})
    write_page(
        path,
        title,
        f"Scheduled by {scheduler}. Every time here is simulated, in the task graph's own unit.",
        headline_figures(figures | {"busy": share(sum(busy), makespan * len(busy))}),
        section("Why is it not shorter?", "", sections.findings_list(list(_findings(graph, schedule, critical, busy)))),
        section("Timeline", caption, drawn),
        side_by_side(
            section("Machines", "", table(["machine", "tasks", "busy"], rows)),
            sections.traffic_section(graph.machines, links, "machines"),
        ),
    )


def _kind(name: str) -> str:
    return re.sub(r"[\d_\W]*\d[\d_\W]*", " ", name).strip() or "task"


def _findings(
    graph: TaskGraph, schedule: Schedule, critical: Sequence[int], busy: Sequence[float]
) -> Iterator[Finding]:
    makespan, start, end = schedule.makespan, schedule.start, schedule.end
    if not makespan:
        yield Finding(0, "Nothing takes any time.", "")
        return
    if sum(busy) > _FULL * makespan * len(busy):
        headline = f"The machines are busy for {share(sum(busy), makespan * len(busy))} of the time."
        yield Finding(makespan, headline, "So the amount of work is the limit: more or quicker machines would help.")
    computing = sum(end[task] - start[task] for task in critical)
    longest = max(critical, key=lambda task: end[task] - start[task])
    yield Finding(
        computing,
        f"The critical path has {counted(len(critical), 'task')}, which take {share(computing, makespan)} of the time.",
        f"Each waits for the one before, for its data or for its machine. The longest is "
        f"{shortened(graph.tasks[longest])}, which takes {end[longest] - start[longest]:.6g}.",
    )
    delays: dict[tuple[str, ...], float] = defaultdict(float)
    for a, b in pairwise(critical):
        if start[b] > end[a]:
            delays[tuple(sorted(graph.machines[schedule.machine[task]] for task in (a, b)))] += start[b] - end[a]
    if delays:
        (first, second), worst = max(delays.items(), key=lambda item: item[1])
        why = f"The link between {first} and {second} costs most, {worst:.6g}."
        yield Finding(worst, f"Messages on that path take {share(sum(delays.values()), makespan)}.", why)
    if not schedule.gap:
        yield Finding(0, "No schedule is shorter.", "This one is proved optimal.")
    elif schedule.lower_bound:
        why = "The bound may not be within reach. --seconds lets auto and exact search for longer."
        yield Finding(0, f"A better schedule could save at most {schedule.gap:.1%}.", why)
