"""`memcpy` on several cores. It is in C because Python's threads take longer to wake than a megabyte takes to copy."""

import ctypes
from collections.abc import Callable
from functools import cache

from distexec.kernels.compiler import compiler
from distexec.ops.threads import usable_cores

MOST_THREADS = 12

_SOURCE = """
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

enum { PIECE = 64 << 10, WORTH_WAKING = 1 << 20, ALERT_MICROSECONDS = 2000 };
static struct { char *target; const char *source; long bytes; } job;
static atomic_long untaken, unfinished;
static pthread_mutex_t one_job = PTHREAD_MUTEX_INITIALIZER, asleep = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t alarm_bell = PTHREAD_COND_INITIALIZER;
static int helpers;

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

/* Nobody waits for a helper that has taken no piece, so one that sleeps through a call does no harm. */
static void *help(void *unused) {
    sigset_t all;
    sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, 0);
    for (;;) {
        for (long last = microseconds(); microseconds() - last < ALERT_MICROSECONDS; sched_yield())
            if (take_pieces()) last = microseconds();
        pthread_mutex_lock(&asleep), pthread_cond_wait(&alarm_bell, &asleep), pthread_mutex_unlock(&asleep);
    }
}

int kernel(char *target, const char *source, long bytes, int threads) {
    pthread_mutex_lock(&one_job);
    for (pthread_t thread; helpers + 1 < threads && !pthread_create(&thread, 0, help, 0);) helpers++;
    job.target = target, job.source = source, job.bytes = bytes;
    untaken = unfinished = (bytes + PIECE - 1) / PIECE;
    if (bytes >= WORTH_WAKING) pthread_cond_broadcast(&alarm_bell);
    take_pieces();
    while (unfinished) sched_yield();
    return pthread_mutex_unlock(&one_job);
}
"""


@cache
def copier() -> Callable[[int, int, int], object]:
    """Takes the target's address, the source's, and the bytes. With no compiler, it has one core."""
    function, threads = compiler().function(_SOURCE), min(len(usable_cores()), MOST_THREADS)
    if function is None:
        return ctypes.memmove
    address, count = ctypes.c_void_p, ctypes.c_long
    return lambda target, source, nbytes: function(address(target), address(source), count(nbytes), threads)
