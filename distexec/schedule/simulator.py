"""The one model of time, which every scheduler's result agrees with."""

from collections.abc import Sequence

from distexec.schedule.problem import Problem, Schedule


def simulate(problem: Problem, machine: Sequence[int], order: Sequence[int]) -> Schedule:
    """Time the tasks, given each one's machine and a topological order of them all.

    A task starts once its machine is free and all its data have arrived. It first receives those that its machine
    does not hold yet, and then computes. Sending costs the sender nothing, and messages do not delay each other.
    """
    seconds, inputs, links, copies = problem.seconds, problem.inputs, problem.links, problem.copies
    start = [0.0] * len(machine)
    end = [0.0] * len(machine)
    free = [0.0] * len(links)
    received: list[set[int]] = [set() for _ in links]
    for task in order:
        here = machine[task]
        ready, busy, held = free[here], seconds[task][here], received[here]
        for datum, source, size in inputs[task]:
            there = machine[source]
            if there == here or datum in held or here in copies.get(datum, ()):
                continue
            held.add(datum)
            latency, wire, overhead, copy = links[there][here]
            busy += overhead + size * copy
            arrival = end[source] + latency + size * wire
            if arrival > ready:
                ready = arrival
        start[task] = ready
        end[task] = free[here] = ready + busy
    return Schedule(machine, start, end, order)
