"""The `script` command: an ordinary program, run as `python` would run it, as one traced call."""

import argparse
import builtins
import io
import logging
import os
import sys
import traceback
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType, TracebackType
from typing import NoReturn

from distexec.api import session
from distexec.api.jit import Jitted
from distexec.cli import checkpoint, records, reports, timeout
from distexec.cli.destinations import check_destinations
from distexec.cli.outputs import Outputs
from distexec.cli.planning_flags import add_compiler_arguments, add_planning_arguments, settings_of
from distexec.errors import InternalError, UsageError
from distexec.files.temporary import until_exit
from distexec.report.notices import logger
from distexec.report.summary import print_summary
from distexec.trace.hooks import patcher

_OUR_FRAMES = 50
"""At most so many lie under the script and on top of it, and are not to count against its recursion."""
_PATHS = ("stats", "save_plan", "report", "trace", "checkpoint")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "distexec script [FLAGS] FILE.py [ARGS ...]"
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="FILE.py ARGS", help="as after `python`")
    add_compiler_arguments(parser)
    add_planning_arguments(parser)
    parser.add_argument("--quiet", action="store_true", help="add only errors to what the script prints")
    for part in (records, reports, checkpoint, timeout):
        part.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    argv = options.words[options.words[:1] == ["--"] :]
    if not argv:
        raise UsageError("script needs a file to run; see distexec script --help")
    try:
        source = Path(argv[0]).read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read the script {argv[0]}: {error.strerror}") from None
    for name in _PATHS:  # the script may change the working directory
        if getattr(options, name):
            setattr(options, name, os.path.abspath(getattr(options, name)))
    _share_the_streams()
    with timeout.applied(options):
        try:
            return _run(options, _Script(argv, source))
        except (UsageError, InternalError):
            raise
        except BaseException as error:
            return _report(error)


def _run(options: argparse.Namespace, script: "_Script") -> int:
    sources = {"the script": script.path}
    check_destinations(records.destinations(options), {"the profile": options.profile} | sources)
    records.prepare(options)
    step, outputs = Jitted(script, settings_of(options), gather=True, ends_the_process=True), Outputs()
    with (
        reports.applied(options, script.__name__, sources, outputs, shows_progress=False) as watcher,
        checkpoint.applied(options, script.source, script.argv[1:]),
        watcher.watching(step),
    ):
        status = step()
    records.write(options, step, outputs)
    if not options.quiet:
        print_summary(step.stats["seconds"], watcher.latest, sys.__stderr__)
    return status or outputs.status


class _Script:
    def __init__(self, argv: list[str], source: bytes) -> None:
        self.argv, self.source, self.path = argv, source, os.path.join(os.getcwd(), argv[0])
        self.__name__ = os.path.basename(self.path)
        self._code: CodeType = compile(source, self.path, "exec", dont_inherit=True)

    def __call__(self) -> int:
        """Returns the exit status."""
        until_exit().enter_context(patcher.active())  # for the script's other threads, and its handlers at exit
        process = os.getpid()
        try:
            exec(patcher.instrumented(self._code), self._become_main())
            status = 0
        except SystemExit as leaving:
            status = _status_of(leaving)
        except BaseException as error:
            if os.getpid() == process:
                raise
            status = _report(error)
        if os.getpid() != process:
            _end_forked_copy(status)
        return status

    def _become_main(self) -> dict[str, object]:
        module = ModuleType("__main__")
        loader = SourceFileLoader("__main__", self.path)
        vars(module).update(__file__=self.path, __cached__=None, __loader__=loader, __builtins__=builtins)
        vars(module).update({"__annotations__": {}} if sys.version_info < (3, 14) else {})
        self._ours, sys.modules["__main__"] = sys.modules["__main__"], module  # which must not be collected
        sys.argv = list(self.argv)
        sys.setrecursionlimit(sys.getrecursionlimit() + _OUR_FRAMES)
        if not sys.flags.safe_path:
            sys.path[0] = os.path.dirname(os.path.realpath(self.path))
        return vars(module)


def _share_the_streams() -> None:
    """Notices keep out of the script's own logging. Its lines show at once, though a launcher is no terminal."""
    logger.addHandler(logging.StreamHandler())
    logger.propagate = False
    logger.setLevel(logger.getEffectiveLevel())
    if session.current().size > 1 and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)


def _status_of(leaving: SystemExit) -> int:
    if leaving.code is None or isinstance(leaving.code, int):
        return leaving.code or 0
    print(leaving.code, file=sys.stderr)
    return 1


def _report(error: BaseException) -> int:
    """As Python does, and without distexec's frames. Returns the exit status."""
    package, kept = os.path.dirname(os.path.dirname(__file__)) + os.sep, None
    entries = [error.__traceback__]
    while entries[-1] is not None:
        entries.append(entries[-1].tb_next)
    for entry in filter(None, reversed(entries)):
        if not entry.tb_frame.f_code.co_filename.startswith(package):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    try:
        sys.excepthook(type(error), error.with_traceback(kept), kept)
    except SystemExit as leaving:
        return _status_of(leaving)
    except Exception:
        traceback.print_exc()
    return 130 if isinstance(error, KeyboardInterrupt) else 1


def _end_forked_copy(status: int) -> NoReturn:
    """The run's records and its ranks are the parent's to close."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
