"""`--assay regions`."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image
from scipy import ndimage
from skimage.measure import label, regionprops

import slidemeter
from slidemeter.cli import main
from slidemeter.inference.manifest import REPOSITORY
from support.foreign_models import write_classifier, write_foreign
from support.inputs import rectangle, write_features, write_tiff

TILE_MM2 = 0.064**2


@pytest.fixture
def board(tmp_path):
    """8 x 10 tiles of 64 µm. The dark ones are a block of 3 x 4 with a pale hole, and one more."""
    green = np.full((8, 10), 190)
    green[1:4, 2:6], green[2, 3], green[6, 8] = 100, 190, 130
    rgb = np.dstack([np.full_like(green, 235), green, np.full_like(green, 190)]).astype(np.uint8)
    # Without white glass beside them, the even, pale tiles would be tinted glass.
    rgb = np.pad(rgb, [(0, 3), (0, 0), (0, 0)], constant_values=243)
    path = write_tiff(tmp_path / "board.tif", rgb.repeat(64, 0).repeat(64, 1), 1.0)
    return path, 1 / (1 + np.exp(-20 * (150 - green) / 255))


@pytest.fixture
def classifier(tmp_path):
    return write_classifier(tmp_path / "model")


def test_a_tile_classifier_gives_slide_level_values(board, classifier, tmp_path):
    result = slidemeter.score(
        board[0], "regions", model=classifier, quality=False, out=tmp_path / "out"
    )
    ranked = np.sort(board[1].ravel())
    assert result.scores["classes"]["dark"] == pytest.approx(
        {
            "area_mm2": 12 * TILE_MM2,
            "percent": 15,
            "region_count": 2,
            "largest_mm2": 11 * TILE_MM2,
            "largest_diameter_mm": 5 * 0.064,
            "probability_mean": ranked.mean(),
            "probability_max": ranked[-1],
            "probability_top_k": ranked[-10:].mean(),
        },
        abs=0.002,
    )
    assert result.scores["tsr_stroma_percent"] is None
    features = json.loads((result.folder / "classes.geojson").read_text())["features"]
    areas = {f["properties"]["name"]: shapely.geometry.shape(f["geometry"]) for f in features}
    assert (areas["dark"].area, areas["dark"].bounds) == (12 * 64**2, (128, 64, 576, 448))


def test_clean_up_moves_cells_between_classes(board, classifier):
    with (classifier / "model.toml").open("a") as manifest:
        for step in ("fill_holes", "remove_small"):
            manifest.write(f'[[cleanup]]\nstep = "{step}"\num = 100\nclass = "dark"\n')
    classes = slidemeter.score(board[0], "regions", model=classifier, quality=False).scores[
        "classes"
    ]
    assert (
        classes["dark"]["largest_mm2"]
        == classes["dark"]["area_mm2"]
        == pytest.approx(12 * TILE_MM2)
    )
    assert classes["pale"]["area_mm2"] == pytest.approx(68 * TILE_MM2)


def test_a_marked_region_and_a_case(board, classifier, tmp_path):
    roi = write_features(tmp_path / "roi.geojson", rectangle(384, 256, 640, 512))
    marked = slidemeter.score(board[0], "regions", model=classifier, quality=False, roi=roi)
    assert marked.scores["classes"]["dark"]["percent"] == pytest.approx(100 / 16)
    assert marked.scores["classes"]["dark"]["probability_max"] == pytest.approx(
        board[1][6, 8], abs=0.002
    )
    dark = write_tiff(tmp_path / "dark.tif", np.full((128, 640, 3), (210, 90, 190), np.uint8), 1.0)
    case = slidemeter.score(
        [board[0], dark], "regions", model=classifier, quality=False, case="both"
    ).scores
    assert case["classes"]["dark"]["percent"] == pytest.approx(32)
    assert case["classes"]["dark"]["largest_mm2"] == pytest.approx(20 * TILE_MM2)


def test_a_summary_has_each_class_and_can_be_written_again(board, classifier, tmp_path, capsys):
    other, out = shutil.copy(board[0], tmp_path / "other.tif"), tmp_path / "out"
    command = [
        "score",
        "--assay",
        "regions",
        "--model",
        str(classifier),
        "--no-quality",
        "--out",
        str(out),
    ]
    assert main([*command, str(board[0]), str(other)]) == main([*command, str(other)]) == 0
    assert pd.read_csv(out / "summary.csv").class_dark_percent.tolist() == pytest.approx([15, 15])
    assert "Top 10 tiles" in capsys.readouterr().out


def test_another_makers_segmentation_gives_a_class_map(board, tmp_path):
    manifest = write_foreign(tmp_path / "model", kind="two classes") / "model.toml"
    own = 'mpp = 1\ntask = "regions"\nstain = "any"\nclasses = ["pale", "dark"]'
    manifest.write_text(manifest.read_text().replace("mpp = 0.25", own))
    rgb = np.full((400, 600, 3), (235, 190, 190), np.uint8)
    rgb[100:300, 120:520, 1] = 40
    path = write_tiff(tmp_path / "block.tif", rgb, 1.0)
    dark = slidemeter.score(path, "regions", model=manifest.parent, quality=False).scores[
        "classes"
    ]["dark"]
    assert (dark["area_mm2"], dark["largest_diameter_mm"]) == pytest.approx((0.08, 0.2 * 5**0.5))
    manifest.write_text(manifest.read_text().replace('"dark"]', '"dark", "more"]'))
    with pytest.raises(slidemeter.UsageError, match="`classes` does not fit"):
        slidemeter.score(path, "regions", model=manifest.parent, quality=False)


def test_the_shipped_model_on_real_tumour_and_its_map_as_a_region(data, tmp_path):
    path = sorted((data / "stils/brca_m2c/images").iterdir())[0]
    result = slidemeter.score(path, "regions", 0.5, out=tmp_path)
    cells = np.asarray(Image.open(result.folder / "maps/classes.png"))
    pieces = regionprops(label(cells == 1))
    tumour = result.scores["classes"]["tumour"]
    assert tumour["largest_mm2"] == pytest.approx(max(piece.area for piece in pieces) * 0.008**2)
    large = np.isin(label(cells == 1), [piece.label for piece in pieces if piece.area * 64 >= 2000])
    stroma = ((ndimage.distance_transform_edt(~large) * 8 <= 200) & (cells == 2)).sum()
    assert (
        0
        < result.scores["tsr_stroma_percent"]
        == pytest.approx(100 * stroma / (stroma + (cells == 1).sum()))
    )

    nuclei = slidemeter.score(path, mpp=0.5, roi=result.folder / "tumour.geojson")
    assert len(nuclei.regions) == 1
    assert nuclei.scores["count"] > 20
    rows, columns = (np.minimum(nuclei.objects[a] // 16, len(cells) - 1).astype(int) for a in "yx")
    assert (cells[rows, columns] == 1).all()


def test_tiles_change_nothing(slide, tmp_path):
    small = shutil.copytree(REPOSITORY / "breast_tissue", tmp_path / "small")
    text = (small / "model.toml").read_text()
    (small / "model.toml").write_text(text.replace("tile_px = 1024", "tile_px = 80"))
    assert (
        slidemeter.score(slide, "regions", model=small).scores
        == slidemeter.score(slide, "regions").scores
    )
