"""Instrumented code does what it did, in every construct of the language."""

import asyncio
import contextlib
import functools
import sys
import traceback

import pytest
from reference import traced


def calls(a=1, /, b=2, *rest, c=3, **more):
    def inner(*args, **keywords):
        return args, keywords

    b = [a + n for n in range(b)]
    return inner(a, *rest, c=c), inner(*iter(b), **more), inner(inner() if a else 0, k=(a or b)), ["x", "y"]


def operators():
    items, table = list(range(9)), {}
    items[1:3], table["k"] = items[::-4], items[-1]
    items[0] += table["k"] ** len(items)
    del items[len(table)], items[:1]
    return items, 0 < len(items) <= table["k"], len(table) in items, -items[0] not in table


def decorators_and_classes():
    def twice(function):
        return functools.wraps(function)(lambda *args: 2 * function(*args))

    class Base:
        def value(self, n):
            return n

    class Derived(Base):
        offset = len("ab")

        @twice
        @functools.cache  # noqa: B019
        def value(self, n):
            return super().value(n) + self.offset

    return Derived().value(3), sorted(locals())


def exceptions(log=None):
    log = []
    for n in range(4):
        try:
            with contextlib.suppress(KeyError), contextlib.nullcontext(n) as m:
                log.append([1 // (n - 1), {0: 0}[m]])
                assert m, str(m)
        except ZeroDivisionError:
            log.append(traceback.extract_tb(sys.exception().__traceback__)[-1][1:])
            continue
        except AssertionError as error:
            log.append(type(error))
        finally:
            log.append(n)
    try:
        raise ExceptionGroup("two", [KeyError(), ValueError()])
    except* KeyError:
        log.append("key")
    except* ValueError:
        log.append("value")
    with contextlib.nullcontext():
        for item in log:
            return [*log, item]


def generators():
    def inner(n):
        try:
            return (yield n * n) + n
        except KeyError:
            yield "thrown"

    def outer():
        yield max((yield from inner(2)), 0)
        yield from inner(3)

    running = outer()
    return next(running), running.send(5), next(running), running.throw(KeyError())


def coroutines():
    async def numbers(n):
        for k in range(n):
            yield await asyncio.sleep(0, k + n)

    async def main():
        async with contextlib.AsyncExitStack():
            return max(await asyncio.sleep(0, 1), *[k async for k in numbers(3)])

    return asyncio.run(main())


def patterns(point=(1, [2, 3])):
    match point:
        case (x, [y, *others]) if abs(x) < y:
            return f"{x!r:>{y}} {others}", {k: v for k, v in zip(others, point) if (last := k)}, last


def recursion(depth=900):
    return depth and 1 + recursion(depth - 1)


@pytest.mark.parametrize(
    "function", [calls, operators, decorators_and_classes, exceptions, generators, coroutines, patterns, recursion]
)
def test_construct(function):
    def often():
        """With the hooks on, and then off."""
        return [function() for _ in range(70)]

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 500)
    try:
        assert traced(often)[0] == often()
    finally:
        sys.setrecursionlimit(limit)


def test_a_long_function(caplog):
    """Its jumps and constants need wide arguments."""
    lines = "".join(f"        total = max(total, n) + table[{k}]\n" for k in range(400))
    exec(f"def long(table):\n    total = 0\n    for n in range(3):\n{lines}    return total", namespace := {})
    assert traced(namespace["long"], range(400))[0] == namespace["long"](range(400))
    assert not caplog.text
