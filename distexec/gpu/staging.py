"""Copies between ordinary memory and a GPU. They pass through pinned slots: cores fill one while another is sent.

The bus takes pinned memory several times faster than the driver copies any other, and pinning the user's own array
would cost more than copying it. This is in C because Python's threads take longer to wake than a megabyte takes to
copy, and because each call into CUDA would have to win the interpreter back from the rank's own tasks.
"""

import ctypes
from collections.abc import Sequence
from ctypes import c_long, c_void_p
from typing import Any

from distexec.graph import Array
from distexec.kernels.compiler import compiler
from distexec.ops.cores import usable_cores

SLOT_BYTES, SLOTS = 8 << 20, 6
_MOST_THREADS = 16

_SOURCE = """
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

enum { PIECE = 32 << 10, WORTH_WAKING = 1 << 20, ALERT_MICROSECONDS = 2000, PATIENT_MICROSECONDS = 200 };
static struct { char *target; const char *source; long bytes; } job;
static atomic_long untaken, unfinished;
static pthread_mutex_t one_job = PTHREAD_MUTEX_INITIALIZER, asleep = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t alarm_bell = PTHREAD_COND_INITIALIZER;
static long helpers;

static int take_pieces(void) {
    int taken = 0;
    for (long left; (left = untaken) > 0;) {
        if (!atomic_compare_exchange_weak(&untaken, &left, left - 1)) continue;
        const long start = (left - 1) * PIECE;
        memcpy(job.target + start, job.source + start, job.bytes - start < PIECE ? job.bytes - start : PIECE);
        unfinished--, taken = 1;
    }
    return taken;
}

static long microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Nobody waits for a helper that has taken no piece, so one that sleeps through a job does no harm. */
static void *help(void *unused) {
    sigset_t all;
    sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, 0);
    for (;;) {
        for (long last = microseconds(); microseconds() - last < ALERT_MICROSECONDS; sched_yield())
            if (take_pieces()) last = microseconds();
        pthread_mutex_lock(&asleep), pthread_cond_wait(&alarm_bell, &asleep), pthread_mutex_unlock(&asleep);
    }
}

static void copy(char *target, const char *source, long bytes, long threads) {
    pthread_mutex_lock(&one_job);
    for (pthread_t thread; helpers + 1 < threads && !pthread_create(&thread, 0, help, 0);) helpers++;
    job.target = target, job.source = source, job.bytes = bytes;
    untaken = unfinished = (bytes + PIECE - 1) / PIECE;
    if (bytes >= WORTH_WAKING) pthread_cond_broadcast(&alarm_bell);
    take_pieces();
    for (const long since = microseconds(); unfinished;)  /* on a busy host, yielding loses a whole time slice */
        if (microseconds() - since > PATIENT_MICROSECONDS) sched_yield();
    pthread_mutex_unlock(&one_job);
}

struct bus {
    int (*send)(char *target, const char *source, size_t bytes, void *stream);
    int (*record)(void *event, void *stream);
    int (*wait)(void *event);
    char *memory;
    void **events;
    long slots, slot_bytes, threads, used;
};

#define TRY(call) if ((status = call)) return status

int kernel(struct bus *bus, int is_upload, char *host, char *gpu, long bytes, void *stream) {
    const long size = bus->slot_bytes, chunks = (bytes + size - 1) / size, first = bus->used;
    const long lead = is_upload ? 0 : bus->slots / 2;  /* of the bus over the cores */
    int status;
    bus->used += chunks;
    for (long n = 0; n < chunks + lead; n++) {
        if (n < chunks) {
            const long slot = (first + n) % bus->slots, start = n * size;
            const long length = bytes - start < size ? bytes - start : size;
            char *pinned = bus->memory + slot * size;
            TRY(bus->wait(bus->events[slot]));
            if (is_upload) copy(pinned, host + start, length, bus->threads);
            TRY(bus->send(is_upload ? gpu + start : pinned, is_upload ? pinned : gpu + start, length, stream));
            TRY(bus->record(bus->events[slot], stream));
        }
        if (!is_upload && n >= lead) {
            const long slot = (first + n - lead) % bus->slots, start = (n - lead) * size;
            TRY(bus->wait(bus->events[slot]));
            copy(host + start, bus->memory + slot * size, bytes - start < size ? bytes - start : size, bus->threads);
        }
    }
    return 0;
}
"""


class _Bus(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("send", "record", "wait", "memory", "events")),
        *((name, c_long) for name in ("slots", "slot_bytes", "threads", "used")),
    )


class Staging:
    def __init__(self, cuda: Any, pinned: int, events: Sequence[int]) -> None:
        """`cuda` is the driver's library, `pinned` the address of the slots, and `events` has one for each."""
        self._cuda, self._events = cuda, (c_void_p * len(events))(*events)
        self._function = compiler().function(_SOURCE)
        used = cuda.cuMemcpyAsync, cuda.cuEventRecord, cuda.cuEventSynchronize
        slots = pinned, ctypes.addressof(self._events), len(events), SLOT_BYTES
        self._bus = _Bus(*(ctypes.cast(f, c_void_p) for f in used), *slots, min(len(usable_cores()), _MOST_THREADS))

    def copy(self, array: Array, address: int, stream: int, is_upload: bool) -> None:
        """Returns when done with the array. An upload may then still be on the stream."""
        host, gpu, nbytes, queue = (
            c_void_p(array.ctypes.data),
            c_void_p(address),
            c_long(array.nbytes),
            c_void_p(stream),
        )
        if self._function is not None:
            status = self._function(ctypes.byref(self._bus), is_upload, host, gpu, nbytes, queue)
        else:  # with no compiler, the driver stages it, on one core
            ends = (gpu, host) if is_upload else (host, gpu)
            status = self._cuda.cuMemcpyAsync(*ends, nbytes, queue) or self._cuda.cuStreamSynchronize(queue)
        if status:
            raise RuntimeError(f"a copy {'to' if is_upload else 'from'} the GPU failed with CUDA's error {status}")
