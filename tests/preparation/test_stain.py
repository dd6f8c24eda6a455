import numpy as np
import pytest

import slidemeter
from slidemeter.evaluation.marked import read_graded_fields
from slidemeter.slides.drawn import draw_cytospin
from support.inputs import write_tiff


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
