"""Choosing a study's regions and orders."""

import base64
import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from slidemeter.readings.sampling import sampled
from slidemeter.readings.sources import Source
from slidemeter.results.folders import read_record
from support.inputs import names_in, rectangle, run, write_features, write_tiff


def cases_of(study, out):
    study.export(out)
    return pd.read_csv(out / "cases.csv")


def tile_of(reader, position):
    body = reader.get(f"cases/{position}/tiles/0/0/0.jpg").body
    return np.asarray(Image.open(io.BytesIO(body)), float)


@pytest.fixture(scope="module")
def greys(tmp_path_factory):
    """Eight slides, each of which shows its own number."""
    folder = tmp_path_factory.mktemp("greys")
    for i in range(8):
        write_tiff(folder / f"grey{i}.tif", np.full((64, 64, 3), 20 + 30 * i, np.uint8))
    return folder


def test_each_reader_and_round_has_its_own_order_and_answers_follow_it(lab, greys, tmp_path):
    orders = []
    for attempt in range(2):
        study = lab.create("stils", greys, "--seed", 5, "--rounds", 2, "--washout-days", 0)
        seen = []
        for reader in map(study.reader, ("ann", "bo")):
            for reader.round in (1, 2):
                seen.append([round((tile_of(reader, i).mean() - 20) / 30) for i in range(8)])
                for position, number in enumerate(seen[-1]):
                    assert reader.hand_in().status == 409
                    reader.enter(position, "answer", values={"stils_percent": number})
                assert reader.hand_in().status == 200
        orders.append(seen)
        table = study.export(tmp_path / str(attempt))
        assert len(table) == 32
        assert table.case.tolist() == [f"grey{value:.0f}" for value in table.stils_percent]
    assert orders[0] == orders[1]
    assert len({*map(tuple, orders[0])}) == 4
    assert all(sorted(order) == list(range(8)) for order in orders[0])


def test_regions_come_from_a_table_or_from_annotations(lab, slide, drawn, tmp_path):
    table = tmp_path / "regions.csv"
    table.write_text("slide,case,group,x,y,width,height\ndrawn.tif,=A,p1,1000,500,300,200\n")
    ann = (study := lab.create("stils", slide, "--regions", table)).reader("ann")
    # With 100 µm of tissue around it.
    assert ann.get("cases/0").json["image"] == {"width_px": 1100, "height_px": 1000, "mpp": 0.25}
    assert np.abs(tile_of(ann, 0) - drawn.rgb[100:612, 600:1112]).mean() < 4
    first = cases_of(study, tmp_path / "first")
    assert first[["case", "group", "x", "width"]].values.tolist() == [["'=A", "p1", 1000, 300]]
    again = lab.create("stils", slide, "--regions", tmp_path / "first/cases.csv")
    assert cases_of(again, tmp_path / "again").equals(first)

    marked = rectangle(0, 0, 200, 200, name="a"), rectangle(900, 700, 1100, 900, name="b")
    file = write_features(tmp_path / "any.geojson", *marked)
    apart = lab.create("nuclei-100", slide, "--regions", file)
    assert cases_of(apart, tmp_path / "apart").case.tolist() == ["drawn a", "drawn b"]
    panel = lab.create("anisokaryosis", slide, "--regions", file)
    assert panel.count == 1
    tile = tile_of(panel.reader("ann"), 0)
    assert tile.shape == (200, 402, 3)
    assert tile[:, 200:202].mean() < 15
    assert np.abs(tile[:, 202:] - drawn.rgb[700:900, 900:1100]).mean() < 4


def test_sampled_regions_are_the_models_fields_and_follow_the_seed(lab, lavage, tmp_path):
    fields = {(f["x"], f["y"]): f["ths"] for f in lavage.result["fields"]}
    drawn = []
    for seed in (1, 1):
        study = lab.create("macrophages", "--jobs", "balf", "--sample", 3, "--seed", seed)
        cases = cases_of(study, tmp_path / study.name)
        assert cases.stratum.nunique() == 3
        assert (cases[["width", "height"]] == 500).all(axis=None)
        assert cases.model_score.tolist() == pytest.approx(
            [fields[c.x, c.y] for c in cases.itertuples()]
        )
        drawn.append(tuple(cases.case))
    assert drawn[0] == drawn[1]


def test_rare_strata_get_their_share_and_so_does_each_slide(lavage):
    """Of 1,000 fields on ten slides, few are high, and only on two of the slides."""
    record, random, sources = read_record(lavage.folder), np.random.default_rng(0), []
    for slide in range(10):
        scores = [*random.uniform(0, 10, 80), *random.uniform(10.1, 40, 9), 40, *[None] * 4]
        scores += [70 if slide < 2 else 10] * 6
        place = {"crop": 0, "y": 0, "width_px": 500, "height_px": 500}
        fields = [place | {"x": 500 * i, "ths": each} for i, each in enumerate(scores)]
        own = type(record).from_json(json.loads(json.dumps(record.as_json() | {"fields": fields})))
        sources.append(Source(f"s{slide}", lavage.folder, [], [], own))
    chosen = sampled(sources, "ths", [10, 40], 40, None, seed=0)
    scores = pd.Series([each.model_score for each in chosen], dtype=float)
    assert pd.cut(scores, [-1, 10, 40, 100]).value_counts(dropna=False).tolist() == [10] * 4
    assert len({each.name for each in chosen}) == 40
    assert {each.source for each in chosen} == {*sources}
    assert sampled(sources, "ths", [10, 40], 40, None, seed=1) != chosen
    limited = sampled(sources, "ths", [10, 40], None, 3, seed=0)
    assert [each.source for each in limited] == [source for source in sources for _ in range(3)]


