"""Which nuclei a score counts, and when it gives a call, on slides whose classes are known."""

import json
import shutil

import pandas as pd
import pytest
from PIL import Image

import slidemeter
from slidemeter.assays.registry import ASSAYS
from slidemeter.assays.statement import statement_of
from slidemeter.review.rescoring import revised_after
from slidemeter.review.stored import StoredResult
from support.classed_nuclei import RADII_PX, write_model, write_slide
from support.inputs import rectangle, run, write_features
from support.review_api import corners

EVERYWHERE = 0, 0, 5000, 5000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classed")
    write_model(folder / "model")
    write_features(folder / "all.json", rectangle(*EVERYWHERE))
    published = ASSAYS["morphometry"].cutoff_files["canine-mct"].read_text()
    (folder / "trusting.toml").write_text(published.replace("needs_checked_classes = true", ""))
    return folder


@pytest.fixture(scope="module")
def mixed(folder):
    return write_slide(folder / "mixed.tif", tumour=120, lymphocyte=50, stromal=20)


@pytest.fixture(scope="module")
def score(folder, mixed):
    def score(paths=folder / "mixed.tif", is_marked=True, **options):
        roi = folder / "all.json" if is_marked and "case" not in options else None
        usual = {"model": folder / "model", "cutoffs": folder / "trusting.toml", "quality": False}
        return slidemeter.score(paths, roi=roi, **usual | options)

    return score


def area_scores(scores):
    return [scores[key] for key in ("count", "area_mean_um2", "area_sd_um2")]


def expected(nuclei):
    return pytest.approx([len(nuclei), nuclei.area_um2.mean(), nuclei.area_um2.std()])


def no_call(result):
    return result.document["cutoffs"]["no_call_reason"]


@pytest.mark.parametrize("options", [{}, {"case": "dog"}])
def test_a_tumour_score_counts_tumour_nuclei(score, mixed, options):
    result = score(**options)
    assert area_scores(result.scores) == expected(mixed.query("kind == 'tumour'"))
    counts = {"tumour": 120, "lymphocyte": 50, "stromal": 20, "other": 0}
    assert (result.document["nuclei"], result.document["class_counts"]) == ("tumour", counts)
    assert no_call(result) is None


@pytest.mark.parametrize("options", [{"nuclei": "all"}, {"is_marked": False}])
def test_other_scores_count_every_nucleus(score, mixed, options):
    result = score(**options)
    assert area_scores(result.scores) == expected(mixed)
    assert (result.document["nuclei"], result.document["class_counts"]["stromal"]) == ("all", 20)
    assert "classes_left_out" not in result.document["note_codes"]


def test_what_is_left_out_is_said_and_drawn(folder, mixed, tmp_path, capsys):
    options = "--model", folder / "model", "--no-quality", "--out", tmp_path, "--export", "csv"
    assert run("score", folder / "mixed.tif", "--roi", folder / "all.json", *options) == 0
    report = (tmp_path / "mixed/report.html").read_text()
    for text in (capsys.readouterr().out, report):
        assert "Tumour nuclei" in text
        assert "Left out as not tumour: 50 lymphocyte, 20 stromal." in text
    assert '<path class="style-left_out_lymphocyte"' in report
    assert '<path class="style-lymphocyte"' not in report
    found = statement_of(slidemeter.load_result(tmp_path / "mixed").record).as_json()
    assert {each["code"]: each["value"] for each in found}["class.stromal.left_out_count"] == 20
    table = pd.read_csv(tmp_path / "mixed/objects.csv").sort_values(["y", "x"])
    assert list(table["class"]) == list(mixed.kind)


def test_seams_do_not_show_in_classes_or_embeddings(score, tmp_path):
    def objects(**options):
        found = score(**options).objects.drop(columns="id")
        found.embedding = found.embedding.map(tuple)
        return found.sort_values(["y", "x"], ignore_index=True)

    tiled = objects(model=write_model(tmp_path, tile_px=40), threads=3)
    pd.testing.assert_frame_equal(tiled, objects(), check_exact=True)


def test_too_few_tumour_nuclei_give_no_call(score, tmp_path):
    write_slide(tmp_path / "few.tif", tumour=60, lymphocyte=100)
    assert no_call(score(tmp_path / "few.tif")).startswith("60 tumour nuclei were measured")
    write_slide(tmp_path / "none.tif", lymphocyte=100)
    result = score(tmp_path / "none.tif", out=tmp_path)
    assert result.reason == "no whole tumour nucleus was found"


