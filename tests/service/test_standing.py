"""Every way out gives the one result that stands for a slide, and says who signed it."""

import json
import shutil
import uuid

import pandas as pd
import pypdfium2
import pytest
import tifffile

import slidemeter
from slidemeter import study
from slidemeter_client import RefusedError
from slidemeter_client.cli import main
from support.inputs import names_in
from support.laboratory import Lis, in_background, pyramid
from support.review_api import Api, Reviewed, corners
from support.servers import Server, code_of, until

SD = "area_sd_um2"
# Chinese, Korean, Greek, Russian, Hebrew, Arabic, Thai and Hindi.
SCRIPTS = ["王芳", "김민준", "Νίκος", "Жанна", "דנה", "ليلى", "สมชาย", "कमल"]


@pytest.fixture(scope="module")
def hospital(tmp_path_factory):
    """A server with an LIS. Each test has accession numbers of its own."""
    folder = tmp_path_factory.mktemp("standing")
    with in_background(Lis()) as lis, Server(folder, destinations=[lis.destination]) as server:
        yield Hospital(server, lis)


class Hospital:
    def __init__(self, server, lis):
        self.server, self.lis, self.client = server, lis, server.client()
        self.api = Api(server, server.add_token("Dr Lindqvist", "reviewer"))

    def scored(self, path, accession=None, **options):
        job = self.client.submit(path, accession=accession or uuid.uuid4().hex[:8], **options)
        return Reviewed(self.api, self.client.wait(job.job_id).job_id)

    def run(self, *arguments):
        return main([str(each) for each in (*arguments, *self.server.flags)])

    def watch(self, folder, *options):
        pattern = "--pattern", r"^(?P<accession>[A-Z]\d+-\d+)"
        out = "--out", folder.with_name("out")
        return self.run("watch", folder, "--once", "--quiet", 0, *pattern, *out, *options)

    def told(self, accession):
        """The LIS's messages under an accession number, as job ids with statuses."""
        until(lambda: not self.server.metric("slidemeter_deliveries", state="waiting"))
        seen = self.lis.seen("OBR.F2", "OBR.F3", "OBR.F25")
        return [({a, b} - {accession}).pop()[:32] + s for a, b, s in seen if accession in (a, b)]

    def sent(self, job):
        until(lambda: all(d["state"] != "waiting" for d in job.get("")["deliveries"]))
        return job


def pages_of(folder):
    pdf = pypdfium2.PdfDocument(folder / "report.pdf")
    return [" ".join(page.get_textpage().get_text_range().split()) for page in pdf]


def stored(folder):
    return json.loads((folder / "result.json").read_text())


def in_study(out, name):
    matched = study.read_results(out).matched([name])
    return matched.results[0].scores, " ".join(matched.notes)


