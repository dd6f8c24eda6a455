"""A batch from Python, and the page that shows it all."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image

import slidemeter
from slidemeter import ScaleError, UsageError, study


def test_a_sheet_in_memory_gives_a_row_for_each_case(drawn, crop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    box, rgb = shapely.box(0, 0, 300, 400), drawn.rgb[500:900, :400]
    slides = [crop("a.tif").name, crop("b.tif", 1), rgb]
    sheet = pd.DataFrame(
        {"slide": slides, "roi": [None, np.nan, box], "mpp": 0.25, "truth": [7.5, 7.5, 9]},
        pd.Index([1.0, 1.0, 2.0], name="case"),
    )
    table = slidemeter.score_batch(sheet)
    alone = slidemeter.score(slides[:2], case="1"), slidemeter.score(rgb, mpp=0.25, roi=box)
    assert [*table["case"]] == ["1", "2"]
    assert [*table["truth"]] == [7.5, 9]
    assert [*table["area_sd_um2"]] == pytest.approx([each.scores["area_sd_um2"] for each in alone])
    outcomes = pd.DataFrame({"dog": [2, 1], "months": [5, 9], "died": [1, 0]})
    cohort = study.read_cohort(outcomes, "dog", "months", "died", markers="count", results=table)
    assert [*cohort.markers["count"]] == [each.scores["count"] for each in alone[::-1]]


def test_a_failure_has_its_row_and_a_rerun_scores_nothing_again(drawn, tmp_path):
    (broken := tmp_path / "broken.tif").write_text("no image")
    slides = {"dog-1": drawn.rgb[:400, :400], "other": broken}
    first = slidemeter.score_batch(slides, mpp=0.25, out=tmp_path)
    assert [*first["status"]] == ["scored", "failed"]
    written = (file := tmp_path / first["folder"][0] / "result.json").stat().st_mtime_ns
    pd.testing.assert_frame_equal(slidemeter.score_batch(slides, mpp=0.25, out=tmp_path), first)
    assert file.stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("slides", "keywords", "cause"),
    [
        (pd.DataFrame({"slide": ["absent.tif"]}), {}, "^the DataFrame.*line 2: there is no slide"),
        (pd.DataFrame({"dog": [1]}), {}, "no column slide"),
        (pd.DataFrame({"slide": [17]}), {}, "`slide` takes a path"),
        ("absent.csv", {}, "absent.csv"),
        ([], {}, "empty"),
        (["a.tif"], {"case": "a"}, "column case"),
        (["a.tif"], {"threads": "two"}, "whole number"),
        (np.full((2, 9, 9, 3), 200), {}, "mpp="),
    ],
)
def test_a_wrong_batch_is_named(slides, keywords, cause):
    with pytest.raises((UsageError, ScaleError), match=cause):
        slidemeter.score_batch(slides, **keywords)


def test_the_code_of_the_page_on_notebooks_runs(drawn, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/notebooks.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    Image.fromarray(drawn.rgb[:800, :800]).save("field.png")
    Image.fromarray(drawn.labels[:800, :800] > 0).save("mask.png")
    rows = [(n, name, 5 * n + len(name) * n % 4) for n in range(12) for name in ("ann", "bo")]
    pd.DataFrame(rows, columns=["slide", "name", "stils"]).to_csv("readings.csv")
    names = {}
    for code in re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        exec(code, names)
    assert names["table"]["area_sd_um2"].nunique() == 1
    assert (tmp_path / "study/agreement.html").exists()
