"""An assay that Slidemeter has never heard of goes every way that its own do."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import jsonschema
import numpy as np
import pandas as pd
import pytest
from skimage.measure import regionprops_table

import slidemeter
from slidemeter.assays.json_schema import result_schema
from slidemeter.inference.devices.cpu import Device
from slidemeter.service.config import load_config
from slidemeter_client.cli import main as client_main
from support.inputs import run
from support.laboratory import Lis, in_background, notes, observations, validated
from support.review_api import Api, corners
from support.servers import SLIDEMETER, Server, until

KI67 = "--assay", "ki67", "--no-quality"


def score(path, **options):
    return slidemeter.score(path, "ki67", quality=False, **options)


def test_the_command_line_report_summary_and_exports(stained, tmp_path, capsys):
    out, options = tmp_path / "out", (*KI67, "--export", "geojson,csv,labels")
    assert run("score", stained[0], *options, "--out", out) == 0
    printed, report = capsys.readouterr().out, (out / "stained/report.html").read_text()
    for words in (
        "Ki-67 index (%), not validated",
        "44.4",
        "Ki-67⁺",
        "a made-up rule",
        "by colour",
    ):
        assert words in printed
        assert words in report
    assert "in the cell cycle" in report
    features = json.loads((out / "stained/objects.geojson").read_text())["features"]
    names = [feature["properties"]["classification"]["name"] for feature in features]
    assert names == list(pd.read_csv(out / "stained/objects.csv")["class"])
    assert pd.Series(names).value_counts().to_dict() == {
        "Ki-67⁺": 40,
        "Ki-67⁻": 50,
        'not "tumour"': 10,
    }
    jsonschema.validate(slidemeter.load_result(out / "stained").document, result_schema())

    assert run("score", stained[0], tmp_path / "absent.tif", *options, "--out", out) == 1
    row = pd.read_csv(out / "summary.csv").iloc[0]
    assert (row.index_percent, row["class_Ki-67⁺_count"]) == (pytest.approx(100 * 40 / 90), 40)
    assert (row.call, row.caveats) == (
        "Proliferation: high (a made-up rule).",
        "not validated: index_percent",
    )


def test_its_options_reach_it_and_a_rerun_notices_them(stained, tmp_path, capsys):
    def count_and_skip(*options):
        assert run("score", stained[0], *KI67, *options, "--out", tmp_path / "out", "--json") == 0
        printed = capsys.readouterr()
        return json.loads(printed.out)["scores"]["count"], "skipped" in printed.err

    (least := tmp_path / "least.txt").write_text("20")
    assert count_and_skip() == (90, False)
    assert count_and_skip("--index-of", "tumour") == (90, True)
    assert count_and_skip("--index-of", "all") == (100, False)
    assert [count_and_skip("--least-area", least) for _ in range(2)] == [(67, False), (67, True)]
    least.write_text("1")
    assert count_and_skip("--least-area", least) == (90, False)
    result = score(stained[0], index_of="all", least_area=least)
    assert result.scores["count"] == 100
    assert result.record.provenance.settings["least_area"] == "least.txt"


@pytest.mark.parametrize(
    ("assay", "options", "cause"),
    [
        ("ki67", {"index_of": "some"}, "choose from tumour, all"),
        ("ki67", {"reader": "a.csv"}, "--reader is for --assay hemosiderin"),
        ("ki67", {"cutoffs": "canine-mct"}, "takes no --cutoffs"),
        ("morphometry", {"index_of": "all"}, "--index-of is for --assay ki67"),
        ("morphometry", {"mppp": 1}, "--mppp is no assay's option"),
    ],
)
def test_a_wrong_option_is_named(stained, assay, options, cause):
    with pytest.raises(slidemeter.UsageError, match=cause):
        slidemeter.score(stained[0], assay, **options)


def test_the_server_review_the_client_and_hl7(stained, tmp_path, capsys):
    (tmp_path / "least.txt").write_text("20")
    assays = {"ki67": {"options": {"index_of": "all", "least_area": "least.txt"}}}
    with (
        in_background(Lis()) as lis,
        Server(tmp_path, destinations=[lis.destination], assays=assays) as server,
    ):
        job = Api(server).scored(stained[0], assay="ki67", accession="S27-1")
        assert job.result["scores"] == {"count": 75, "index_percent": 40}
        fetch = "fetch", job.id, *server.flags, "--out", tmp_path / "fetched"
        assert client_main(list(map(str, fetch))) == 0
        printed = capsys.readouterr().out
        assert "Ki-67 index (%): 40.0 (not validated)" in printed
        assert "Proliferation: high (a made-up rule)" in printed

        # Review scores with the file that the job was scored with.
        (tmp_path / "least.txt").write_text("1000")
        gallery = job.get("/gallery/stained")
        assert gallery["total"] == 40
        job.change("reject", ids=[cell["id"] for cell in gallery["cells"]])
        assert job.result["scores"] == {"count": 45, "index_percent": 0}
        state = job.get("/review")
        assert state["panel"]["main"][0] == ["Ki-67 index (%), not validated", "0.0", "40.0"]
        assert state["assay"]["styles"][0]["label"] == "Ki-67⁺"
        drawn = job.get("/overlay?left=0&top=0&right=700&bottom=700")["objects"]
        assert {*drawn["paths"]} == {"rejected", "negative", "other"}
        assert job.api.call("GET", f"/api/jobs/{job.id}/cells/1.jpg").status == 200
        job.change("undo")
        job.change("include", points=corners(0, 0, 700, 345))
        signed = job.change("sign_off")
        until(lambda: len(lis.messages) == 2)

    assert signed["class_counts"] == {"Ki-67⁺": 30, "Ki-67⁻": 7, 'not "tumour"': 0}
    found = observations(message := validated(lis.messages[1]))
    assert found["ki67.regions.index_percent"] == ("81.1", "%", "F")
    assert found["ki67.regions.proliferation"] == ("high", "", "F")
    assert found["ki67.regions.class.Ki-67%E2%81%BA.count"] == ("30", "{count}", "F")
    assert "Class Ki-67⁺: Nuclei" in str(message)
    assert "Ki-67 index (%), not validated" in str(message)
    assert "not that of a hotspot" in notes(message)
    assert "It goes by colour." in notes(message)


def test_a_server_checks_its_options_as_it_starts(tmp_path):
    (file := tmp_path / "config.toml").write_text('assays.ki67.options.index_of = "some"')
    with pytest.raises(slidemeter.UsageError, match=r"in `assays.ki67`, --index-of 'some'"):
        load_config(tmp_path, file, {})


def test_an_objects_class_is_its_highest_mean(stained):
    path, rgb, labels = stained
    objects = score(path).objects.sort_values(["y", "x"])
    means = regionprops_table(labels, rgb, properties=["intensity_mean"])
    levels = np.column_stack([means["intensity_mean-0"], means["intensity_mean-2"], [110] * 100])
    shares = levels.max(axis=1) / levels.sum(axis=1)
    assert list(objects.class_probability) == pytest.approx(shares, abs=1e-12)
    assert list(pd.factorize(objects["class"])[0]) == list(levels.argmax(axis=1))


@pytest.mark.parametrize(("mpp", "batch_tiles"), [(0.25, 1), (0.5, 1), (0.5, 3)])
def test_seams_do_not_show_in_classes(
    stained, model_writer, tmp_path, monkeypatch, mpp, batch_tiles
):
    def objects(tile_px):
        model = model_writer(tmp_path / str(tile_px), tile_px=tile_px, mpp=mpp)
        found = score(stained[0], model=model, block_size=4 * tile_px).objects
        return found.drop(columns="id").sort_values(["y", "x"], ignore_index=True)

    whole, one_at_a_time = objects(1024), Device.maps.__wrapped__

    @contextmanager
    def stacked(device, model, tiles, clock):
        """As a GPU answers."""
        yield np.concatenate([next(one_at_a_time(device, model, [tile], clock)) for tile in tiles])

    monkeypatch.setattr(Device, "maps", stacked)
    monkeypatch.setattr(Device, "batch_tiles", batch_tiles)
    monkeypatch.setattr(Device, "needs_one_shape", batch_tiles > 1)
    assert len(whole) == 100
    pd.testing.assert_frame_equal(objects(32), whole, check_exact=True)


def test_a_broken_package_spoils_only_its_own_assay(stained, tmp_path):
    (info := tmp_path / "broken-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[slidemeter.assays]\nbroken = no_such_package\n")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}

    copy = shutil.copy(stained[0], tmp_path / "copy.tif")

    def ended(assay):
        command = [*SLIDEMETER, "score", stained[0], copy, "--assay", assay, "--out", tmp_path]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    assert ended("ki67").returncode == 0
    refused = ended("broken")
    assert refused.returncode == 2
    assert "the assay 'broken' of no_such_package does not load" in refused.stderr
