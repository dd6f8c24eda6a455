"""Seams, reproducibility, coordinates and bounded memory."""

import json
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import tifffile
from skimage.measure import regionprops_table

import slidemeter
from slidemeter.assays.assembly import assemble
from slidemeter.assays.registry import ASSAYS
from slidemeter.assays.subject import Subject
from slidemeter.evaluation.matching import match
from slidemeter.inference.manifest import REPOSITORY
from slidemeter.pipeline.parallel import in_order
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings
from slidemeter.results.objects import StoredObjects
from slidemeter.slides.drawn import draw_tissue
from slidemeter.slides.vips import write_pyramid
from support.inputs import rectangle, write_features, write_tiff


def model_with_tiles(side, tmp_path, name="nuclei"):
    folder = shutil.copytree(REPOSITORY / name, tmp_path / f"{name}-{side}")
    manifest = folder / "model.toml"
    manifest.write_text(manifest.read_text().replace("tile_px = 1024", f"tile_px = {side}"))
    return folder


def in_place_order(result):
    return result.objects.drop(columns="id").sort_values(["y", "x"], ignore_index=True)


def assert_seams_do_not_show(path, mpp, tmp_path):
    one, many = (
        slidemeter.score(path, mpp=mpp, model=model_with_tiles(side, tmp_path))
        for side in (4096, 80)
    )
    assert len(one.objects) > 100
    pd.testing.assert_frame_equal(in_place_order(one), in_place_order(many), check_exact=True)


@pytest.mark.parametrize("mpp", [0.25, 0.31])
def test_seams_do_not_show(crop, tmp_path, mpp):
    assert_seams_do_not_show(crop(side=701), mpp, tmp_path)


def test_seams_do_not_show_in_crowded_real_tissue(data, tmp_path):
    assert_seams_do_not_show(data / "slides/ome/OS-1-he-40x.ome.tif", None, tmp_path)


@pytest.mark.parametrize(("block_size", "threads"), [(1, 1), (5000, 3)])
def test_block_size_and_threads_change_nothing(slide, scored, block_size, threads):
    again = slidemeter.score(slide, block_size=block_size, threads=threads)
    assert again.scores == scored.scores
    pd.testing.assert_frame_equal(again.objects, scored.objects, check_exact=True)


def test_one_scorer_serves_several_threads(crop):
    paths = [[crop(f"{index}.tif", index)] for index in range(4)]
    with Scorer(Settings()) as scorer, ThreadPoolExecutor(4) as pool:
        together = [result.scores for result in pool.map(scorer.score, paths)]
        assert together == [scorer.score(each).scores for each in paths]


def test_drawn_nuclei_are_found_where_they_are(drawn, scored):
    assert match(tifffile.imread(scored.folder / "labels.tif"), drawn.labels).tally.f1 > 0.95
    true_um2 = regionprops_table(drawn.labels, properties=["area"])["area"] / 16
    assert scored.scores["area_mean_um2"] == pytest.approx(true_um2.mean(), rel=0.15)


@pytest.mark.parametrize("reduction", [1, 2])
def test_coordinates_are_level_0_pixels_x_then_y(drawn, tmp_path, reduction):
    height, width = 600 // reduction, 900 // reduction
    rgb = drawn.rgb[:600, :900].reshape(height, reduction, width, reduction, 3).mean(axis=(1, 3))
    path = write_tiff(tmp_path / "a.tif", rgb.astype(np.uint8), 0.25 * reduction)
    found = slidemeter.score(path).objects.query("not on_edge")[["y", "x"]].to_numpy() * reduction
    table = regionprops_table(drawn.labels[:600, :900], properties=["centroid"])
    offsets = found[:, None] - (np.column_stack(list(table.values())) + 0.5)
    nearest = offsets[np.arange(len(found)), np.linalg.norm(offsets, axis=2).argmin(axis=1)]
    assert np.abs(np.median(nearest, axis=0)).max() < 0.6


def test_cut_nuclei_are_flagged_and_left_out(crop):
    result = slidemeter.score(crop(side=476))
    objects = result.objects
    touches = (objects[["x_min", "y_min"]].min(axis=1) == 0) | (
        objects[["x_max", "y_max"]].max(axis=1) == 476
    )
    assert touches.sum() >= 8
    assert (objects.on_edge == touches).all()
    assert result.scores["count"] == (~touches).sum()
    assert result.scores["area_sd_um2"] == pytest.approx(objects.area_um2[~touches].std())
    assert objects.area_um2.min() >= 7


