"""Deciding where and when tasks run, on plain numbers."""

from distexec.schedule.heuristics import heft
from distexec.schedule.problem import Budget, Link, Problem, Schedule
from distexec.schedule.registry import SCHEDULERS, register, solve
from distexec.schedule.simulator import simulate

__all__ = ["SCHEDULERS", "Budget", "Link", "Problem", "Schedule", "heft", "register", "simulate", "solve"]
