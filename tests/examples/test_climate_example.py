"""The xarray example, on real ranks that cannot hold its file."""

import json

import numpy as np
import pytest
from launching import EXAMPLES, distexec


@pytest.mark.slow
def test_gives_xarrays_answers_within_the_limit(tmp_path):
    import climate
    import xarray

    climate.write(path := tmp_path / "climate.nc", days=100, rows=90)
    limit = path.stat().st_size * 3 // 5
    flags = f"--inputs={path}", f"--memory-limit={limit}", "--output=results.npz", "--stats=stats.json"
    distexec("run", EXAMPLES / "climate.py", *flags, ranks=2, cwd=tmp_path)

    peaks = [rank["peak_bytes"] for rank in json.loads((tmp_path / "stats.json").read_text())["ranks"]]
    assert 0 < max(peaks) <= limit
    file = xarray.load_dataset(path)
    expected = climate.model(*(file[name].values for name in ("temperature", "time", "lat", "lon")))
    with np.load(tmp_path / "results.npz") as results:
        assert list(results) == list(expected)
        for name, values in expected.items():
            np.testing.assert_allclose(results[name], values, rtol=1e-4, atol=1e-4, strict=True)
