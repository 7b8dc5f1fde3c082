"""`distexec COMMAND ...`. Status 1 means that the model, the run or the check failed; 2, a wrong call or set-up."""

import argparse
import os
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

import distexec
from distexec.api import session
from distexec.cli import calibrate, doctor, explain, plan, run, schedule
from distexec.errors import InternalError, UsageError

_COMMANDS = {
    "run": (run, "plan and run a model"),
    "explain": (explain, "print the rewrites, graph, kernels and placement of a model"),
    "calibrate": (calibrate, "time these ranks and their links"),
    "plan": (plan, "plan a model for a described cluster, and predict its time"),
    "schedule": (schedule, "schedule abstract task graphs"),
    "doctor": (doctor, "check the launcher, the libraries and the ranks"),
}

_EXAMPLES = """examples:
  mpirun -n 4 python -m distexec run model.py --check --repeat 3
  mpirun -n 4 python -m distexec run model.py --inputs data.npz --set steps=100 --output results.npz
  python -m distexec explain model.py"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "distexec",
        description="Run unchanged NumPy across MPI ranks.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=distexec.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module, purpose) in _COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        session.start()  # the other ranks serve here, so that only rank 0 reads the call, prints and writes files
        options = _parser().parse_args(arguments)
        return int(options.run(options))
    except UsageError as error:
        print(f"distexec: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        _print_traceback(error)
        return 1


def _print_traceback(error: Exception) -> None:
    """With the user's frames only, unless the fault is distexec's."""
    report = traceback.TracebackException.from_exception(error)
    package = os.path.join(os.path.dirname(distexec.__file__), "")
    theirs = [frame for frame in report.stack if not frame.filename.startswith(package)]
    if not isinstance(error, InternalError) and (theirs or hasattr(error, "__notes__")):
        report.stack[:] = theirs
    header = "" if report.stack else "Traceback (most recent call last):\n"
    print(header + "".join(report.format()), end="", file=sys.stderr)
