"""Scores against SciPy and scikit-image, through `measure` on known shapes."""

import math

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from skimage.measure import label, regionprops_table

import slidemeter
from slidemeter import InputError, UsageError
from support.inputs import rectangle, write_features, write_tiff


def table_1(labels, mpp):
    found = regionprops_table(labels, properties=["area", "eccentricity", "solidity", "bbox"])
    whole = (found["bbox-0"] > 0) & (found["bbox-1"] > 0)
    whole &= (found["bbox-2"] < labels.shape[0]) & (found["bbox-3"] < labels.shape[1])
    area, solidity = found["area"][whole] * mpp**2, found["solidity"][whole]
    scores = {
        "count": len(area),
        "area_median_um2": np.median(area),
        "area_p90_um2": np.percentile(area, 90),
        "area_p90_over_median": np.percentile(area, 90) / np.median(area),
        "area_largest_tenth_mean_um2": np.sort(area)[::-1][: math.ceil(len(area) / 10)].mean(),
        "area_max_um2": area.max(),
        "area_above_37_8_um2_percent": 100 * np.mean(area > 37.8),
        "area_above_50_3_um2_percent": 100 * np.mean(area > 50.3),
    }
    for limit in ("913", "936", "943"):
        scores[f"solidity_below_0_{limit}_percent"] = 100 * np.mean(solidity < float(f"0.{limit}"))
    for name, unit, values in (
        ("area", "_um2", area),
        ("eccentricity", "", found["eccentricity"][whole]),
        ("solidity", "", solidity),
    ):
        scores[f"{name}_mean{unit}"], scores[f"{name}_sd{unit}"] = values.mean(), stats.tstd(values)
        scores[f"{name}_skewness"] = stats.skew(values)
    return pytest.approx(scores, rel=1e-6)


def squares(sides_um, left=10):
    """At 1 µm/px."""
    return [rectangle(left, 10 + 20 * i, left + s, 10 + 20 * i + s) for i, s in enumerate(sides_um)]


def test_a_label_image(drawn, tmp_path):
    labels = drawn.labels[20:1000, 30:1400]
    assert slidemeter.measure(write_tiff(tmp_path / "a.tif", labels)).scores == table_1(
        labels, 0.25
    )


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA"])
def test_a_binary_mask_in_any_mode(drawn, tmp_path, mode):
    labels = drawn.labels[20:600, 30:600]
    Image.fromarray(labels > 0).convert(mode).save(tmp_path / "a.png")
    assert slidemeter.measure(tmp_path / "a.png", 0.25).scores == table_1(labels, 0.25)


@pytest.mark.parametrize("kind", ["bool", "int64", "float32"])
@pytest.mark.parametrize("layout", [{"tile": (64, 96)}, {"rowsperstrip": 9, "compression": "zstd"}])
def test_a_mask_is_read_as_stored(drawn, tmp_path, kind, layout):
    labels = drawn.labels[20:600, 30:600]
    path = write_tiff(tmp_path / "a.tif", labels.astype(kind), **{} if kind == "bool" else layout)
    assert slidemeter.measure(path).scores == table_1(labels, 0.25)


def test_ids_and_colours_that_repeat(drawn, tmp_path):
    labels = label(drawn.labels[:1000, :1100])
    assert 255 < labels.max() < 380
    image = Image.fromarray(np.where(labels, labels % 255 + 1, 0).astype(np.uint8))
    image.putpalette([0, 0, 0] + [255, 0, 0] * 255)
    image.save(tmp_path / "a.png")
    assert slidemeter.measure(tmp_path / "a.png", 0.25).scores == table_1(labels, 0.25)


def test_a_region_or_tile_among_outlines_is_no_nucleus(tmp_path):
    others = rectangle(100, 0, 400, 300), rectangle(50, 5, 70, 25, objectType="tile")
    result = slidemeter.measure(
        write_features(tmp_path / "a.json", *squares([5] * 9), *others), 1.0
    )
    assert (result.scores["count"], result.scores["area_max_um2"]) == (9, 25)


