"""The first field after installing, and `measure` on a slide's worth of outlines."""

import json
import os
import sys
import tempfile
import uuid
from pathlib import Path
from unittest.mock import patch

import numpy as np

import slidemeter
from harness import OUT, ROOT, WORK, output_of, report, timed_command, timed_scoring
from slidemeter.slides.drawn import MPP
from slides import FIELD_MM2, SHRINK, SLIDE_MM2, slide_of

OUTLINES = int(175_000 / SHRINK)


def first_field():
    """From a wheel that pip has just installed, beside this environment's other packages."""
    field = slide_of(FIELD_MM2)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        pip = sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"
        output_of(*pip, "--target", installed := f"{folder}/installed", ROOT)
        with patch.dict(os.environ, PYTHONPATH=installed, NUMBA_CACHE_DIR=f"{folder}/cache"):
            cost, _ = timed_scoring(field)
    figure = f"{cost.wall_s:.2f} s, {cost.cpu_s:.2f} CPU s"
    report("The first field after installing", figure, "< 3 s")


def measuring_outlines():
    result = slidemeter.score(slide_of(SLIDE_MM2), out=OUT, export=["geojson"])
    exported = result.folder / "objects.geojson"
    _measured("its own GeoJSON, every class", exported, "--classes", "Nucleus")
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        for what, as_cells in (("detections", False), ("cells", True)):
            write_as_qupath(path := Path(folder, f"{what}.geojson"), as_cells)
            _measured(f"{OUTLINES:,} of QuPath's {what}", path)


def _measured(what, path, *options):
    cost, peak = timed_command("measure", path, "--mpp", MPP, "--out", OUT, *options)
    what = f"`slidemeter measure` on {what} ({path.stat().st_size / 1e6:.0f} MB)"
    report(what, f"{cost.wall_s:.1f} s, {cost.cpu_s:.1f} CPU s; {peak:.0f} MB", "< 3 s; < 400 MB")


def write_as_qupath(path, as_cells):
    """Drawn ovals in QuPath's layout: two decimals, an id each, and a dozen measurements."""
    random, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 33)[[*range(32), 0]]
    circle = np.column_stack([np.cos(angles), np.sin(angles)])

    def polygon(centre, radii):
        return {"type": "Polygon", "coordinates": [(centre + radii * circle).round(2).tolist()]}

    with path.open("w") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for index in range(OUTLINES):
            centre, radii = 48 * np.array(divmod(index, 420)) + 30, random.uniform(8, 18, 2)
            values = enumerate(random.uniform(0, 99, 12).round(4).tolist())
            feature = {
                "type": "Feature",
                "id": str(uuid.UUID(bytes=random.bytes(16))),
                "geometry": polygon(centre, radii + 5 * as_cells),
                **({"nucleusGeometry": polygon(centre, radii)} if as_cells else {}),
                "properties": {
                    "objectType": "cell" if as_cells else "detection",
                    "classification": {"name": "Tumor", "color": [200, 0, 0]},
                    "measurements": {f"Nucleus: Feature {i}": value for i, value in values},
                },
            }
            file.write("," * bool(index) + json.dumps(feature, separators=(",", ":")))
        file.write("]}")
