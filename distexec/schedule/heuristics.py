"""List schedulers: each takes the tasks in some order, and places each for good."""

from distexec.schedule.problem import Problem, Schedule
from distexec.schedule.ranks import by_falling_rank, upward_ranks
from distexec.schedule.timetable import Timetable


def heft(problem: Problem) -> Schedule:
    """Heterogeneous Earliest Finish Time (Topcuoglu, Hariri and Wu, 2002): by upward rank, wherever it ends first."""
    timetable = Timetable(problem)
    for task in by_falling_rank(upward_ranks(problem)):
        timetable.place(task)
    return timetable.schedule()
