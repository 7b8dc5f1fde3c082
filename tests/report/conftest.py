import os
import shutil

import pytest

from distexec.report.notices import logger


@pytest.fixture(autouse=True)
def _notices_heard():
    """`--quiet` silences them for the rest of the process."""
    level = logger.level
    logger.setLevel("WARNING")
    yield
    logger.setLevel(level)


@pytest.fixture(scope="session")
def program():
    """Finds one that only these tests need. CI has them all."""

    def find(*names):
        for path in filter(None, map(shutil.which, names)):
            return path
        return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")

    return find
