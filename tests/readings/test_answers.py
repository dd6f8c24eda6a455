"""Each task's protocol, and its export in the commands that take it."""

import json
import sqlite3
import time
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from readings.lab import Lab, ring
from support.inputs import names_in, rectangle, run, write_features
from support.servers import Server


def agreement(capsys, table, *options):
    capsys.readouterr()
    named = "--case", "case", "--slide", "slide", "--reader", "reader", "--resamples", 200
    assert run("study", "agreement", table, *named, "--json", *options) == 0
    return json.loads(capsys.readouterr().out)


def test_an_estimate_is_checked_timed_and_can_be_amended(lab, crop, tmp_path, capsys):
    study = lab.create("stils", crop("a.tif"), crop("b.tif", 1))
    ann, bo, began = study.reader("ann"), study.reader("bo"), time.time()
    for answer, words in [
        ({}, "is needed"),
        ({"values": {"stils_percent": 101}}, "from 0 to 100"),
        ({"values": {"stils_percent": "5"}}, "from 0 to 100"),
        ({"values": {"stils_percent": 5, "ths": 1}}, "does not ask"),
        ({"values": {"stils_percent": 5}, "evaluable": False}, "has no value"),
        ({"values": {"stils_percent": 5, "region_type": "Other regions"}}, "is not evaluable"),
        ({"values": {"stils_percent": 5, "region_type": "Fat"}}, "one of"),
    ]:
        assert words in ann.refusal(0, "answer", **answer)
    assert "no marks" in ann.refusal(0, "mark", id="a", points=[[1, 1]])
    ann.enter(0, "answer", values={"stils_percent": 50}, seconds=4)
    saved = ann.enter(0, "answer", values={"stils_percent": 5}, seconds=2.5, comment="=1+1")
    assert began < saved["time"] < time.time()
    ann.enter(1, "answer", values={"region_type": "Other regions"}, evaluable=False)
    bo.read_all(values={"stils_percent": 8, "stroma_percent": 30})

    first, second = (
        study.export(tmp_path / "out").query("reader == 'ann'").sort_values("position").itertuples()
    )
    assert (first.stils_percent, first.seconds, first.amendments) == (5, 6.5, 1)
    assert first.comment == "'=1+1"
    assert pd.Timestamp(first.answered).timestamp() == pytest.approx(saved["time"], abs=0.01)
    assert (second.evaluable, second.region_type) == ("no", "Other regions")
    figures = agreement(capsys, tmp_path / "out/readings.csv", "--score", "stils_percent")
    assert (figures["readings"], figures["scores"], figures["overall"]["value"]) == (4, 3, 6)


def test_a_skipped_question_is_not_taken_for_not_evaluable(lab, crop, tmp_path, capsys):
    study = lab.create("stils", crop("a.tif"), crop("b.tif", 1))
    ann = study.reader("ann")
    ann.enter(0, "answer", values={"stils_percent": 5})
    ann.enter(1, "answer", values={"stils_percent": 5, "stroma_percent": 20})
    study.reader("bo").read_all(values={"stils_percent": 8, "stroma_percent": 30})
    study.export(out := tmp_path / "out")
    figures = agreement(capsys, out / "readings-stroma_percent.csv", "--score", "stroma_percent")
    assert figures["readings"] == figures["scores"] == 3


def test_two_rounds_of_categories_give_a_report_once_closed(lab, crop, tmp_path, capsys):
    slides = [crop(f"{i}.tif", i, 64) for i in range(3)]
    study = lab.create("anisokaryosis", *slides, "--rounds", 2, "--washout-days", 0)
    for name, tier in (("ann", "moderate"), ("bo", "severe")):
        reader = study.reader(name)
        for _ in range(2):
            reader.read_all(values={"karyomegaly": "present", "anisokaryosis": tier})
    study.export(tmp_path / "out")
    options = "--score", "anisokaryosis", "--categories", "none to mild,moderate,severe"
    figures = agreement(capsys, tmp_path / "out/readings.csv", *options, "--condition", "round")
    assert figures["categories"]["categories"]["same_percent"]["value"] == 0

    path = f"/api/studies/{study.id}"
    assert lab.admin.call("GET", f"{path}/rounds/1/agreement/anisokaryosis").status == 409
    assert lab.admin.call("DELETE", path).status == 409
    assert lab.command("close", study.name) == 0
    page = lab.admin.call("GET", f"{path}/rounds/1/agreement/anisokaryosis")
    assert b"round 1 against round 2" in page.body
    assert "sandbox" in page.headers["Content-Security-Policy"]
    assert lab.command("delete", study.name) == 0
    assert study.id not in names_in(lab.server.data / "readings")


