"""`distexec COMMAND ...`. Status 1 means that the model, the run or the check failed; 2, a wrong call or set-up."""

import argparse
import gc
import importlib
import logging
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, NoReturn

import distexec
from distexec.cli.outputs import forgiving
from distexec.errors import InternalError, UsageError
from distexec.ops.blas_threads import spinning_briefly
from distexec.report.notices import logger
from distexec.runtime import launcher
from distexec.runtime.garbage import without_collecting


class _Command(NamedTuple):
    """Its code is the module of its name, which is imported only when it is called."""

    purpose: str
    examples: list[str]
    uses_ranks: bool = True


_COMMANDS = {
    "run": _Command(
        "plan and run a model",
        [
            "mpirun -n 4 distexec run model.py --check --repeat 3",
            "mpirun -n 4 distexec run model.py --inputs data.npz --set steps=100 --output results.npz",
            "mpirun -n 4 distexec run model.py --checkpoint state --timeout 3600 --report report.html",
        ],
    ),
    "script": _Command(
        "run an ordinary script as python would, with its NumPy on the ranks",
        [
            "mpirun -n 4 distexec script analysis.py data.h5 --steps 100",
            "mpirun -n 4 distexec script --memory-limit 2GB --report report.html analysis.py",
        ],
    ),
    "explain": _Command(
        "print the rewrites, graph, kernels and placement of a model",
        ["mpirun -n 4 distexec explain model.py", "distexec explain model.py --set n=100 --after trace"],
    ),
    "calibrate": _Command(
        "time these ranks and their links",
        [
            "mpirun -n 4 distexec calibrate --output cluster.json",
            "mpirun -n 4 distexec calibrate model.py --output cluster.json --report curves.html",
        ],
    ),
    "plan": _Command(
        "plan a model for a described cluster, and predict its time",
        [
            "distexec plan model.py --profile cluster.json --output plan.json",
            "distexec plan model.py --profile cluster.json --ranks 1,2,4,8 --measure 10",
        ],
        uses_ranks=False,
    ),
    "schedule": _Command(
        "schedule abstract task graphs",
        [
            "distexec schedule graph.json --output schedule.json",
            "distexec schedule a.json b.json --scheduler exact --seconds 10",
        ],
        uses_ranks=False,
    ),
    "doctor": _Command(
        "check the launcher, the libraries and the ranks", ["mpirun -n 4 distexec doctor", "distexec doctor"]
    ),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")


def _parser(called: str) -> argparse.ArgumentParser:
    def described(description: str, examples: list[str]) -> dict[str, Any]:
        epilog, formatter = "\n  ".join(["examples:", *examples]), argparse.RawDescriptionHelpFormatter
        return {"description": description, "epilog": epilog, "formatter_class": formatter, "allow_abbrev": False}

    examples = [command.examples[0] for command in _COMMANDS.values()]
    parser = _Parser("distexec", **described("Run unchanged NumPy across MPI ranks.", examples))
    parser.add_argument("--version", action="version", version=distexec.__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in _COMMANDS.items():
        subparser = subparsers.add_parser(name, help=command.purpose, **described(command.purpose, command.examples))
        if name == called:
            module = importlib.import_module(f"distexec.cli.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    with nullcontext() if _is_script(arguments) else forgiving("stderr"):
        return _status_of(arguments)


def _is_script(arguments: Sequence[str]) -> bool:
    """Then the standard streams, Ctrl-C and the words after the file are the script's."""
    return list(arguments[:1]) == ["script"]


def _status_of(arguments: Sequence[str]) -> int:
    try:
        if _is_script(arguments):
            return _dispatch(arguments)
        with forgiving("stdout"), _ready_to_be_ended():
            return _dispatch(arguments)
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


def _dispatch(arguments: Sequence[str]) -> int:
    """Only rank 0 reads the call, prints and writes files."""
    with spinning_briefly(), without_collecting():  # or the threads that NumPy starts would slow every rank's imports
        from distexec.api import session
    command, refusal = _COMMANDS.get(arguments[0] if arguments else ""), None
    own_words = arguments[:2] if _is_script(arguments) else arguments
    if {"-h", "--help", "--version"} & set(own_words) or (command and not command.uses_ranks):
        if not launcher.is_first():
            return 0
    else:
        try:
            session.start()  # the other ranks serve here
        except UsageError as error:
            is_doctor = command is _COMMANDS["doctor"]
            if not launcher.is_first():
                # If rank 0 is refused too, mpirun ends the job meanwhile, and so one rank speaks for all.
                time.sleep(0 if launcher.is_srun() else 20 if is_doctor else 3)
                raise UsageError(f"on {socket.gethostname()}: {error}") from None
            if not is_doctor:
                raise
            refusal = error
        finally:
            if _is_script(arguments):
                gc.freeze()  # so that no collection goes through the modules so far, nor the last one at exit
    called = next((word for word in arguments if word in _COMMANDS), "")
    options = _parser(called).parse_args(arguments, argparse.Namespace(refusal=refusal))
    if getattr(options, "quiet", False):
        logger.setLevel(logging.ERROR)
    return int(options.run(options))


@contextmanager
def _ready_to_be_ended() -> Iterator[None]:
    """Ctrl-C ends the process at once, since Python would wait for a kernel to return."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _print_traceback(error: Exception) -> None:
    """With the user's frames only, unless the fault is distexec's."""
    report = traceback.TracebackException.from_exception(error)
    package = os.path.join(os.path.dirname(distexec.__file__), "")
    theirs = [frame for frame in report.stack if not frame.filename.startswith(package)]
    if not isinstance(error, InternalError) and (theirs or hasattr(error, "__notes__")):
        report.stack[:] = theirs
    header = "" if report.stack else "Traceback (most recent call last):\n"
    print(header + "".join(report.format()), end="", file=sys.stderr)
