"""Folders of drawn images with labels, in each format that people bring."""

import json
import sqlite3
from contextlib import closing

import numpy as np
from PIL import Image
from skimage.measure import find_contours, regionprops

from slidemeter.slides.drawn import draw_cytospin, draw_tissue


def outlines_of(labels):
    """(x, y) rings, each with the class Tumor if it is large."""
    for region in regionprops(labels):
        ring = max(find_contours(np.pad(region.image, 1), 0.5), key=len)
        yield (
            (ring + region.bbox[:2] - 0.5)[:, ::-1].tolist(),
            "Tumor" if region.area > 530 else "Other",
        )


def write_geojson(path, rings):
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [ring]},
            "properties": {"objectType": "annotation", "classification": {"name": name}},
        }
        for ring, name in rings
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def add_to_sliderunner(path, image, rings):
    with closing(sqlite3.connect(path)) as database, database:
        for table in (
            "Slides (uid INTEGER PRIMARY KEY, filename)",
            "Classes (uid INTEGER PRIMARY KEY, name)",
            "Annotations (uid INTEGER PRIMARY KEY, slide, type, agreedClass)",
            "Annotations_coordinates (coordinateX, coordinateY, annoId, orderIdx)",
        ):
            database.execute(f"CREATE TABLE IF NOT EXISTS {table}")
        database.execute("REPLACE INTO Classes VALUES (0, 'Other'), (1, 'Tumor')")
        slide = database.execute("INSERT INTO Slides VALUES (NULL, ?)", [image]).lastrowid
        for ring, name in rings:
            values = slide, name == "Tumor"
            uid = database.execute(
                "INSERT INTO Annotations VALUES (NULL, ?, 3, ?)", values
            ).lastrowid
            points = [(x, y, uid, order) for order, (x, y) in enumerate(ring)]
            database.executemany(
                "INSERT INTO Annotations_coordinates VALUES (?, ?, ?, ?)", points[::-1]
            )


def write_nuclei(folder, seeds, format="png", side=384):
    """Two images to a patient."""
    for name in ("images", "labels"):
        (folder / name).mkdir(parents=True)
    rows = ["image,patient,mpp"]
    for seed in seeds:
        rgb, labels = draw_tissue(side, side, seed)
        Image.fromarray(rgb).save(folder / f"images/{seed}.png")
        rows.append(f"{seed}.png,patient {seed // 2},0.25")
        if format == "png":
            Image.fromarray(labels.astype("uint16")).save(folder / f"labels/{seed}.png")
        elif format == "geojson":
            write_geojson(folder / f"labels/{seed}.geojson", outlines_of(labels))
        else:
            add_to_sliderunner(folder / "slides.sqlite", f"{seed}.png", outlines_of(labels))
    (folder / "index.csv").write_text("\n".join(rows))
    return folder


def write_macrophages(folder, count, regrade=lambda grade: grade):
    """A folder to each patient, at 1 µm/px."""
    for index in range(count):
        rgb, points, grades = draw_cytospin(330 + 56 * index, 330)
        (folder / str(index)).mkdir(parents=True)
        Image.fromarray(rgb).save(folder / f"{index}/field.png")
        rows = [f"{x},{y},{regrade(grade)}" for (x, y), grade in zip(points, grades, strict=True)]
        (folder / f"{index}/field.csv").write_text("\n".join(["x,y,grade", *rows]))
    return folder
