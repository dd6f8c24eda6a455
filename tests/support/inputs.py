"""Writers of test inputs, and a way to call the command line."""

import json
from pathlib import Path

import numpy as np
import tifffile

from slidemeter.cli import main


def write_tiff(path, pixels, mpp=0.25, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if mpp:
        options = {"resolution": (1e4 / mpp, 1e4 / mpp), "resolutionunit": "centimeter"} | options
    with path.open("wb") as file:
        tifffile.imwrite(file, np.ascontiguousarray(pixels), **{"metadata": None} | options)
    return path


def rectangle(left, top, right, bottom, **properties):
    ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
    geometry = {"type": "Polygon", "coordinates": [ring]}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def write_features(path, *features):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def run(*arguments):
    """The exit status."""
    try:
        return main([str(argument) for argument in arguments])
    except SystemExit as exit:
        return exit.code


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def results_in(folder):
    """The names in a run's folder, without its tables and its page."""
    kept_beside = {"summary.csv", "regions.csv", "index.html", ".summary.json"}
    return [name for name in names_in(folder) if name not in kept_beside]