def test_a_signed_revision_is_what_every_way_out_gives(hospital, crop, tmp_path, capsys):
    out, exports = tmp_path / "out", ["csv", "geojson", "labels"]
    job = hospital.scored(crop(side=900), "H27-1", export=exports)
    original = job.result["scores"]
    job.change("include", points=corners(0, 0, 500, 900))
    assert hospital.run("fetch", job.id, "--out", out) == 0
    assert "Preliminary: revision 1, not signed" in capsys.readouterr().out
    signed = job.change("sign_off")["scores"]
    assert signed["count"] < original["count"]

    assert hospital.run("fetch", job.id, "--out", out) == 0
    printed, folder = capsys.readouterr().out, out / "crop"
    assert f"{signed[SD]:.2f}" in printed
    assert "Final: revision 2, signed by Dr Lindqvist" in printed
    assert hospital.client.result(job.id)["scores"] == signed == in_study(out, "crop")[0]
    message = hospital.client.job(job.id)
    assert (message.scored, message.stage, message.signed_by) == (True, "final", "Dr Lindqvist")
    objects = pd.read_csv(folder / "objects.csv")
    counted = objects[~objects.on_edge & (objects["class"] == "tumour")]
    assert (len(counted), counted.area_um2.std()) == (signed["count"], pytest.approx(signed[SD]))
    assert len(slidemeter.load_result(folder).objects) == len(objects)
    assert len(json.loads((folder / "objects.geojson").read_text())["features"]) == len(objects)
    assert not tifffile.imread(folder / "labels.tif")[:, 600:].any()
    html, pages = (folder / "report.html").read_text(), pages_of(folder)
    for text in (html, " ".join(pages)):
        for fact in ("H27-1", "Dr Lindqvist", stored(folder)["review"]["time"], "Include"):
            assert fact.lower() in text.lower()
        assert f"{signed[SD]:.2f}" in text
    assert len(pages) > 1
    assert all("FINAL" in page and "H27-1" in page for page in pages)

    assert hospital.run("fetch", job.id, "--out", out, "--revision", 0) == 0
    assert "revision 0, the original" in capsys.readouterr().out
    (earlier,) = set(out.iterdir()) - {folder}
    assert stored(earlier)["scores"] == original
    assert all("WITHDRAWN" in page for page in pages_of(earlier))
    assert "revision 2 replaces it" in (earlier / "report.html").read_text()
    assert in_study(out, "crop")[0] == signed
    assert "no longer stands" in in_study(earlier, "crop")[1]
    assert hospital.run("fetch", job.id, "--out", out, "--revision", 9) == 1

    job.change("reopen", reason="the label is in doubt")
    job.change("no_score", reason="wrong patient")
    (folder / "my notes.txt").write_text("mine")
    capsys.readouterr()
    assert hospital.run("fetch", job.id, "--out", out) == 1
    printed = capsys.readouterr()
    assert "wrong patient" in printed.err
    assert f"{signed[SD]:.2f}" not in printed.out + (folder / "report.html").read_text()
    assert not hospital.client.job(job.id).scored
    assert not in_study(out, "crop")[0]
    assert all("CORRECTED" in page for page in pages_of(folder))
    assert slidemeter.load_result(folder).objects.empty
    assert not (folder / "objects.csv").exists()
    assert (folder / "my notes.txt").read_text() == "mine"


def test_a_pathologists_own_value_is_marked_everywhere(hospital, cytospin, tmp_path, capsys):
    job, out = hospital.scored(cytospin[0], assay="hemosiderin"), tmp_path / "out"
    job.change("override", key="ths", value=333, reason="counted by eye")
    job.change("sign_off")
    assert hospital.run("fetch", job.id, "--out", out) == 0
    html, pages = (out / "balf/report.html").read_text(), pages_of(out / "balf")
    for text in (capsys.readouterr().out, html, pages[0], in_study(out, "balf")[1]):
        assert "own value" in text
    assert "333" in pages[0]


def test_names_print_in_any_script_and_stay_text(hospital, crop, tmp_path):
    markup = '<b>#panic("x")</b> $x$'
    job = hospital.scored(crop(), " ".join(SCRIPTS), slide_id=markup)
    folder = hospital.client.download(job.id, tmp_path / "out")
    text = pages_of(folder)[0]
    assert all(sorted(name) in [sorted(word) for word in text.split()] for name in SCRIPTS)
    assert markup in text
    assert markup not in (folder / "report.html").read_text()
    assert b"/.notdef" not in (folder / "report.pdf").read_bytes()


def test_a_signed_result_comes_out_without_its_slide(hospital, crop, tmp_path):
    job = hospital.scored(crop())
    job.change("sign_off")
    (hospital.server.data / "jobs" / job.id / "input/crop.tif").write_bytes(b"rot")
    assert "FINAL" in pages_of(hospital.client.download(job.id, tmp_path / "out"))[0]


def test_a_rescan_supersedes_an_unsigned_job_at_once(hospital, crop, tmp_path, capsys):
    out = tmp_path / "out"
    first = hospital.sent(hospital.scored(crop("a.tif"), "H27-2", slide_id="A1"))
    folder = hospital.client.download(first.id, out)
    other_slide = hospital.scored(crop("c.tif", 2), "H27-2", slide_id="A2")
    second = hospital.scored(crop("b.tif", 1), "H27-2", slide_id="A1")
    job = hospital.client.job(first.id)
    assert (job.scored, job.stage, job.superseded_by) == (False, "withdrawn", second.id)
    assert hospital.client.job(other_slide.id).scored
    assert first.attempt("sign_off").status != 200
    assert hospital.client.result(first.id)["scores"] == second.result["scores"]
    assert hospital.run("fetch", first.id, "--out", out) == 0
    assert f"job {second.id} supersedes it" in capsys.readouterr().err
    assert stored(out / "b")["scores"] == second.result["scores"]
    assert all("WITHDRAWN" in page for page in pages_of(folder))
    assert not in_study(out, "a")[0]
    told = [each for each in hospital.told("H27-2") if other_slide.id not in each]
    assert told == [first.id + "P", first.id + "X", second.id + "P"]


