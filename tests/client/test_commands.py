"""The client's command line, and the files that it sends."""

import os
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import tifffile
from grpc_tools import protoc

import slidemeter
from slidemeter_client import SlideError
from slidemeter_client.cli import main
from slidemeter_client.records import resumable_key
from slidemeter_client.slides import find_slides
from support.inputs import names_in, rectangle, results_in, write_features, write_tiff
from support.inputs import run as run_here

CLIENT = Path(__file__).parents[2] / "client"


def run(server, *arguments):
    return main([str(argument) for argument in (*arguments, *server.flags)])


def test_submit_writes_a_folder_for_each_slide(server, crop, tmp_path, capsys):
    paths, out = (
        [crop("one/a.tif"), tmp_path / "absent.svs", crop("two/a.tif", 1)],
        tmp_path / "out",
    )
    for _ in range(2):
        assert run(server, "submit", *paths, "--out", out) == 1
        assert "absent.svs: no such file" in capsys.readouterr().err
        fetched = [slidemeter.load_result(out / name).scores for name in results_in(out)]
        assert fetched == [slidemeter.score(path).scores for path in paths[::2]]


def test_a_sheet_gives_the_tables_of_a_local_run(server, crop, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    crop("a.tif"), crop("b.tif", 1), crop("c.tif", 2)
    write_features(tmp_path / "c.json", rectangle(0, 0, 300, 448, name="left"))
    sheet = (
        "slide;case;roi;mpp;assay;age\na.tif;Rex;;0,26;;7\nb.tif;Rex;;0,26;;\nc.tif;Bo;c.json;;;9"
    )
    Path("sheet.csv").write_text(sheet + "\nx.tif;Al;;;;1\nc.tif;Cy;;;other;2")
    assert run(server, "submit", "--sheet", "sheet.csv", "--out", "sent") == 2
    assert re.search("line 5: there is no .* line 6: .*'other'", error := capsys.readouterr().err)
    assert ": job " not in error
    Path("sheet.csv").write_text(sheet)
    assert run(server, "submit", "--sheet", "sheet.csv", "--out", "sent") == 0
    job_id = re.findall(r": job (\w+)", capsys.readouterr().err)[-1]
    assert run(server, "fetch", job_id, "--out", "sent") == 0
    assert run_here("score", "--sheet", "sheet.csv", "--out", "local") == 0
    for name, order in (("summary.csv", "input"), ("regions.csv", "region")):
        sent, local = (
            pd.read_csv(Path(out, name), index_col=order).sort_index().drop(columns="date")
            for out in ("sent", "local")
        )
        # A server's notes say that the result is not signed.
        pd.testing.assert_frame_equal(
            *(t.drop(columns="notes", errors="ignore") for t in (sent, local))
        )
    assert sent.age.tolist() == [7, 7, 9]


def test_one_file_of_readers_serves_a_batch(server, cytospin, tmp_path):
    slides, points = [tmp_path / "a.tif", tmp_path / "b.tif"], tmp_path / "points.csv"
    for path, top in zip(slides, (0, 300), strict=True):
        write_tiff(path, tifffile.imread(cytospin[0])[top : top + 300], 1)
    points.write_text("reader,image,x,y,grade\nAnn,a,30,30,1\nBo,a,30,30,2\nAnn,b,30,30,3")
    options = "--assay", "hemosiderin", "--reader", points, "--out", tmp_path / "out"
    assert run(server, "submit", *slides, *options) == 0
    readers = pd.read_csv(tmp_path / "out/readers.csv")[["folder", "reader", "ths"]]
    assert readers.to_numpy().tolist() == [["a", "Ann", 100], ["a", "Bo", 200], ["b", "Ann", 300]]
    assert len(pd.read_csv(tmp_path / "out/a/matches.csv")) == 2


def test_no_wait_then_fetch_jobs_and_delete(server, crop, tmp_path, capsys):
    assert run(server, "submit", crop(), "--no-wait", "--accession", "later") == 0
    (job_id,) = capsys.readouterr().out.splitlines()
    (tmp_path / "out/crop").mkdir(parents=True)
    assert run(server, "fetch", job_id, "--out", tmp_path / "out") == 0
    assert "not a tumour score" in capsys.readouterr().out
    assert [len(names_in(tmp_path / "out" / name)) for name in names_in(tmp_path / "out")] == [0, 5]
    assert run(server, "jobs", "--accession", "later") == 0
    assert capsys.readouterr().out.split()[:2] == [job_id, "done"]
    assert [run(server, command, job_id) for command in ("cancel", "delete", "delete")] == [1, 0, 1]


def test_a_wrong_call(server, crop):
    assert run(server, "submit", crop(), "--assay", "other") == 2
    assert run(server, "submit", crop("a.tif"), crop("b.tif"), "--key", "a") == 2


def test_a_case_name_is_not_a_path(client, crop, tmp_path):
    job = client.wait(client.submit([crop()], case="../con").job_id)
    assert client.download(job.job_id, tmp_path / "out").parent == tmp_path / "out"


@pytest.mark.parametrize("case", ["dog", "dog: 17"])
def test_a_case_that_gains_a_crop_replaces_its_folder(client, crop, tmp_path, case):
    crops, out = [crop("a.tif"), crop("b.tif", 1)], tmp_path / "out"
    local = slidemeter.score(crops[:1], case=case, out=tmp_path / "local").folder
    for count in (1, 2):
        job = client.wait(client.submit(crops[:count], case=case).job_id)
        folder = client.download(job.job_id, out)
        assert names_in(out) == [local.name]
    assert slidemeter.load_result(folder).scores == slidemeter.score(crops, case=case).scores


def test_an_interrupted_run_gets_its_key_again():
    with pytest.raises(KeyboardInterrupt), resumable_key("a") as first:
        raise KeyboardInterrupt
    with resumable_key("a") as again, resumable_key("a") as meanwhile:
        assert first == again != meanwhile
    with resumable_key("a") as afterwards:
        assert afterwards != first


def test_a_file_that_changes_on_the_way_is_not_submitted(client, slide, tmp_path):
    path = shutil.copy(slide, tmp_path)
    with pytest.raises(SlideError, match="changed"):
        client.submit(path, progress=lambda done, total: os.utime(path, (done, done)))


@pytest.mark.parametrize("pattern", ["cmu1-ybr-full", "cmu1-ybr-full/*"])
def test_label_images_stay_on_the_scanner(data, pattern):
    (found,) = find_slides((data / "slides/dicom").glob(pattern))
    assert list(found.files()) == ["cmu1-ybr-full/volume.dcm"]


@pytest.mark.parametrize("kept", [0, 200, 360, 650])
def test_a_series_with_a_level_cut_short_is_not_sent(data, tmp_path, kept):
    for level, size in ((0, kept), (1, None)):
        content = (data / f"slides/derived/dicom-full/level-{level}.dcm").read_bytes()
        (tmp_path / f"{level}.dcm").write_bytes(content[:size])
    (found,) = find_slides([tmp_path])
    with pytest.raises(SlideError, match=r"0\.dcm is damaged"):
        found.files()
    with pytest.raises(slidemeter.InputError, match=r"0\.dcm is damaged"):
        slidemeter.score(tmp_path)


def test_an_interrupted_batch_of_odd_names_doubles_nothing(server, client, crop, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    for index, name in enumerate(["a\\b", "M\udcfcller", "c"]):
        folder = crop(f"in/{name}.tif", index).parent
    with monkeypatch.context() as patch:
        patch.setattr("slidemeter_client.commands._await_results", interrupt)
        assert run(server, "submit", folder, "--accession", "odd") == 130
    assert run(server, "submit", folder / "*.tif", "--accession", "odd") == 0
    assert sorted(job.name for job in client.jobs(accession="odd")) == ["M_ller", "a_b", "c"]


def test_the_watcher_sends_a_failed_slide_again_with_its_remedy(server, drawn, tmp_path):
    write_tiff(tmp_path / "in/a.tif", drawn.rgb[:400, :401], mpp=None)
    command = "watch", tmp_path / "in", "--quiet", 0, "--once", "--out", tmp_path / "out"
    assert run(server, *command, "--assay", "morfometry") == 2
    assert run(server, *command) == 1
    assert run(server, *command, "--mpp", 0.25) == 0
    assert names_in(tmp_path / "out") == ["a"]


def test_the_generated_code_is_current(tmp_path):
    outputs = [f"--{kind}_out={tmp_path}" for kind in ("python", "pyi", "grpc_python")]
    includes = [f"-I{CLIENT}", f"-I{Path(protoc.__file__).parent / '_proto'}"]
    assert protoc.main(["protoc", *includes, *outputs, "slidemeter_client/v1/scoring.proto"]) == 0
    generated = list(tmp_path.rglob("scoring_*"))
    assert len(generated) == 3
    for path in generated:
        assert path.read_text() == (CLIENT / path.relative_to(tmp_path)).read_text()
