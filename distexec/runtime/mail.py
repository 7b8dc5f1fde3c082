"""The messages of one exchange, whose number and sizes are known only as it runs."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from distexec.graph import Array, ArrayType
from distexec.lower.program import EXCHANGE_TAG
from distexec.runtime.transport import Request, Transport, wait_until


class Mail:
    """Implements `ops.exchange.Mail`."""

    def __init__(self, transport: Transport, is_complete: bool) -> None:
        self.is_complete, self._transport = is_complete, transport
        self.error: Exception | None = None
        self.sending: list[Request] = []
        self.sent_bytes, self.waited = 0, 0.0
        self._own: deque[Array | None] = deque()

    def send(self, array: Array | None, type: ArrayType, peer: int) -> None:
        if peer == self._transport.rank:
            self._own.append(array)
        elif array is None:
            self.sending.append(self._transport.send_nothing(type.nbytes, peer, EXCHANGE_TAG))
        else:
            self.sending.append(self._transport.send(array, peer, EXCHANGE_TAG))
            self.sent_bytes += array.nbytes

    def receive(self, expected: Sequence[tuple[ArrayType, int]]) -> list[Array | None]:
        arrays: list[Array | None] = []
        requests: dict[int, Request] = {}
        for number, (type, peer) in enumerate(expected):
            if peer == self._transport.rank:
                arrays.append(self._own.popleft())
            else:
                arrays.append(landing := np.empty(*type))
                requests[number] = self._transport.receive(landing, peer, EXCHANGE_TAG)
        start = time.perf_counter()
        for number, request in requests.items():
            wait_until(request.is_done)
            arrays[number] = None if request.is_empty else arrays[number]
        self.waited += time.perf_counter() - start
        self.is_complete &= all(array is not None for array in arrays)
        return arrays

    @contextmanager
    def attempting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.error, self.is_complete = self.error or error, False
