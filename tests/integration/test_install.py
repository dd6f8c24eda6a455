"""An installed copy scores a slide far from the checkout."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from slidemeter_kernels._machine_code import runs_shipped_code
from support.inputs import rectangle, write_features

pytestmark = pytest.mark.integration
ROOT = Path(__file__).parents[2]


def test_a_wheel_scores_a_slide_and_compiles_nothing(crop, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)

    def call(*command):
        return subprocess.run(
            command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.stat().st_size < 35_000_000
    assert zipfile.Path(wheel, "slidemeter/review/static/vendor/openseadragon.min.js").exists()
    call(sys.executable, "-m", "venv", "env")
    call("env/bin/pip", "install", "--constraint", ROOT / "requirements/dev.txt", wheel)
    options = "--roi", "roi.json", "--cutoffs", "canine-mct", "--export", "geojson,labels,csv"
    write_features(tmp_path / "roi.json", rectangle(0, 0, 400, 400))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(cache := tmp_path / "cache"))
    printed = call("env/bin/slidemeter", "score", crop(), "--out", "out", "--json", *options)
    assert json.loads(printed)["scores"]["count"] > 30
    assert (tmp_path / "out/crop/report.html").exists()
    for drawn in ("labels.tif", "objects.geojson"):
        call("env/bin/slidemeter", "measure", f"out/crop/{drawn}", "--mpp", "0.25")
    # A drawn slide may have no stroma to score, but it goes through the kernels all the same.
    call("env/bin/python", "-c", f"import slidemeter; slidemeter.score({str(crop())!r}, 'stils')")
    assert not runs_shipped_code() or list(cache.glob("*/*")) == []
