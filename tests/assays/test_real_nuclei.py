"""The shipped model's classes and the scale check, on real tissue."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from skimage.draw import disk

import slidemeter
from support.inputs import write_tiff


def is_doubted(path, mpp):
    return "scale_doubted" in slidemeter.score(path, mpp=mpp, quality=False).document["note_codes"]


@pytest.mark.parametrize(("factor", "least", "most"), [(0.5, 3, 4), (1, 0, 0), (2, 3, 4)])
def test_real_fields_contradict_only_a_wrong_scale(data, factor, least, most):
    fields = pd.read_csv(data / "nuclei/monuseg/index.csv")[::3]
    paths = (data / "nuclei/monuseg" / name for name in fields.image)
    assert least <= sum(map(is_doubted, paths, fields.mpp * factor)) <= most


def test_large_nuclei_need_real_lymphocytes_beside_them(data, tmp_path):
    field = Image.open(data / "faults/large-nuclei/field.jpg")
    large = np.array(field.resize((2 * field.width, 2 * field.height), Image.Resampling.BICUBIC))
    assert is_doubted(write_tiff(tmp_path / "alone.tif", large), 0.25)

    source = Image.open(data / "faults/dense-lymphocytes/turned.jpg")
    source = np.array(source.resize([round(side * 0.22 / 0.25) for side in source.size]))
    found = slidemeter.score(write_tiff(tmp_path / "source.tif", source), quality=False).objects
    inner = found[found.x.between(20, source.shape[1] - 20) & found.y.between(20, len(source) - 20)]
    lymphocytes = inner[inner["class"] == "lymphocyte"].sample(60, random_state=0)
    taken = np.array(Image.open(data / "faults/large-nuclei/labels.png")).repeat(2, 0).repeat(2, 1)
    dy, dx = disk((0, 0), 12)
    places = np.random.default_rng(0).integers(30, len(large) - 30, (1000, 2))
    free = (place for place in places if not taken[place[0] + dy, place[1] + dx].any())
    for each, (y, x) in zip(lymphocytes.itertuples(), free, strict=False):
        large[y + dy, x + dx] = source[int(each.y) + dy, int(each.x) + dx]
    assert not is_doubted(write_tiff(tmp_path / "among.tif", large), 0.25)


def test_drawn_tumour_is_told_from_its_lymphocytes(scored):
    nuclei = scored.objects.query("not on_edge")
    assert (nuclei["class"][nuclei.area_um2 > 25] == "tumour").mean() > 0.9
    assert (nuclei["class"][nuclei.area_um2 < 17] == "lymphocyte").mean() > 0.5
    assert "scale_doubted" not in scored.document["note_codes"]
