"""One DICOM slide through the client, the watcher, the page and C-STORE."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import slidemeter
from slidemeter_client.cli import main
from support.inputs import run
from support.laboratory import Lis, in_background, observations, pyramid, store, validated
from support.review_api import Api
from support.servers import Server, code_of, free_port, until

HEADER = {"AccessionNumber": "H27-777", "ContainerIdentifier": "H27-777-A1", "PatientID": "P-7"}
OPTIONS = "--cutoffs", "canine-mct"


@pytest.fixture(scope="module")
def lis():
    with in_background(Lis()) as running:
        yield running


@pytest.fixture(scope="module")
def server(tmp_path_factory, lis):
    port, titles = free_port(), {"MCT": {"assay": "morphometry", "cutoffs": "canine-mct"}}
    dicom = {"listen": f"127.0.0.1:{port}", "callers": ["SCANNER"], "quiet_s": 0.2}
    settings = {"destinations": [lis.destination], "dicom": dicom | {"assays": titles}}
    with Server(tmp_path_factory.mktemp("server"), **settings) as running:
        running.dicom_port = port
        yield running


def saved(levels, folder):
    folder.mkdir(parents=True)
    for number, level in enumerate(levels):
        level.save_as(folder / f"{number}.dcm", enforce_file_format=True)
    return folder


@pytest.fixture
def series(drawn, tmp_path):
    """Its folder is named for the wrong accession."""
    return saved(pyramid(drawn.rgb[:512, :512], **HEADER), tmp_path / "in/H27-600")


def command(server, *arguments):
    return main([str(each) for each in (*arguments, *OPTIONS, *server.flags)])


def by_client(server, folder, accession=None):
    return command(server, "submit", folder, *(["--accession", accession] if accession else []))


def by_watcher(server, folder, accession=None):
    pattern = ["--pattern", f"(?P<accession>{accession})"] if accession else []
    return command(server, "watch", folder.parent, "--quiet", 0, "--once", *pattern)


def by_page(server, folder, accession=""):
    files = {f"{folder.name}/{file.name}": file for file in sorted(folder.iterdir())}
    answer = Api(server).upload(files, options={"cutoffs": "canine-mct", "accession": accession})
    print(answer.body.decode())
    return int(answer.status != 200)


def by_c_store(server, folder):
    return max(store(server.dicom_port, *sorted(folder.iterdir()), called="MCT"))


def job_ids(client):
    return {job.job_id for job in client.jobs()}


def test_every_way_in_gives_the_same_job_result_and_message(server, client, lis, series):
    local = json.loads(json.dumps(slidemeter.score(series, cutoffs="canine-mct").document))
    sent = []
    for way in (by_client, by_watcher, by_page, by_c_store):
        before = job_ids(client)
        assert way(server, series) == 0
        (job_id,) = until(lambda before=before: job_ids(client) - before)
        job, result = client.wait(job_id), client.result(job_id)
        assert (job.options.accession, job.options.slide_id) == ("H27-777", "H27-777-A1")
        assert job.options.cutoffs == "canine-mct"
        assert (result["scores"], result["cutoffs"]) == (local["scores"], local["cutoffs"])
        (message,) = until(lambda id=job_id: [m for m in lis.messages if m["OBR.F3"] == id])
        found = observations(message := validated(message))
        del found["morphometry.review_link"]
        sent.append((message["OBR.F2"], message["SPM.F2"], message["PID.F3"], found))
    assert sent[0][:3] == tuple(HEADER.values())
    assert all(each == sent[0] for each in sent)


@pytest.mark.parametrize("way", [by_client, by_watcher, by_page])
def test_an_accession_that_contradicts_the_header_makes_no_job(
    server, client, series, way, capsys, caplog
):
    before = job_ids(client)
    assert way(server, series, "H27-600") == 1
    assert "number H27-777, and not H27-600" in "".join([*capsys.readouterr(), caplog.text])
    assert job_ids(client) == before
    assert "H27" not in server.log.read_text()
    assert way(server, series.rename(series.with_name("H27-777")), "H27-777") == 0
    (job_id,) = job_ids(client) - before
    assert client.job(job_id).options.accession == "H27-777"


def test_a_refused_slide_does_not_stop_its_batch(server, client, series, crop):
    before = job_ids(client)
    assert command(server, "submit", series, crop(), "--accession", "H27-600") == 1
    assert [client.job(each).name for each in job_ids(client) - before] == ["crop"]


@pytest.mark.parametrize("way", [by_client, by_watcher, by_page, by_c_store])
@pytest.mark.parametrize("tag", HEADER)
def test_levels_that_contradict_each_other_are_refused(server, drawn, tmp_path, way, tag):
    levels = pyramid(drawn.rgb[:256, :256], **HEADER)
    levels[1].update({tag: "other"})
    assert way(server, saved(levels, tmp_path / "in/mixed")) in (1, 0xC000)


def test_any_level_may_hold_the_accession(client, drawn, tmp_path):
    levels = pyramid(drawn.rgb[:256, :256], **HEADER)
    levels[0].AccessionNumber = ""
    folder = saved(levels, tmp_path / "slide")
    assert code_of(client.submit, folder, accession="H27-600") == "FAILED_PRECONDITION"
    assert client.submit(folder).options.accession == "H27-777"


def test_what_a_sender_may_add_to_the_header(client, series, drawn, tmp_path):
    options = client.submit(series, accession=" H27-777 ", slide_id="A1").options
    assert (options.accession, options.slide_id) == ("H27-777", "A1")
    assert client.submit(series, trial=True).options.accession == ""
    unnamed = saved(pyramid(drawn.rgb[:256, :256], AccessionNumber=""), tmp_path / "unnamed")
    assert client.submit(unnamed, accession="H27-600").options.accession == "H27-600"


def test_a_case_is_of_one_accession(client, series, drawn, tmp_path):
    rgb = drawn.rgb[:256, :256]
    same = saved(pyramid(rgb, **HEADER | {"ContainerIdentifier": "A2"}), tmp_path / "same")
    other = saved(pyramid(rgb, **HEADER | {"AccessionNumber": "H27-1"}), tmp_path / "other")
    options = client.submit([series, same], case="dog").options
    assert (options.accession, options.slide_id) == ("H27-777", "")
    assert code_of(client.submit, [series, other], case="dog") == "FAILED_PRECONDITION"


def test_a_repeat_gives_the_job_that_the_header_named(client, series):
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(lambda _: client.submit(series, key="a").job_id, range(3)))) == 1


def test_a_held_job_cannot_be_released_against_its_header(server, client, series, drawn, capsys):
    """An earlier release ignored the header, so a stored job can lack the accession in it."""
    unnamed = saved(pyramid(drawn.rgb[:256, :256], AccessionNumber=""), series.parent / "a")
    job_id = client.wait(client.submit(unnamed).job_id).job_id
    shutil.copytree(series, server.data / "jobs" / job_id / "input/a", dirs_exist_ok=True)
    assert run("outbox", "release", job_id, "H27-600", "--data", server.data) != 0
    assert "H27-777" in capsys.readouterr().err
    assert run("outbox", "release", job_id, "H27-777", "--data", server.data) == 0


@pytest.mark.parametrize(
    "body",
    [
        b"[]",
        b'{"idempotency_key": "\\ud800", "files": [{"path": "a", "size_bytes": 1}]}',
        b'{"idempotency_key": "a", "files": [{"path": "a", "size_bytes": -1}]}',
        b'{"idempotency_key": "a", "file": []}',
    ],
)
def test_a_faulty_declaration_from_the_page(server, body):
    assert Api(server).call("POST", "/api/uploads", body).status == 400
