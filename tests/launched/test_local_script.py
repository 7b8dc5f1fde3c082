"""The README's first command."""

import sys
from pathlib import Path

import pytest
from launching import EXAMPLES, ROOT, launch


@pytest.mark.skipif(Path(sys.prefix).resolve() != (ROOT / ".venv").resolve(), reason="it would install a .venv")
def test_runs_a_model_from_any_folder_and_passes_flags_on(tmp_path):
    done = launch(
        ROOT / "launch" / "local.sh", EXAMPLES / "kalman.py", "--set=n=40", "--spread", "--check", cwd=tmp_path
    )
    assert "check passed" in done.out
