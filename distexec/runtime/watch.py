"""A time limit on a rank. When it is up, the rank's lookout says what it was doing, and the job ends."""

import faulthandler
import json
import mmap
import os
import site
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

from distexec.lower.program import Convoy, Instruction, Program, Receive, Run, Send, Wait
from distexec.runtime import lookout
from distexec.runtime.launcher import abort_request
from distexec.runtime.transport import Transport

_LONGEST_NAME = 80


class _Watch:
    def __init__(self, transport: Transport, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self._notes: dict[int, list[bytes]] = {}
        with ExitStack() as stack:
            self._page = self._post_lookout(stack, transport.rank, seconds)
            self._end = self._set_timers(stack, transport, seconds + lookout.GRACE_SECONDS)
            self._cleanup = stack.pop_all()

    def _post_lookout(self, stack: ExitStack, rank: int, seconds: float) -> mmap.mmap:
        shared = stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        shared.write(bytes(lookout.NOTE_BYTES))
        faulthandler.register(lookout.DUMP_STACK, shared, all_threads=False)
        stack.callback(faulthandler.unregister, lookout.DUMP_STACK)
        who, abort = (rank, socket.gethostname(), os.getpid()), abort_request(1)
        orders = lookout.Orders(seconds, self._deadline, *who, shared.fileno(), _library_folders(), abort)
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", lookout.__file__, json.dumps(orders)],
            stdin=subprocess.PIPE,
            pass_fds=[shared.fileno(), abort[0]] if abort else [shared.fileno()],
        )
        stack.callback(stack.enter_context(process).kill)
        return stack.enter_context(mmap.mmap(shared.fileno(), lookout.NOTE_BYTES))

    @staticmethod
    def _set_timers(stack: ExitStack, transport: Transport, seconds: float) -> threading.Timer:
        # The last resort, for when compiled code holds the interpreter on every rank.
        nowhere = stack.enter_context(open(os.devnull, "wb"))  # noqa: SIM115
        faulthandler.dump_traceback_later(seconds + 2, file=nowhere, exit=True)
        stack.callback(faulthandler.cancel_dump_traceback_later)
        # Rank 0 goes first, since each abort adds a banner to the log.
        timer = threading.Timer(seconds + 0.7 * bool(transport.rank), _end_job, [transport])
        timer.daemon = True
        timer.start()
        stack.callback(timer.cancel)
        return timer

    def follow(self, program: Program) -> Iterator[Instruction]:
        if id(program) not in self._notes:
            self._notes[id(program)] = [os.fsencode(note)[: lookout.NOTE_BYTES - 1] + b"\0" for note in _notes(program)]
            weakref.finalize(program, self._notes.pop, id(program))
        page = self._page
        for instruction, note in zip(program.instructions, self._notes[id(program)]):
            page[: len(note)] = note
            yield instruction
        page[0] = 0

    def close(self) -> None:
        if time.monotonic() > self._deadline:
            self._end.join()  # the lookouts have called it a failure
        self._cleanup.close()


_watch: _Watch | None = None


def start_watch(transport: Transport, seconds: float) -> None:
    global _watch
    _watch = _Watch(transport, seconds)


def stop_watch(_worker: object) -> None:
    global _watch
    if _watch is not None:
        _watch.close()
        _watch = None


def watched(program: Program) -> Iterable[Instruction]:
    """Its instructions. Under a time limit, each is noted for the lookout as it is taken."""
    return program.instructions if _watch is None else _watch.follow(program)


def _notes(program: Program) -> list[str]:
    receives = {receive.message: receive for receive in program.instructions if type(receive) is Receive}
    notes, purpose = [], "for the results"
    for instruction in reversed(program.instructions):
        instruction = instruction.tasks[0] if type(instruction) is Convoy else instruction
        if type(instruction) is Run and instruction.source.line:
            name = instruction.op.name
            name = name if len(name) <= _LONGEST_NAME else name[:_LONGEST_NAME] + "..."
            purpose = f"for the task {name} of {instruction.source}"
            notes.append(f"in the task {name} of {instruction.source}")
        elif type(instruction) is Wait:
            receive = receives[instruction.message]
            contents = f"{receive.window.dtype} {receive.window.shape}"
            notes.append(f"waiting for message {receive.tag} from rank {receive.peer}, {contents}, {purpose}")
        elif type(instruction) is Send:
            notes.append(f"sending message {instruction.tag} to rank {instruction.peer}")
        else:
            notes.append(f"preparing {purpose}")
    return notes[::-1]


def _library_folders() -> list[str]:
    package = os.path.dirname(os.path.dirname(__file__))
    folders = package, sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    return [os.path.join(folder, "") for folder in folders]


def _end_job(transport: Transport) -> None:
    if transport.size > 1:
        transport.abort(1)
    os._exit(1)