def test_regions_hold_the_nuclei_of_the_whole_slide(slide, scored, tmp_path):
    boxes = [(100, 100, 900, 700), (1500, 1700, 2300, 2150)]
    roi = write_features(tmp_path / "a.geojson", *(rectangle(*box) for box in boxes))
    result = slidemeter.score(slide, roi=roi, nuclei="all")
    whole = scored.objects.query("not on_edge")
    for region, (left, top, right, bottom) in zip(result.regions, boxes, strict=True):
        held = whole[whole.x.between(left, right, "left") & whole.y.between(top, bottom, "left")]
        assert region["scores"]["count"] == len(held)
        assert region["scores"]["area_sd_um2"] == pytest.approx(held.area_um2.std())


def test_scores_follow_from_the_stored_objects(scored):
    stored = slidemeter.load_result(scored.folder)
    with StoredObjects(scored.folder / "objects.parquet") as objects:
        again = assemble(
            ASSAYS["morphometry"],
            objects,
            Subject("all_tissue", stored.record.images),
            name="drawn.tif",
            provenance=stored.record.provenance,
            input_notes=[],
            oversized_count=0,
        )
    written = json.loads(json.dumps(again.as_json())) | {"files": stored.record.files}
    assert written == stored.document | {"timing": {}}


def test_glass_is_skipped_and_no_nucleus_with_it(tmp_path):
    section = draw_tissue(900, 700, on_glass=True)
    rgb = np.pad(section.rgb, ((3000, 500), (3000, 500), (0, 0)), "edge")
    write_pyramid(rgb, tmp_path / "a.tif", 0.25)
    totals = []
    with Scorer(Settings()) as scorer:
        result = scorer.score([tmp_path / "a.tif"], progress=lambda _, total: totals.append(total))
    assert totals[0] == 1
    assert result.scores["count"] == pytest.approx(section.labels.max(), rel=0.05)


@pytest.mark.parametrize("level", [240, 255])
def test_no_tissue_gives_no_score(tmp_path, level):
    result = slidemeter.score(write_tiff(tmp_path / "a.tif", np.full((600, 600, 3), level, "u1")))
    assert (result.status, result.reason) == ("not_evaluable", "no tissue was found")
    assert result.scores["area_sd_um2"] is None


@pytest.mark.parametrize("shift", [0, 4, 6])
def test_a_dark_image_gives_no_score(drawn, tmp_path, shift):
    path = write_tiff(
        tmp_path / "a.tif", drawn.rgb[:600, :600].astype("u2") << shift, photometric="rgb"
    )
    result = slidemeter.score(path, out=tmp_path)
    assert (result.status, result.scores["count"]) == ("not_evaluable", 0)
    assert "too dark" in result.reason


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (17, 15)])
def test_a_tiny_image_is_not_evaluable(drawn, tmp_path, size):
    path = write_tiff(tmp_path / "a.tif", drawn.rgb[: size[0], : size[1]], photometric="rgb")
    assert slidemeter.score(path, out=tmp_path, export="geojson,labels").status == "not_evaluable"


def test_a_coarse_scan_is_refused(crop):
    with pytest.raises(slidemeter.ScaleError, match="too coarse"):
        slidemeter.score(crop(), mpp=1.0)


def test_array_memory_does_not_follow_the_slide(drawn, tmp_path):
    peaks = []
    for height in (6144, 6144, 18432):  # the first run loads the kernels
        write_pyramid(drawn.rgb, tmp_path / "a.tif", 0.25, (2048, height))
        tracemalloc.start()
        slidemeter.score(tmp_path / "a.tif", threads=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.25 * peaks[1]


def test_the_queue_is_bounded_and_stops_when_closed():
    begun = []
    with ThreadPoolExecutor(2) as pool:
        answers = in_order(pool, begun.append, range(1000), ahead=4)
        next(answers)
        answers.close()
    assert 1 <= len(begun) <= 4


@pytest.mark.parametrize(("assay", "side"), [("hemosiderin", 104), ("stils", 112)])
def test_seams_do_not_show_in_points_and_maps(cytospin, crop, tmp_path, assay, side):
    path = cytospin[0] if assay == "hemosiderin" else crop(side=1500)
    one, many = (
        slidemeter.score(
            path,
            assay,
            model=[model_with_tiles(px, tmp_path, m) for m in ASSAYS[assay].models],
            out=tmp_path / str(px),
        )
        for px in (4096, side)
    )
    assert len(one.objects) > 100
    pd.testing.assert_frame_equal(in_place_order(one), in_place_order(many), check_exact=True)
    for map in (one.folder / "maps").iterdir():
        assert map.read_bytes() == (many.folder / "maps" / map.name).read_bytes()
