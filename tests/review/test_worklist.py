"""Jobs as a whole: listing, exporting, cancelling, removing and scoring again."""

import io
import os
import signal

import pandas as pd
import psutil
import pytest
from PIL import Image

from slidemeter.errors import InputError
from slidemeter.review.decoders import Decoders
from support.review_api import Api, Reviewed
from support.servers import is_gone, until


def test_an_accessions_slides_are_listed_together_and_exported(api, crop):
    slides = [("a", "=G-1"), ("b", "=G-2"), ("c", "=G-1")]
    a, b, c = (api.scored(crop(f"{name}.tif"), accession=number) for name, number in slides)
    listed = [
        [row["id"] for row in api.get(f"jobs?search=%3Dg-{q}")["jobs"]] for q in ("", "&grouped")
    ]
    assert listed == [[c.id, b.id, a.id], [c.id, a.id, b.id]]

    a.change("reject", ids=[9])
    signed = a.change("sign_off")["scores"]
    table = pd.read_csv(io.BytesIO(api.call("GET", "/api/jobs.csv?search=%3Dg-").body))
    assert list(table.accession) == ["'=G-1", "'=G-1", "'=G-2"]
    assert list(table.stage) == ["preliminary", "final", "preliminary"]
    row = table.iloc[1]
    assert (row.signed_by, row.value) == ("first", pytest.approx(signed[row.score]))


def test_pages_of_groups_neither_repeat_nor_skip_a_job(api, tmp_path):
    (broken := tmp_path / "paged.tif").write_bytes(b"II*\0")
    for number in range(56):
        api.upload(
            {broken.name: broken},
            options={"accession": f"P-{number % 27}", "slide_id": str(number)},
        )
    first = api.get("jobs?search=paged&grouped")
    second = api.get(f"jobs?search=paged&grouped&before={first['next']}")
    assert sorted(int(row["slide_id"]) for row in first["jobs"] + second["jobs"]) == [*range(56)]
    accessions = [{row["accession"] for row in page["jobs"]} for page in (first, second)]
    assert (second["next"], accessions[0] & accessions[1]) == (None, set())


def test_a_job_with_no_scale_is_scored_again_and_removed(server, api, drawn, tmp_path):
    Image.fromarray(drawn.rgb[:448, :448]).save(tmp_path / "photo.png")
    failed = api.scored(tmp_path / "photo.png", accession="A-1")
    assert failed.get("")["state"] == "failed"
    scanner = Api(server, server.add_token("scanner", "scanner"))
    for method, path in [("POST", "/again"), ("POST", "/cancel"), ("DELETE", "")]:
        assert scanner.call(method, f"/api/jobs/{failed.id}{path}", {}).status == 403

    job = Reviewed(api, api.must("POST", f"jobs/{failed.id}/again", {"mpp": 0.25})["id"])
    until(lambda: job.get("")["state"] == "done")
    assert (failed.get("")["superseded_by"], job.get("")["accession"]) == (job.id, "A-1")
    api.must("DELETE", f"jobs/{failed.id}")
    assert api.call("GET", f"/api/jobs/{failed.id}").status == 404
    assert api.call("GET", f"/api/jobs/{job.id}/tiles/0/0/0/0.jpg").status == 200
    job.change("sign_off")
    assert api.call("DELETE", f"/api/jobs/{job.id}").status == 409
    assert api.call("POST", f"/api/jobs/{job.id}/cancel").status == 409


def test_a_corrected_accession_takes_the_signed_result_along(api, crop):
    job = api.scored(crop(), accession="H27-200")
    job.change("reject", ids=[9])
    signed = job.change("sign_off")["scores"]
    assert (
        api.call("POST", f"/api/jobs/{job.id}/accession", {"accession": "H\u200b1"}).status == 400
    )
    moved = Reviewed(
        api, api.must("POST", f"jobs/{job.id}/accession", {"accession": "H27-201"})["id"]
    )
    assert (moved.result["scores"], moved.get("")["signed_by"]) == (signed, "first")
    assert (job.get("")["score"], job.get("")["superseded_by"]) == (None, moved.id)
    assert b"H27-201" in api.call("GET", f"/api/jobs/{moved.id}/report").body
    assert b"withdrawn" in api.call("GET", f"/api/jobs/{moved.id}/report?revision=0").body.lower()
    assert api.call("GET", f"/api/jobs/{moved.id}/report.pdf").body.startswith(b"%PDF")


def test_a_page_cannot_act_under_another_users_name(api):
    headers = api.headers | {"Slidemeter-User": "some%20one"}
    answer = api.call("GET", "/api/jobs", headers=headers)
    assert (answer.status, "first has signed in" in answer.json["error"]) == (401, True)


def test_a_crash_in_a_decoder_ends_only_that_read():
    decoders = Decoders(1)
    with pytest.raises(InputError, match="reader crashed"):
        decoders.call(signal.raise_signal, signal.SIGKILL)
    assert decoders.call(os.getppid) == os.getpid()
    decoders.end_idle()


def test_the_server_itself_never_opens_a_slide_for_the_viewer(server, api, slide):
    job, tile = api.scored(slide), "/api/jobs/{}/tiles/0/0/{}/0.jpg"
    assert api.call("GET", tile.format(job.id, 0)).status == 200
    assert api.call("GET", f"/api/jobs/{job.id}/cells/1.jpg").status == 200
    process = psutil.Process(server.process.pid)
    assert slide.name not in str(process.memory_maps())
    assert slide.name not in str(process.open_files())
    decoders = [each for each in server.workers() if "slidemeter.review.decoders" in each.cmdline()]
    assert decoders
    for each in decoders:
        each.kill()
    until(lambda: all(map(is_gone, decoders)))
    assert api.call("GET", tile.format(job.id, 1)).status == 200
