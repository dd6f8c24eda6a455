import numpy as np
import pytest
from PIL import Image

import slidemeter
from slidemeter.evaluation.marked import read_graded_fields
from slidemeter.slides.drawn import draw_cytospin
from support.inputs import run, write_tiff
from support.photos import LIGHTS, tinted


def reason(path, assay, mpp=None):
    return slidemeter.score(path, assay, mpp).reason or ""


def test_the_reason_names_the_assay_that_fits(crop, tmp_path):
    result = slidemeter.score(crop(), "hemosiderin", out=tmp_path)
    assert (result.status, result.scores["ths"], len(result.objects)) == ("not_evaluable", None, 0)
    assert result.reason.endswith("the assay morphometry or stils")
    iron = write_tiff(
        tmp_path / "a.tif", np.kron(draw_cytospin(400, 400)[0], np.ones((2, 2, 1), "u1")), 0.5
    )
    for assay in ("morphometry", "stils"):
        assert slidemeter.score(iron, assay, out=tmp_path).reason.endswith("the assay hemosiderin")


@pytest.mark.parametrize("assay", ["morphometry", "stils", "hemosiderin"])
def test_immunostain_and_fluorescence_fit_no_assay(data, assay):
    assert "no assay fits" in reason(data / "slides/ome/OS-2-ki67-40x.ome.tif", assay)
    assert "fluorescence" in reason(data / "slides/scanner/test3-TRITC 2 (560).ndpi", assay)


def test_other_stains_give_no_hemosiderin_score(data):
    for path in (data / "hemosiderin/balf_other_stain/images").iterdir():
        assert "wrong stain" in reason(path, "hemosiderin", 0.25)
    for name in ("scanner/CMU-1-Small-Region.svs", "ome/OS-1-he-40x.ome.tif"):
        assert "wrong stain" in reason(data / "slides" / name, "hemosiderin")


@pytest.mark.parametrize("name", ["fields_recovered", "fields_feline", "fields_clean"])
def test_iron_fields_pass_with_or_without_blue(data, name):
    fields = read_graded_fields(data / "hemosiderin" / name)
    assert [f.path.name for f in fields if "stain" in reason(f.path, "hemosiderin", f.mpp)] == []


@pytest.mark.parametrize("assay", ["morphometry", "stils"])
def test_romanowsky_smears_get_no_score(data, tmp_path, assay):
    for path in (data / "hemosiderin/balf_other_stain/images").iterdir():
        rgb = np.asarray(Image.open(path).convert("RGB"))
        larger = np.pad(np.rot90(rgb), [(0, 900), (0, 900), (0, 0)], "symmetric")
        photo = write_tiff(tmp_path / "a.tif", tinted(larger, LIGHTS["filament"]))
        for each in (path, photo):
            assert "Romanowsky" in reason(each, assay, 0.25), path


def test_a_stated_stain_overrules_the_check_and_is_recorded(data):
    path = data / "slides/ome/OS-2-ki67-40x.ome.tif"
    document = slidemeter.score(path, stain="he").document
    assert "stain" not in (document["reason"] or "")
    assert document["provenance"]["settings"]["stain"] == "he"
    note = document["notes"][document["note_codes"].index("input.stain_stated")]
    assert "stated to be H&E, though 'OS-2-ki67-40x.ome.tif' looks like neither" in note


@pytest.mark.parametrize(("stain", "cause"), [("iron", "needs H&E"), ("giemsa", "he")])
def test_a_stated_stain_must_suit_the_assay(crop, capsys, stain, cause):
    assert run("score", crop(), "--stain", stain, "--out", crop().parent / "out") == 2
    assert cause in capsys.readouterr().err
