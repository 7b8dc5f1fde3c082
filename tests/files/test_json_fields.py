from pathlib import Path

import pytest

from distexec.errors import UsageError
from distexec.files.fields import Field

COMPOSED, DECOMPOSED = "s\u00fcd", "su\u0308d"


def look_up(name, *known):
    return Field(name, Path("graph.json")).look_up({other: n for n, other in enumerate(known)}, "machine")


def test_a_name_is_found_however_its_accents_are_encoded():
    assert look_up(DECOMPOSED, "sud", COMPOSED) == look_up(COMPOSED, "sud", DECOMPOSED) == 1
    assert look_up(DECOMPOSED, COMPOSED, DECOMPOSED) == 1
    with pytest.raises(UsageError, match="did you mean 'sud'"):
        look_up(COMPOSED, "sud")
