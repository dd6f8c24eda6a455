import hashlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import slidemeter
from slidemeter_client.v1 import scoring_pb2 as messages
from support.inputs import names_in, rectangle, write_features
from support.servers import Wire, code_of, until

DONE, FAILED = messages.JOB_STATE_DONE, messages.JOB_STATE_FAILED


def test_a_job_gives_the_local_result(client, slide, scored, tmp_path):
    job = client.submit(slide, export=["csv", "labels"], accession="A-1", slide_id="S", case_id="C")
    ended = client.wait(job.job_id)
    assert (ended.state, ended.scored, ended.name) == (DONE, True, "drawn")
    assert (ended.options.accession, ended.options.slide_id, ended.options.case_id) == (
        "A-1",
        "S",
        "C",
    )
    assert client.result(job.job_id)["scores"] == scored.scores
    folder = client.download(job.job_id, tmp_path)
    assert folder == tmp_path / "drawn"
    for name in ("objects.parquet", "objects.csv", "labels.tif", "maps/tissue.png"):
        assert (folder / name).read_bytes() == (scored.folder / name).read_bytes()


def test_regions_cases_and_cutoffs(client, crop, tmp_path):
    roi = write_features(tmp_path / "a.json", rectangle(0, 0, 300, 400))
    crops = [crop("one/a.tif"), crop("two/a.tif", 1)]
    for inputs, options in ((crops[0], {"roi": roi, "mpp": 0.3}), (crops, {"case": "dog"})):
        job = client.wait(client.submit(inputs, cutoffs="canine-mct", **options).job_id)
        local = slidemeter.score(inputs, cutoffs="canine-mct", **options).document
        served = client.result(job.job_id)
        assert all(
            served[key] == json.loads(json.dumps(local[key])) for key in ("regions", "cutoffs")
        )


def test_a_dicom_series(client, data):
    series = data / "slides/derived/dicom-full"
    job = client.wait(client.submit(series / "level-2.dcm").job_id)
    local = slidemeter.score(series)
    assert (job.name, client.result(job.job_id)["scores"]) == ("dicom-full", local.scores)
    assert client.result(job.job_id)["slide"]["sha256"] == local.document["slide"]["sha256"]


def test_an_mrxs_slide_goes_with_its_folder(server, client, data):
    path = data / "slides/unreadable/Mirax2-Fluorescence-1.mrxs"
    files = {path.name: path.read_bytes(), f"{path.stem}/Slidedat.ini": b"FILE_0=Data0000.dat"}
    wire = Wire(server, "mrxs", files)
    wire.start()
    for index, content in enumerate(files.values()):
        wire.send(content, index=index)
    assert code_of(wire.submit) == "FAILED_PRECONDITION"
    job = client.submit(path)
    assert "Index.dat" in names_in(server.data / "jobs" / job.job_id / "input" / path.stem)
    assert "Index.dat doesn't have" in client.wait(job.job_id).reason  # the data are placeholders


def test_a_truncated_slide_fails_with_its_cause(client, crop):
    path = crop()
    path.write_bytes(path.read_bytes()[:-1000])
    job = client.wait(client.submit(path).job_id)
    assert job.state == FAILED
    assert "truncated" in job.reason
    assert code_of(client.result, job.job_id) == "FAILED_PRECONDITION"


def test_a_broken_upload_goes_on_from_its_offset(server, client, crop):
    content = crop().read_bytes()
    wire = Wire(server, "broken", {"crop.tif": content})
    assert (wire.start(), wire.send(content[:1234]), wire.start()) == ([0], [1234], [1234])
    assert code_of(wire.submit) == "FAILED_PRECONDITION"
    assert code_of(wire.send, content[2000:3000], 2000) == "ABORTED"
    assert code_of(wire.send, content, 1234) == "INVALID_ARGUMENT"
    before = server.metric("slidemeter_uploaded_bytes_total")
    assert client.wait(client.submit(crop(), key="broken").job_id).scored
    assert server.metric("slidemeter_uploaded_bytes_total") - before == len(content) - 1234


def test_a_corrupt_chunk_is_never_scored(server, client, crop):
    content = crop().read_bytes()
    wire = Wire(server, "corrupt", {"crop.tif": content})
    wire.start()
    wire.send(content[:5000] + b"\0" + content[5001:])
    assert (code_of(wire.submit), wire.start()) == ("DATA_LOSS", [0])
    wire.send(b"\1" * 5000)
    job = client.wait(client.submit(crop(), key="corrupt").job_id)
    assert client.result(job.job_id)["slide"]["sha256"] == hashlib.sha256(content).hexdigest()


def test_a_key_gives_one_job_and_one_content(server, client, crop):
    path = crop()
    with ThreadPoolExecutor(4) as pool:
        (job_id,) = set(pool.map(lambda _: client.submit(path, key="once").job_id, range(4)))
    assert code_of(client.submit, path, key="once", mpp=0.3) == "ALREADY_EXISTS"
    assert code_of(client.submit, crop(index=1), key="once") == "ALREADY_EXISTS"
    assert code_of(client.submit, crop(side=300), key="once") == "ALREADY_EXISTS"
    with server.client(server.add_token("another", "scanner")) as other:
        assert other.submit(crop(), key="once").job_id != job_id