def test_files_take_their_results_and_outlive_them(lab, lavage, cytospin, tmp_path):
    copy = shutil.copy(cytospin[0], tmp_path / "renamed.tif")
    results = shutil.copytree(lavage.folder, tmp_path / "results/any")
    study = lab.create("macrophages", copy, "--results", results.parent, "--rounds", "assisted")
    copy.unlink()
    shutil.rmtree(results)
    ann = study.reader("ann")
    assert tile_of(ann, 0).shape == (512, 512, 3)
    assert ann.get("cases/0/overlay?left=0&top=0&right=400&bottom=400&px=1").json["parts"]
    assert cases_of(study, tmp_path / "out").model_score[0] == pytest.approx(
        lavage.result["scores"]["ths"]
    )


def test_the_admins_page_sends_jobs_and_files(lab, lavage):
    lab.token("ann")
    content = base64.b64encode(b"slide;x;y;width;height\nACC-7391;0;0;99;99\nbalf;9;9;99;99\n")
    asked = {
        "task": "macrophages",
        "jobs": [lavage.id],
        "plan": {"name": "Page", "readers": ["ann"]},
    }
    wrong = lab.admin.call("POST", "/api/studies", asked | {"regions": {"balf.geojson": "e30="}})
    assert wrong.json["error"].startswith("balf.geojson: ")
    made = lab.admin.must("POST", "studies", asked | {"regions": {"r.csv": content.decode()}})
    assert made["cases"] == 2
    assert "already" in lab.admin.call("POST", "/api/studies", asked).json["error"]


def test_a_wrong_plan_is_named_and_leaves_nothing(lab, lavage, crop, tmp_path, capsys):
    slide, table = crop(), tmp_path / "regions.csv"
    table.write_text("slide,x,y,width,height\ncrop,400,0,100,100\n")
    (tmp_path / "sheet.csv").write_text("slide,roi\ncrop,crop.geojson\n")
    (tmp_path / "other.csv").write_text("slide\nabsent.svs\n")
    (tmp_path / "task.toml").write_text(
        'title = "T"\ninstructions = ""\nquestions = [{key = "a", label = "A"}]'
    )
    before = names_in(lab.server.data / "readings")
    for arguments, words in [
        (["stils"], "needs slides"),
        (["grading", slide], "choose from"),
        ([tmp_path / "task.toml", slide], "either `most` or `choices`"),
        (["stils", tmp_path / "absent.svs"], "no such file"),
        (["stils", write_tiff(tmp_path / "bare.tif", np.zeros((9, 9, 3), "u1"), None)], "--mpp"),
        (["stils", slide, crop("twin.tif")], "the same slide"),
        (["stils", slide, crop("other/crop.tif", 1)], "taken for one"),
        (["stils", slide, "--regions", table], "leaves the image of 448 x 448 px"),
        (["stils", slide, "--regions", tmp_path / "other.csv"], "fits none"),
        (["stils", slide, "--regions", tmp_path / "sheet.csv"], "roi is not read"),
        (["nuclei-12", slide, "--mpp", 2], "need 1 or finer"),
        (["stils", slide, "--sample", 2], "--results"),
        (["stils", slide, "--rounds", "assisted"], "--results"),
        (["stils", slide, "--rounds", "blind,open"], "blind"),
        (["stils", slide, "--rounds", "assisted,blind", "--washout-days", 0], "needs a washout"),
        (["stils", "--jobs", lavage.id], "no job with a result of stils"),
        (["macrophages", "--jobs", lavage.id, "--sample", 9], "the slides give 4"),
        (["macrophages", "--jobs", lavage.id, "--sample", 2, "--strata", "9,1"], "rising"),
    ]:
        assert lab.attempt(*arguments) == 2, arguments
        assert words in capsys.readouterr().err, arguments
    assert run("readings", "list", "--data", tmp_path / "none") == 2
    assert names_in(lab.server.data / "readings") == before


def test_a_jobs_regions_and_crops_are_read_with_its_scores(lab, crop, tmp_path):
    halves = rectangle(0, 0, 200, 448, name="left"), rectangle(230, 0, 448, 448, name="right")
    marked = lab.admin.scored(
        crop("marked.tif", 2), regions=write_features(tmp_path / "r.json", *halves)
    )
    case = lab.admin.scored(crop("a.tif"), crop("b.tif", 1), case_name="dog")
    jobs, results = ("--jobs", f"{marked.id},{case.id}"), [marked.result, case.result]

    apart = cases_of(lab.create("nuclei-100", *jobs), tmp_path / "apart")
    assert apart.case.tolist() == ["marked left", "marked right", "dog a", "dog b"]
    parts = [part["scores"]["area_sd_um2"] for each in results for part in each["regions"]]
    assert apart.model_score.tolist() == pytest.approx(parts)
    panels = cases_of(lab.create("nuclei-12", *jobs), tmp_path / "panels").drop_duplicates("case")
    assert panels.model_score.tolist() == pytest.approx(
        [r["scores"]["area_sd_um2"] for r in results]
    )

    study = lab.create("nuclei-12", "--jobs", "dog", "--rounds", "assisted")
    (folder := lab.server.data / "jobs" / case.id).rename(folder.with_name("gone"))
    seen = study.reader("ann").get("cases/0/overlay?left=0&top=0&right=901&bottom=448&px=1").json
    assert [part["shift"] for part in seen["parts"]] == [[0, 0], [453, 0]]
    assert tile_of(study.reader("ann"), 0).shape == (448, 512, 3)
    folder.with_name("gone").rename(folder)