def test_a_rescan_waits_behind_a_signed_job_until_it_is_signed(hospital, crop, tmp_path):
    out, first = tmp_path / "out", hospital.scored(crop(), "H27-3")
    first.change("sign_off")
    blurred = hospital.scored(crop(index=2), "H27-3")
    assert blurred.attempt("no_score", reason="blurred").status == 200
    second = hospital.scored(crop(index=1), "H27-3")
    assert hospital.client.job(second.id).rescan_of == first.id
    assert [hospital.run("fetch", job.id, "--out", out) for job in (first, second)] == [0, 1]
    assert in_study(out, "crop")[0] == first.result["scores"]
    assert hospital.told("H27-3") == [first.id + "P", first.id + "F"]
    assert code_of(hospital.client.delete, first.id) == "FAILED_PRECONDITION"

    second.change("sign_off")
    assert hospital.told("H27-3")[2:] == [first.id + "X", second.id + "F"]
    assert hospital.run("fetch", second.id, "--out", out) == 0
    assert in_study(out, "crop")[0] == second.result["scores"]
    assert [job.job_id for job in hospital.client.jobs(accession="H27-3") if job.scored] == [
        second.id
    ]


@pytest.mark.parametrize("accession", ["H27-4", ""])
def test_a_finest_level_that_the_watcher_sees_late(hospital, drawn, tmp_path, accession):
    folder = tmp_path / "in/series"
    folder.mkdir(parents=True)
    levels = pyramid(drawn.rgb[:512, : 512 + 128 * len(accession)], AccessionNumber=accession)
    for number in (1, 0):
        levels[number].save_as(folder / f"{number}.dcm", enforce_file_format=True)
        hospital.watch(folder.parent)
    assert names_in(tmp_path / "out") == ["series"]
    result = stored(tmp_path / "out/series")
    assert (result["slide"]["mpp"], len(result["standing"]["supersedes"])) == (0.25, 1)


def test_the_watcher_follows_a_review_a_rename_and_its_correction(hospital, crop, tmp_path, caplog):
    path, out = crop("in/H27-200.tif", side=450), tmp_path / "out"
    assert hospital.watch(path.parent) == 0
    job = Reviewed(hospital.api, stored(out / "H27-200")["standing"]["job_id"])
    signed = job.change("sign_off")
    assert hospital.watch(path.parent) == 0
    assert stored(out / "H27-200")["standing"]["signed_by"] == "Dr Lindqvist"

    path.rename(path.with_stem("H27-201"))
    hospital.watch(path.parent)
    assert "conflict: this scan was sent as H27-200" in caplog.text
    assert f"job {job.id}: conflict" in hospital.server.log.read_text()
    assert "H27-201" in json.dumps(hospital.sent(job).get(""))

    asked = {"accession": "H27-201", "slide_id": "H27-201"}
    corrected = hospital.api.must("POST", f"jobs/{job.id}/accession", asked)["id"]
    assert hospital.told("H27-200") == [job.id + each for each in "PFX"]
    assert hospital.told("H27-201") == [corrected + "F"]
    assert hospital.watch(path.parent) == 0
    (folder,) = (each for each in out.iterdir() if not stored(each)["standing"]["why_not"])
    assert stored(folder)["scores"] == signed["scores"]
    assert all("H27-201" in page and "FINAL" in page for page in pages_of(folder))
    assert "Dr Lindqvist corrected the identifiers" in pages_of(folder)[0]


def test_the_watcher_marks_the_folder_of_a_removed_job(hospital, crop, tmp_path):
    path, out = crop("in/H27-250.tif", side=449), tmp_path / "out"
    hospital.watch(path.parent)
    job = hospital.sent(Reviewed(hospital.api, stored(out / "H27-250")["standing"]["job_id"]))
    hospital.api.must("DELETE", f"jobs/{job.id}")
    until(lambda: not hospital.api.get("jobs?search=H27-250")["jobs"])
    hospital.watch(path.parent)
    assert "removed the job" in stored(out / "H27-250")["standing"]["why_not"]
    assert not in_study(out, "H27-250")[0]