def test_real_labels(data):
    for path in sorted((data / "nuclei/tnbc/labels").iterdir())[:3]:
        assert slidemeter.measure(path, 0.25).scores == table_1(np.array(Image.open(path)), 0.25)


def test_masks_that_would_mislead(drawn, tmp_path):
    labels = drawn.labels[:600, :600]
    for cause, pixels in {
        "classes": np.where(labels, labels % 3 + 1, 0).astype(np.uint8),
        "fractions": (labels > 0).astype(np.float32) * 0.9,
        "background": (labels == 0).astype(np.uint8),
    }.items():
        with pytest.raises(InputError, match=cause):
            slidemeter.measure(write_tiff(tmp_path / "a.tif", pixels))


def test_solidity_percentages_are_withheld_when_coarse(drawn, tmp_path):
    scores = slidemeter.measure(write_tiff(tmp_path / "a.tif", drawn.labels[:500], 0.31)).scores
    assert [key for key, value in scores.items() if value is None] == [
        f"solidity_below_0_{limit}_percent" for limit in (913, 936, 943)
    ]


def test_regions_are_averaged_without_weights(tmp_path):
    nuclei = write_features(tmp_path / "a.json", *squares([4, 6] * 60), *squares([2, 8] * 20, 110))
    areas = rectangle(0, 0, 100, 3000), rectangle(100, 0, 200, 3000), rectangle(200, 0, 300, 9)
    roi = write_features(tmp_path / "roi.json", *areas)
    result = slidemeter.measure(nuclei, 1.0, roi=roi, cutoffs="canine-mct")
    sds = [stats.tstd([16, 36] * 60), stats.tstd([4, 64] * 20)]
    assert [region["scores"]["count"] for region in result.regions] == [120, 40, 0]
    assert result.scores["count"] == 160
    assert result.scores["area_mean_um2"] == (26 + 34) / 2
    assert result.scores["area_sd_um2"] == pytest.approx(np.mean(sds))
    spread = result.document["heterogeneity"]
    assert spread["sd"]["area_sd_um2"] == pytest.approx(stats.tstd(sds))
    assert spread["cv"]["area_sd_um2"] == pytest.approx(stats.variation(sds, ddof=1))


def test_a_centroid_on_a_shared_border_counts_once(tmp_path):
    nuclei = write_features(tmp_path / "a.json", *squares([4] * 5, left=48))
    roi = write_features(tmp_path / "r.json", rectangle(0, 0, 50, 200), rectangle(50, 0, 99, 200))
    result = slidemeter.measure(nuclei, 1.0, roi=roi)
    assert [region["scores"]["count"] for region in result.regions] == [0, 5]
    assert result.document["heterogeneity"] is None


@pytest.mark.parametrize(
    ("sides", "calls"),
    [
        ([4, 5] * 50, ["below", "below"]),
        ([3, 5] * 50, ["at or above", "below"]),
        ([4, 6] * 50, ["at or above", "at or above"]),
        ([4, 6] * 49, [None, None]),
    ],
)
def test_cutoffs_for_hand_outlines(tmp_path, sides, calls):
    nuclei = write_features(tmp_path / "a.json", *squares(sides))
    cutoffs = slidemeter.measure(nuclei, 1.0, cutoffs="canine-mct").document["cutoffs"]
    assert [(t["value"], t["call"]) for t in cutoffs["thresholds"]] == [
        (6.4, calls[0]),
        (9.3, calls[1]),
    ]
    assert (cutoffs["species"], cutoffs["validated"]) == ("dog", False)
    assert slidemeter.measure(nuclei, 1.0).document["cutoffs"] is None


def test_hotspot_share(tmp_path):
    crops = [
        write_features(tmp_path / f"{i}.json", *squares(sides * 20))
        for i, sides in enumerate([[4, 5], [5, 5], [4, 7], [3, 4]])
    ]
    result = slidemeter.measure(crops, 1.0, case="a", cutoffs="canine-mct")
    assert result.document["cutoffs"]["hotspot_regions_percent"] == 25


