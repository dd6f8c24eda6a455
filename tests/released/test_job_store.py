"""A server's data folder, as `kill -9` left it in release 31d4625, and a watcher's record.

Its jobs have edits of every kind, and its outbox has messages in every state.
"""

import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pypdfium2
import pytest

import slidemeter
from support.comparing import assert_holds, without, without_bands
from support.laboratory import Lis, in_background, observations, validated
from support.review_api import Api, Reviewed
from support.servers import Server, until

REVIEWED = ["morphometry", "case", "marked", "hemosiderin", "stils", "regions", "dicom"]
JOBS = [*REVIEWED, "not_evaluable", "failed", "superseded"]
DOCUMENTED = ("id", "state", "revision", "signed_by", "superseded_by")
IDENTIFYING = ("name", "assay", "accession", "slide_id", "priority", "submitted", "reason")
OF_A_DELIVERY = ("id", "destination", "status", "state", "control_id")


@contextmanager
def serving(unpacked, folder, lis):
    shutil.copytree(unpacked / "data", folder / "data")
    models = [str(unpacked / "models" / name) for name in ("tissue", "cells")]
    with Server(folder, destinations=[lis.destination], models=models) as server:
        yield Api(server, (unpacked / "reviewer-token").read_text())


@pytest.fixture(scope="module")
def api(unpacked, tmp_path_factory):
    """Its LIS is away, so the messages that waited go on waiting."""
    with serving(unpacked, tmp_path_factory.mktemp("server"), Lis()) as api:
        yield api


@pytest.fixture(scope="module")
def connected(unpacked, tmp_path_factory):
    """A second server, whose jobs the tests change, and its LIS."""
    folder = tmp_path_factory.mktemp("server")
    with in_background(Lis()) as lis, serving(unpacked, folder, lis) as api:
        yield api, lis


def only(document, keys):
    return {key: document[key] for key in keys}


@pytest.mark.parametrize("name", JOBS)
def test_a_job_keeps_its_identifiers_revisions_and_messages(api, answers, name):
    earlier = answers["jobs"][name]
    job = Reviewed(api, earlier["row"]["id"])
    deliveries = [only(each, OF_A_DELIVERY) for each in earlier["row"]["deliveries"]]
    assert_holds(job.get(""), only(earlier["row"], DOCUMENTED + IDENTIFYING))
    assert_holds(job.get("")["deliveries"], deliveries)
    for number, result in enumerate(earlier["results"]):
        assert_holds(job.get(f"/result?revision={number}"), result, at=f"revision {number}")
    if earlier["history"]:
        assert_holds(job.get("/review")["history"], earlier["history"])


@pytest.mark.parametrize("name", REVIEWED)
def test_the_page_can_show_a_job(api, answers, name):
    path = f"/api/jobs/{answers['jobs'][name]['row']['id']}"
    for part in ("report", "tiles/0/0/0/0.jpg", "overlay?left=0&top=0&right=300&bottom=300"):
        assert api.call("GET", f"{path}/{part}").status == 200, part


def test_a_scanner_fetches_its_original_files_unchanged(api, answers, unpacked, tmp_path):
    earlier = answers["jobs"]["morphometry"]
    job_id = earlier["row"]["id"]
    with api.server.client((unpacked / "scanner-token").read_text()) as client:
        assert [job.options.case_id for job in client.jobs(accession="S27-0")] == ["C-7"]
        assert_holds(client.result(job_id, revision=0), earlier["results"][0])
        fetched = client.download(job_id, tmp_path, revision=0)
    (stored,) = unpacked.glob(f"data/jobs/{job_id}/try-*/result")
    files = [path.relative_to(stored) for path in stored.rglob("*") if path.is_file()]
    assert Path("objects.geojson") in files
    for path in {*files} - {Path("result.json"), Path("report.html")}:
        assert (fetched / path).read_bytes() == (stored / path).read_bytes()
    report = (stored / "report.html").read_text().partition("<body>")[2]
    assert (fetched / "report.html").read_text().endswith(report)


