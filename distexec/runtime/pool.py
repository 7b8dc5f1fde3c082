"""Memory that is used again, within a call and between calls: fresh pages cost about as much as a pass over them."""

import ctypes
import itertools
import time
import weakref

import numpy as np

from distexec.graph import Array

SMALLEST_POOLED = 128 << 10
"""Bytes. `malloc` reuses anything smaller by itself."""
LARGEST_OWNING_RESULT = 16 << 20
"""Bytes. `malloc` would fetch fresh pages for a larger result at every call, so that comes from the pool too."""
_TINY = 4096
"""Bytes. Up to here a `bytearray` is quicker to make, and to make views of, than an array."""
_PAGE, _OFFSETS = 4096, (1024, 2048, 3072, 512, 1536, 2560, 3584)
"""Blocks start at different places in a page. A load waits for any recent store to the same place in another."""
_LARGEST_REUSED_BY_MALLOC = 31 << 20
_SLACK, _MOST_SPARE = 1.25, 128 << 20
_IDLE_SECONDS = 10
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


class Pool:
    """A block comes back by itself when the last view of it is gone, be that a result's or a pending send's."""

    def __init__(self) -> None:
        # Once glibc has freed a block of some size, it keeps smaller ones for reuse. That spares results their faults.
        np.empty(_LARGEST_REUSED_BY_MALLOC, np.uint8)
        self._free: list[tuple[Array, float]] = []
        self._leases: dict[int, weakref.ref[Array]] = {}
        self._leased = self._most_leased = 0
        self._missed: set[int] = set()
        self._is_standing_down = False
        self._offsets = itertools.cycle(_OFFSETS)
        self.limit: int | None = None
        """Bytes, beyond which it keeps no free block."""

    def take(self, nbytes: int) -> Array | bytearray:
        if nbytes < SMALLEST_POOLED:
            return bytearray(nbytes) if nbytes <= _TINY else np.empty(nbytes, np.uint8)
        block, self._is_standing_down = self._reuse(nbytes), False
        if block is None:
            # Spare blocks pay only if sizes recur. Those of a factorisation shrink and never do.
            limit: float = max(self._most_leased, self._leased + nbytes)
            limit += min((_SLACK - 1) * limit, _MOST_SPARE) if nbytes in self._missed else 0
            self._missed.add(nbytes)
            limit = min(limit, self.limit or limit)
            if self._evict(limit - self._leased - nbytes) > _LARGEST_REUSED_BY_MALLOC < nbytes and _malloc_trim:
                _malloc_trim(0)  # it would keep those pages, and yet take fresh ones for this block
            padded = np.empty(nbytes + nbytes // 64 + _PAGE, np.uint8)  # with room for a halo next time
            block = padded[(next(self._offsets) - padded.ctypes.data) % _PAGE :]
        self._leased += len(block)
        self._most_leased = max(self._most_leased, self._leased)
        # Through a memoryview, so that NumPy takes the lease, not the block, as the base of further views.
        lease = np.frombuffer(block.data, np.uint8, nbytes)
        self._leases[id(block)] = weakref.ref(lease, lambda _: self._give_back(block))
        return lease

    def _reuse(self, nbytes: int) -> Array | None:
        for n in reversed(range(len(self._free))):  # the latest is the likeliest to be in cache
            if nbytes <= len(self._free[n][0]) <= _SLACK * nbytes:
                return self._free.pop(n)[0]
        return None

    def _evict(self, most_kept: float) -> int:
        """The oldest free blocks. Returns the bytes of those that stay with `malloc`."""
        evicted = []
        while self._free and sum(len(free) for free, _ in self._free) > most_kept:
            evicted.append(len(self._free.pop(0)[0]))
        return sum(nbytes for nbytes in evicted if nbytes <= _LARGEST_REUSED_BY_MALLOC)

    def _give_back(self, block: Array) -> None:
        del self._leases[id(block)]
        self._leased -= len(block)
        if not self._is_standing_down:
            self._free.append((block, time.monotonic()))

    def stand_down(self) -> None:
        """Keep no block until one is asked for again. A library is about to allocate, and can use none of them."""
        self._free, self._is_standing_down = [], True

    def trim(self) -> None:
        """Let go of what has not been needed for a while."""
        while self._free and time.monotonic() - self._free[0][1] > _IDLE_SECONDS:
            self._free.pop(0)
            self._missed.clear()
            self._most_leased = self._leased + sum(len(free) for free, _ in self._free)
