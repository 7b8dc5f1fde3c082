"""What the pool keeps."""

import tracemalloc
import weakref

from distexec.runtime.pool import Pool

MB = 1 << 20


def test_blocks_of_shrinking_sizes_take_no_more_than_the_most_that_was_in_use():
    pool = Pool()
    tracemalloc.start()
    try:
        held = pool.take(40 * MB)
        for size in (30, 22, 16, 12, 9):
            held = pool.take(size * MB)
        assert len(held) == 9 * MB
        assert tracemalloc.get_traced_memory()[1] < 1.03 * 70 * MB
    finally:
        tracemalloc.stop()


def test_spare_blocks_are_bounded_however_much_is_in_use():
    pool = Pool()
    tracemalloc.start()
    try:
        held = [pool.take(2000 * MB)]  # never touched
        for size in (400, 300, 400, 300):
            pool.take(size * MB)
        assert len(held[0]) == 2000 * MB and tracemalloc.get_traced_memory()[1] < 1.03 * 2528 * MB
    finally:
        tracemalloc.stop()


def test_sizes_that_recur_get_their_blocks_back():
    pool, seen = Pool(), []
    for _ in range(4):
        seen.append([pool.take(size * MB).base.obj.base for size in (10, 2)])
    assert all(now is before for now, before in zip(seen[-1], seen[-2]))


def test_a_pool_that_stands_down_keeps_nothing_until_it_is_asked_again():
    pool = Pool()
    held, idle = pool.take(MB), weakref.ref(pool.take(2 * MB).base.obj.base)
    returned = weakref.ref(held.base.obj.base)
    pool.stand_down()
    del held
    assert idle() is None and returned() is None
    assert weakref.ref(pool.take(MB).base.obj.base)() is not None
