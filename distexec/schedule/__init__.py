"""Deciding where and when tasks run, on plain numbers.

A `Problem` comes in: each task's seconds on each machine, the data between tasks, and the links' prices. A `Schedule`
goes out: a machine and a start for each task. List schedulers (HEFT, CPOP, PEFT, bottom level) and clustering give
first schedules, `auto` improves those by simulated annealing, and `exact` solves a mixed-integer linear program. One
simulator defines the times of them all.
"""

from distexec.schedule.heuristics import heft
from distexec.schedule.problem import Budget, Link, Problem, Schedule
from distexec.schedule.registry import SCHEDULERS, register, solve
from distexec.schedule.simulator import simulate

__all__ = ["SCHEDULERS", "Budget", "Link", "Problem", "Schedule", "heft", "register", "simulate", "solve"]