@pytest.mark.parametrize(
    "options",
    [
        {"assay": "x"},
        {"mpp": 0},
        {"cutoffs": "config.toml"},
        {"export": ["x"]},
        {"accession": "a" * 201},
    ],
    ids=str,
)
def test_wrong_options_are_refused_before_a_long_upload(server, client, slide, options):
    before = server.metric("slidemeter_uploaded_bytes_total")
    assert code_of(client.submit, slide, **options) == "INVALID_ARGUMENT"
    assert server.metric("slidemeter_uploaded_bytes_total") == before


def test_faulty_regions_are_refused(client, crop, tmp_path):
    assert code_of(client.submit, crop(), roi=write_features(tmp_path / "a")) == "INVALID_ARGUMENT"


def test_progress_is_streamed(client, large_slide):
    seen = []
    client.wait(client.submit(large_slide).job_id, lambda job: seen.append(job.tiles_done))
    assert len(set(seen)) > 4


def test_an_urgent_field_passes_a_large_slide_which_can_be_cancelled(
    server, client, large_slide, crop
):
    server.warm()
    large, waiting = (client.submit(path).job_id for path in (large_slide, crop()))
    assert client.wait(client.submit(crop(), priority="urgent").job_id).scored
    assert client.job(large).state == messages.JOB_STATE_RUNNING
    assert code_of(client.delete, large) == "FAILED_PRECONDITION"
    for job_id in (waiting, large):
        assert client.cancel(job_id).state == messages.JOB_STATE_CANCELLED
    until(lambda: names_in(server.data / "jobs" / large) == ["input"])
    assert client.wait(client.submit(crop()).job_id).scored


def test_priority_orders_the_queue(client, large_slide, crop):
    blocker = client.submit(large_slide).job_id
    batch, routine = (client.submit(crop(), priority=p).job_id for p in ("batch", "routine"))
    client.cancel(blocker)
    assert client.wait(routine).end_time.ToDatetime() < client.wait(batch).end_time.ToDatetime()


def test_paging_and_deleting(server, client, crop):
    ids = [client.submit(crop(), accession="paged' OR 1=1").job_id for _ in range(5)]
    wire, pages, token = Wire(server, "", {}), [], ""
    while token or not pages:
        request = messages.ListJobsRequest(page_size=2, page_token=token, accession="paged' OR 1=1")
        page = wire.call("ListJobs", request)
        pages.append([job.job_id for job in page.jobs])
        token = page.next_page_token
    assert pages == [ids[:2:-1], ids[2:0:-1], ids[:1]]
    assert (
        code_of(wire.call, "ListJobs", messages.ListJobsRequest(page_token="x"))
        == "INVALID_ARGUMENT"
    )
    client.delete(client.wait(ids[0]).job_id)
    assert code_of(client.job, ids[0]) == "NOT_FOUND"
    assert ids[0] not in names_in(server.data / "jobs")


def test_sixteen_clients_at_once(server, crop):
    paths = [crop(f"{n}.tif", n % 4, 300 + n) for n in range(16)]

    def scores(path):
        with server.client() as client:
            return client.result(client.wait(client.submit(path).job_id).job_id)["scores"]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(scores, paths)) == [slidemeter.score(path).scores for path in paths]


def test_the_catalogue_names_the_model_in_use(client, scored):
    assay = client.catalogue().assays[0]
    assert (assay.name, list(assay.cutoffs)) == ("morphometry", ["canine-mct"])
    assert assay.models[0].sha256 == scored.document["provenance"]["models"][0]["sha256"]


def test_logs_and_metrics_name_no_patient(server, client, crop):
    broken = shutil.copy(__file__, crop("SECRET.tif").with_name("SECRET.svs"))
    for path in (crop("SECRET.tif"), broken):
        job = client.wait(client.submit(path, accession="SECRET", key=f"SECRET{path}").job_id)
    until(lambda: f"{job.job_id} is failed" in server.log.read_text())
    assert "SECRET" not in server.log.read_text() + server.get("/metrics", server.token)
    for stage in ("upload", "queue", "tissue", "decode", "network", "objects", "exports", "total"):
        assert server.metric("slidemeter_stage_seconds_count", stage=stage) > 0


def test_the_other_assays(client, cytospin, crop, tmp_path):
    (reader := tmp_path / "a.csv").write_text("x,y,grade\n30,30,1\n")
    for path, options in (
        (cytospin[0], {"assay": "hemosiderin", "reader": reader}),
        (crop(), {"assay": "stils"}),
    ):
        served = client.result(client.wait(client.submit(path, **options).job_id).job_id)
        local = slidemeter.score(path, **options).document
        assert all(served.get(key) == local.get(key) for key in ("scores", "assisted", "reason"))
