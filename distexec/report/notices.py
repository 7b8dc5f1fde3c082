"""Things that the user should hear once. They go through `logging`, which prints them unless it is set up otherwise."""

import functools
import logging

logger = logging.getLogger("distexec")


@functools.cache
def say_once(message: str) -> None:
    logger.warning("distexec: %s", message)