@pytest.mark.parametrize("name", [*REVIEWED, "not_evaluable"])
def test_a_fetch_gives_the_latest_revision_with_its_report(api, answers, tmp_path, name):
    earlier = answers["jobs"][name]
    with api.server.client() as client:
        fetched = slidemeter.load_result(client.download(earlier["row"]["id"], tmp_path))
    assert_holds(fetched.document, earlier["results"][-1])
    standing = fetched.record.standing
    assert (standing.signed_by, standing.why_not) == (earlier["row"]["signed_by"], None)
    for page in pypdfium2.PdfDocument(fetched.folder / "report.pdf"):
        assert standing.stage.upper() in page.get_textpage().get_text_range()


def test_a_superseded_job_gives_no_score_of_its_own(api, answers):
    row = answers["jobs"]["superseded"]["row"]
    with api.server.client() as client:
        job = client.job(row["id"])
    assert (job.scored, job.stage, job.superseded_by) == (False, "withdrawn", row["superseded_by"])


def test_a_repeated_submission_gives_the_stored_job(api, answers, unpacked):
    identifiers = {"accession": "S27-4", "slide_id": "A1", "case_id": "C-7"}
    with api.server.client((unpacked / "scanner-token").read_text()) as client:
        job = client.submit(unpacked / "slides/section.tif", "stils", key="stils", **identifiers)
    assert job.job_id == answers["jobs"]["stils"]["row"]["id"]


def test_a_job_that_was_queued_runs(api, answers):
    with api.server.client() as client:
        job = client.wait(answers["queued"])
        assert (job.options.accession, client.result(job.job_id)["assay"]) == ("S27-60", "regions")


@pytest.mark.parametrize("name", REVIEWED)
def test_review_goes_on_and_reaches_the_lis_as_it_would_have(connected, answers, name):
    (api, lis), earlier = connected, answers["jobs"][name]
    job = Reviewed(api, earlier["row"]["id"])
    for change, result in earlier["later"]:
        now = job.change(**change)
        if name == "stils":  # its band now waits for the signature, and notes say so
            result = result if change["action"] == "sign_off" else without_bands(result)
            now["notes"] = [note for note in now["notes"] if "interval" not in note]
        assert_holds(now, without(result, "format", "notes", "review"), 1e-9)
        assert_holds(now["review"], without(result["review"], "time"))
        assert len(now["notes"]) == len(result["notes"]), now["notes"]
    if not earlier["row"]["accession"]:
        api.must("POST", f"jobs/{job.id}/accession", {"accession": "S27-99"})
    until(lambda: all(each["state"] != "waiting" for each in job.get("")["deliveries"]))

    messages = [validated(each) for each in lis.messages if each["OBR.F3"] == job.id]
    for message, expected in zip(messages, earlier["messages"], strict=True):
        assert [message[field] for field in ("OBR.F2", "OBR.F25", "SPM.F2")] == expected["header"]
        sent = observations(message)
        for code, (value, unit, status) in expected["observations"].items():
            assert sent[code][1:] == (unit, status), code
            assert not unit or sent[code][0] == value, code  # words may change, and numbers not
        assert name != "dicom" or message["PID.F3"] == "P-9"


def test_a_watcher_sends_nothing_twice_and_fetches_what_it_awaited(api, released):
    """It has another token than before, so only its record can tell it what it has sent."""

    def watch(*options):
        command = [sys.executable, "-m", "slidemeter_client", "watch", "scanner", "--once"]
        command += ["--quiet", "0", "--state", "watcher.sqlite", "--out", "fetched"]
        subprocess.run([*command, *api.server.flags, *options], check=False)
        return [job["name"] for job in api.get("jobs")["jobs"]]

    before = [job["name"] for job in api.get("jobs")["jobs"]]
    assert watch() == before
    assert [path.parent.name for path in released.glob("fetched/*/result.json")] == ["dog-3"]
    assert watch("--mpp", "0.4") == ["glass", *before]