def test_twelve_nuclei_are_stratified_and_measured_as_measure_does(lab, slide, tmp_path):
    fields = rectangle(400, 300, 1000, 700), rectangle(1200, 1200, 1800, 1600)
    study = lab.create(
        "nuclei-12", slide, "--regions", write_features(tmp_path / "r.json", *fields)
    )
    ann, radii = study.reader("ann"), np.linspace(10, 21, 12)
    for i, radius in enumerate(radii):
        label, outline = ["small", "intermediate", "large"][i // 4], ring(640 + 46 * i, 100, radius)
        if i == 4:
            assert "4 small nuclei already" in ann.refusal(
                0, "mark", id="x", points=outline, label="small"
            )
            assert "4 small, 0 intermediate" in ann.refusal(0, "answer", has_no_more=True)
            for wrong, words in [
                (ring(100, 100, 10), "one of the fields"),
                (ring(642, 100, 10), "marked already"),
                (ring(700, 5, 10), "inside the region"),
                (ring(900, 250, 120), "no nucleus"),
            ]:
                assert words in ann.refusal(0, "mark", id="x", points=wrong, label=label)
        ann.enter(0, "mark", id=f"n{i}", points=outline, label=label)
    ann.enter(0, "answer")

    (row,), areas = study.export(tmp_path / "out").itertuples(), np.pi * (radii / 4) ** 2
    exported = row.area_mean_um2, row.area_sd_um2, row.area_max_um2
    assert exported == pytest.approx((areas.mean(), areas.std(ddof=1), areas.max()), rel=0.01)
    file = tmp_path / "out/outlines-round-1/ann/drawn.geojson"
    outline = json.loads(file.read_text())["features"][0]["geometry"]["coordinates"][0]
    assert np.mean(outline[1:], axis=0) == pytest.approx([1234, 1300])
    assert run("measure", file, "--image", slide, "--stratified", "--out", tmp_path / "m") == 0
    scores = json.loads((tmp_path / "m/drawn/result.json").read_text())["scores"]
    assert exported == pytest.approx([scores[f"area_{each}_um2"] for each in ("mean", "sd", "max")])


def test_the_grid_goes_from_the_centre_out_and_takes_whole_fields(lab, slide, tmp_path):
    file = write_features(tmp_path / "r.json", rectangle(0, 0, 1800, 1500))
    ann = (study := lab.create("nuclei-100", slide, "--regions", file)).reader("ann")
    fields = np.array(ann.get("cases/0").json["fields"])
    places = fields[:, :2] / 300
    assert sorted(places.tolist()) == [[x, y] for x in range(6) for y in range(5)]
    assert (np.abs(np.diff(places, axis=0)).sum(axis=1) == 1).all()
    from_border = np.minimum(places, (5, 4) - places).min(axis=1)
    assert from_border.tolist() == [2] * 2 + [1] * 10 + [0] * 18

    assert "highlighted" in ann.refusal(0, "mark", id="x", points=ring(*fields[9, :2] + 150, 10))
    for done, corner in enumerate(fields[:3, :2]):
        for i in range(36):
            centre = corner + 25 + 50 * np.array(divmod(i, 6))
            ann.enter(0, "mark", id=f"n{done}_{i}", points=ring(*centre, 12, 12))
        assert "finish the field" in ann.refusal(0, "answer")
        ann.enter(0, "fields", done=done + 1)
        if done < 2:
            assert "100 nuclei are needed" in ann.refusal(0, "answer", has_no_more=True)
    ann.enter(0, "answer")
    assert study.export(tmp_path / "out")["count"].tolist() == [108]


def test_macrophages_go_to_score_with_their_readers(lab, lavage, cytospin, tmp_path, capsys):
    (slide, points, grades), study = cytospin, lab.create("macrophages", "--jobs", lavage.id)
    ann, bo = study.reader("ann"), study.reader("bo")
    for i in range(300):
        if i == 299:
            assert "there are 299" in ann.refusal(0, "answer")
        ann.enter(0, "mark", id=f"m{i}", points=[points[i].tolist()], label=str(grades[i]))
    assert "already" in ann.refusal(0, "mark", id="x", points=[points[0].tolist()], label="1")
    ann.enter(0, "answer")
    for i, label in ((0, "4"), (1, "4"), (2, "4"), (1, "1")):
        bo.enter(0, "mark", id=f"m{i}", points=[points[i].tolist()], label=label)
    bo.enter(0, "answer", has_no_more=True)
    bo.enter(0, "unmark", id="m2")
    assert bo.hand_in().status == 409
    assert study.export(tmp_path / "unconfirmed").ths[1] == 300
    bo.enter(0, "answer", has_no_more=True)

    table, own = study.export(out := tmp_path / "out"), 100 * grades[:300].mean()
    assert table.ths.tolist() == pytest.approx([own, 250])
    assert table["count"].tolist() == [300, 2]
    options = "--score", "ths", "--algorithm", "slidemeter"
    bias = agreement(capsys, out / "readings-and-model.csv", *options)["algorithm"]["each_reader"]
    assert bias[0]["bias"] == pytest.approx(lavage.result["scores"]["ths"] - own)
    assert lab.command("close", study.name) == 0
    assert bo.attempt(0, "answer", has_no_more=True).status == 409
    page = lab.admin.call("GET", f"/api/studies/{study.id}/rounds/1/agreement/ths")
    assert b"slidemeter against the readers" in page.body

    assert (out / "points-round-1/balf.csv").read_text() == (out / "points-round-1.csv").read_text()
    options = "--assay", "hemosiderin", "--reader", out / "points-round-1.csv"
    assert run("score", slide, *options, "--out", tmp_path / "scored") == 0
    readers = pd.read_csv(tmp_path / "scored/readers.csv")
    assert (readers.reader.tolist(), readers.ths.tolist()) == (
        ["ann", "bo"],
        pytest.approx([own, 250]),
    )


def test_what_was_acknowledged_survives_a_kill_and_a_restore(crop, tmp_path, capsys):
    with Server(tmp_path / "first") as server:
        lab = Lab(server)
        study = lab.create("macrophages", crop("a.tif"), crop("b.tif", 1))
        ann = study.reader("ann")
        ann.enter(0, "answer", evaluable=False)
        ann.enter(1, "mark", id="a", points=[[30, 40]], label="2")
        before = ann.get("cases/1").json, ann.get("cases/1/tiles/0/0/0.jpg").body
    assert run("backup", "--data", server.data, tmp_path / "backup") == 0
    restored = Server(tmp_path / "second")
    assert run("restore", "--data", restored.data, tmp_path / "backup") == 0
    with restored:
        ann.api.server = lab.server = restored
        assert (ann.get("cases/1").json, ann.get("cases/1/tiles/0/0/0.jpg").body) == before
        assert before[0]["marks"][0]["points"] == [[30, 40]]
        assert ann.api.get(f"readings/{study.id}")["answered"] == [True, False]
    capsys.readouterr()
    assert lab.command("list") == 0
    assert "ann  1 of 1    1 of 2   open" in capsys.readouterr().out

    next((tmp_path / "backup/readings").rglob("a.tif")).unlink()
    assert run("restore", "--data", tmp_path / "third", tmp_path / "backup") == 1
    assert "incomplete" in capsys.readouterr().err
    with closing(sqlite3.connect(restored.data / "readings/readings.sqlite")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
        database.execute("PRAGMA user_version = 2")
    assert lab.command("list") == 2
    assert "upgrade Slidemeter" in capsys.readouterr().err