def test_a_reviewers_edits_count_by_class(score, mixed, tmp_path):
    result = score(is_marked=False, cutoffs="canine-mct", out=tmp_path)
    nuclei, stored = result.objects.set_index("id"), StoredResult(result.folder, {})
    lymphocytes, tumour = (nuclei.index[nuclei["class"] == k] for k in ("lymphocyte", "tumour"))
    changes = [
        {"action": "include", "points": corners(*EVERYWHERE)},
        {"action": "reclass", "ids": lymphocytes[:5].tolist(), "class": "tumour"},
        {"action": "reject", "ids": [int(tumour[0]), int(lymphocytes[5])]},
    ]
    revised = revised_after(stored, changes)
    record = revised.record(is_signed=False)
    assert area_scores(record.scores) == expected(nuclei.loc[[*tumour[1:], *lymphocytes[:5]]])
    assert record.details["class_counts"]["lymphocyte"] == 44
    drawn = revised.style_keys(lymphocytes[4:7].to_numpy() - 1)
    assert list(drawn) == ["counted", "rejected", "left_out_lymphocyte"]
    assert "signed off by a reviewer" in record.cutoffs.no_call_reason
    assert revised.record(is_signed=True).cutoffs.thresholds[0].call


@pytest.mark.parametrize("nuclei", ["tumour", "all"])
def test_the_mast_cell_cutoffs_do_not_trust_the_models_classes(score, nuclei):
    assert "a lab's own cell classifier" in no_call(score(cutoffs="canine-mct", nuclei=nuclei))


def test_a_cases_maximum_is_labelled_as_a_mean(score, folder, mixed, tmp_path):
    radii = RADII_PX | {"tumour": (12, 21)}
    other = write_slide(tmp_path / "b.tif", 1, radii, tumour=40, lymphocyte=9)
    result = score([folder / "mixed.tif", tmp_path / "b.tif"], case="dog")
    maxima = [each.area_um2.max() for each in (mixed, other)]
    shown = {each.label: each.value for each in statement_of(result.record).values}
    assert shown["Area, mean of the crops' maxima (µm²)"] == sum(maxima) / 2
    assert shown["Area, largest nucleus (µm²)"] == max(maxima) > min(maxima)
    assert "Area, maximum (µm²)" not in shown


def test_copies_of_a_crop_do_not_make_up_a_call(score, tmp_path):
    write_slide(first := tmp_path / "a.tif", tumour=45, lymphocyte=15)
    Image.open(first).transpose(Image.Transpose.ROTATE_90).save(turned := tmp_path / "b.png")
    result = score([first, shutil.copy(first, tmp_path / "c.tif"), turned], case="a", mpp=0.25)
    assert no_call(result).startswith("45 distinct tumour nuclei were measured")
    assert "few_nuclei" in result.document["note_codes"]


@pytest.mark.parametrize(
    ("mpp", "sign"), [(0.5, "hardly any is as small"), (0.125, "smaller than")]
)
def test_a_contradicted_scale_gives_no_call(score, mpp, sign):
    result = score(mpp=mpp, nuclei="all")
    assert "contradict the stated scale" in no_call(result)
    assert sign in result.document["notes"][0]
    assert result.document["slide"]["mpp"] == mpp
    assert no_call(score(mpp=mpp, nuclei="all", scale_check="off")) is None


def test_one_crop_at_another_magnification_is_named(score, folder, tmp_path):
    image = Image.open(folder / "mixed.tif")
    image.resize((2 * image.width,) * 2, Image.Resampling.NEAREST).save(tmp_path / "40x.png")
    result = score([folder / "mixed.tif", tmp_path / "40x.png"], case="a", mpp=0.25)
    assert "the stated scale of '40x.png'" in no_call(result)


def test_large_nuclei_among_lymphocytes_keep_their_call(score, tmp_path):
    write_slide(tmp_path / "a.tif", 0, RADII_PX | {"tumour": (19, 23)}, tumour=130, lymphocyte=12)
    result = score(tmp_path / "a.tif")
    assert result.scores["area_median_um2"] > 80
    assert no_call(result) is None
    assert "scale_doubted" not in json.dumps(result.document)