def test_a_rescan_stands_once_the_signed_job_has_moved_away(hospital, crop):
    mislabelled = hospital.scored(crop(), "H27-400")
    mislabelled.change("sign_off")
    rescan = hospital.scored(crop(index=1), "H27-400")
    signed = hospital.scored(crop(index=2), "H27-402")
    signed.change("sign_off")
    path = f"/api/jobs/{mislabelled.id}/accession"
    assert b"has a signed result" in hospital.api.call("POST", path, {"accession": "H27-402"}).body
    assert hospital.api.call("POST", path, {"accession": "H27-401"}).status == 200
    assert hospital.client.job(rescan.id).scored
    assert hospital.told("H27-400")[2:] == [mislabelled.id + "X", rescan.id + "P"]


def test_a_renamed_scan_whose_job_is_superseded_is_scored(hospital, crop, tmp_path):
    path = crop("in/H27-300.tif", side=451)
    hospital.watch(path.parent)
    mislabelled = path.rename(tmp_path / "H27-301.tif")
    hospital.watch(crop("in/H27-300.tif", 1, side=451).parent)
    shutil.move(mislabelled, path.parent)
    assert hospital.watch(path.parent) == 0
    for accession in ("H27-300", "H27-301"):
        assert sum(job.scored for job in hospital.client.jobs(accession=accession)) == 1


def test_the_watcher_sends_only_what_its_rules_name(hospital, crop, tmp_path, caplog):
    caplog.set_level("INFO")
    for index, name in enumerate(["H27-5_HE", "H27-5_Ki67", "H27-5_control_HE"]):
        folder = crop(f"in/{name}.tif", index, side=452).parent
    assert hospital.watch(folder, "--assay-for", "*_he=morphometry", "--skip", "*CONTROL*") == 0
    assert [job.name for job in hospital.client.jobs(accession="H27-5")] == ["H27-5_HE"]
    assert "Ki67.tif: not sent, as it matches no --assay-for" in caplog.text
    assert "control_HE.tif: not sent, as it matches --skip" in caplog.text


@pytest.mark.parametrize("unseen", "\u200b\u202e\ufeff\xa0\xad\u3164\ufe0f\x1b\t\x85\udcfc")
def test_an_identifier_with_an_unseen_character_is_refused(hospital, crop, unseen):
    for field in ("accession", "slide_id", "case_id"):
        with pytest.raises(RefusedError, match=rf"{field} must be .* U\+.... .* at place 4"):
            hospital.client.submit(crop(side=64), **{field: f"H27{unseen}-6"})


def test_a_dicom_header_is_checked_before_the_upload(hospital, drawn, tmp_path):
    (level,) = pyramid(drawn.rgb[:512, :512], steps=[1], AccessionNumber="H27-7")
    level.save_as(path := tmp_path / "a.dcm", enforce_file_format=True)
    uploaded = hospital.server.metric("slidemeter_uploaded_bytes_total")
    with pytest.raises(RefusedError, match="H27-7, and not H27-8"):
        hospital.client.submit(path, accession="H27-8")
    assert hospital.server.metric("slidemeter_uploaded_bytes_total") == uploaded
    level.SpecificCharacterSet, level.AccessionNumber = "ISO_IR 192", "H27\u200b-7"
    level.save_as(path, enforce_file_format=True)
    with pytest.raises(RefusedError, match="zero width space"):
        hospital.client.submit(path)


def test_a_batchs_scale_is_for_the_files_without_one(hospital, crop, drawn, tmp_path, capsys):
    folder = crop("in/own.tif", side=453).parent
    tifffile.imwrite(folder / "none.tif", drawn.rgb[:906:2, :906:2])

    def scales(*command):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        hospital.run(*command, "--mpp", 0.5, "--out", tmp_path / "out")
        return [stored(each)["slide"]["mpp"] for each in sorted(tmp_path.glob("out/*/"))]

    assert scales("submit", folder) == [0.5, 0.25]
    assert "0.5 µm/px is for files without one" in capsys.readouterr().out
    assert scales("watch", folder, "--once", "--quiet", 0) == [0.5, 0.25]
    assert scales("submit", folder, "--overrule") == [0.5, 0.5]
    assert scales("submit", folder / "own.tif") == [0.5]