def test_a_stratified_sample_has_three_scores_and_no_cutoff(tmp_path):
    nuclei = write_features(tmp_path / "a.json", *squares([4, 5, 8] * 4))
    result = slidemeter.measure(nuclei, 1.0, stratified=True, cutoffs="canine-mct")
    assert {key: value for key, value in result.scores.items() if value is not None} == {
        "count": 12,
        "area_mean_um2": 35,
        "area_sd_um2": pytest.approx(stats.tstd([16, 25, 64] * 4)),
        "area_max_um2": 64,
    }
    assert result.document["cutoffs"] is None


def test_one_nucleus_has_no_spread(tmp_path):
    scores = slidemeter.measure(write_features(tmp_path / "a.json", *squares([5])), 1.0).scores
    assert (scores["area_mean_um2"], scores["area_sd_um2"], scores["area_skewness"]) == (
        25,
        None,
        None,
    )


def test_unmarked_tissue_gets_no_cutoff(crop):
    document = slidemeter.score(crop(), cutoffs="canine-mct").document
    assert (document["scope"], document["cutoffs"]) == ("all_tissue", None)
    assert (document["fields"], document["heterogeneity"]) == ([], None)


def test_fields_are_the_papers(scored):
    fields, nuclei = scored.document["fields"], scored.objects.query("not on_edge")
    assert len(fields) == scored.document["heterogeneity"]["count"] == 4
    assert fields[0]["width_px"] * fields[0]["height_px"] / 16e6 == pytest.approx(0.1185)
    assert fields[0]["width_px"] / fields[0]["height_px"] == pytest.approx(4 / 3)
    for field in fields:
        held = nuclei[
            (nuclei.x - field["x"]).between(0, field["width_px"])
            & (nuclei.y - field["y"]).between(0, field["height_px"])
        ]
        assert field["area_sd_um2"] == pytest.approx(held.area_um2.std())


def test_a_case_is_the_mean_of_its_crops(crop):
    paths = [crop("a.tif", 0, 672), crop("b.tif", 3, 500)]
    case = slidemeter.score(paths, case="c", cutoffs="canine-mct", nuclei="all")
    alone = map(slidemeter.score, paths)
    assert [region["scores"] for region in case.regions] == [each.scores for each in alone]
    assert case.scores["area_sd_um2"] == np.mean([r["scores"]["area_sd_um2"] for r in case.regions])
    assert [t["value"] for t in case.document["cutoffs"]["thresholds"]] == [9.0, 11.5]


def test_a_failed_crop_is_named_and_stops_the_call(crop, tmp_path):
    (tmp_path / "bad.tif").write_bytes(b"")
    paths = [tmp_path / "bad.tif", crop(side=800)]
    result = slidemeter.score(paths, case="c", cutoffs="canine-mct")
    assert not result.document["complete"]
    assert [(r["name"], r["status"]) for r in result.regions][1] == ("bad.tif", "failed")
    assert result.document["cutoffs"]["no_call_reason"] == "the case is incomplete"


@pytest.mark.parametrize(
    ("thresholds", "cause"),
    [("[{ value = 3 }]", None), ("[3]", "must be a table"), ("[{value=nan}]", "must be a number")],
)
def test_a_users_own_cutoffs(tmp_path, thresholds, cause):
    (cutoffs := tmp_path / "mine.toml").write_text(
        'source = "us"\nspecies = "cat"\ntumour = "any"\nscore = "area_mean_um2"\n'
        f'[hand]\nmethod = "ours"\nthresholds = {thresholds}\n'
    )
    nuclei = write_features(tmp_path / "a.json", *squares([4] * 100))
    if cause:
        with pytest.raises(UsageError, match=cause):
            slidemeter.measure(nuclei, 1.0, cutoffs=cutoffs)
    else:
        document = slidemeter.measure(nuclei, 1.0, cutoffs=cutoffs).document
        assert document["cutoffs"]["thresholds"][0]["call"] == "at or above"
