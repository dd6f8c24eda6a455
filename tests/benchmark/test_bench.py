"""`slidemeter bench`. No test depends on how long anything takes."""

import json
import signal
import subprocess

import pytest
from PIL import Image

from slidemeter.benchmark.figures import figures_of
from slidemeter.benchmark.load import LoadStep, Sample
from slidemeter_client import RefusedError
from support.inputs import names_in, run
from support.laboratory import Lis, in_background
from support.servers import SLIDEMETER, Server, until

ONCE = "--concurrency", 1, "--runs", 1


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


def is_empty(server):
    with server.client() as client:
        return not [*client.jobs()] and not [*server.data.glob("jobs/*")]


def test_figures_from_known_samples():
    timing = {"total_s": 10, "tissue_s": 1, "exports_s": 3, "decode_s": 4, "network_s": 8}
    samples = [Sample(latency_s, 5, timing, {}, 0.5) for latency_s in range(111, 11, -1)]
    figures = figures_of([LoadStep(4, 100, samples), LoadStep(1, 1800, samples, 3000, 700)])
    lowest = figures["levels"][0]
    assert (lowest["slides_per_hour"], lowest["s_per_mm2"], lowest["cpu_s_per_mm2"]) == (
        200,
        3.6,
        6,
    )
    assert (lowest["p50_s"], lowest["p99_s"]) == (61, 110)
    stages = {"queue": 51, "network": 4, "exports": 3, "decode": 2, "tissue": 1, "upload": 0.5}
    assert lowest["stages_s"] == stages
    assert figures["bottleneck"]["stage"] == "network"


def test_a_drawn_slide_gives_a_table_json_and_a_plot(tmp_path, capsys):
    options = "--area", 0.09, "--concurrency", "2,1", "--runs", 3
    assert run("bench", *options, "--out", tmp_path) == 0
    assert names_in(tmp_path) == ["bench.json", "bench.png"]
    figures, printed = json.loads((tmp_path / "bench.json").read_text()), capsys.readouterr().out
    assert figures["tissue_per_slide_mm2"] == pytest.approx(0.09, rel=0.02)
    assert [(row["concurrency"], row["slides"]) for row in figures["levels"]] == [(1, 3), (2, 3)]
    for row in figures["levels"]:
        assert {"decode", "network", "objects", "exports"} <= row["stages_s"].keys()
        assert sum(row["stages_s"].values()) == pytest.approx(sum(row["latencies_s"]) / 3, abs=1e-3)
        assert f"{row['slides_per_hour']:,.0f}" in printed
        assert 100 < row["peak_memory_mb"] < 1500
    assert f"Bottleneck: {figures['bottleneck']['stage']}" in printed
    assert Image.open(tmp_path / "bench.png").format == "PNG"


def test_every_own_slide_counts_equally(crop, tmp_path, capsys):
    crop("in/a.tif"), crop("in/b.tif", side=896)
    options = "--concurrency", 1, "--runs", 3, "--mpp", 0.5, "--json"
    assert run("bench", tmp_path / "in", *options, "--out", tmp_path / "out") == 0
    figures = json.loads(capsys.readouterr().out)
    assert (figures["drawn"], figures["levels"][0]["slides"]) == (False, 4)
    assert figures["tissue_per_slide_mm2"] == pytest.approx((0.224**2 + 0.448**2) / 2, rel=0.02)


def test_an_iron_stain_is_drawn_for_hemosiderin(tmp_path):
    assert run("bench", "--assay", "hemosiderin", "--area", 0.3, *ONCE, "--out", tmp_path) == 0


def test_a_refused_slide_gives_no_figure(crop, tmp_path, capsys):
    assert run("bench", crop(), "--assay", "hemosiderin", *ONCE, "--out", tmp_path / "out") == 1
    assert "crop.tif: not evaluable: wrong stain" in capsys.readouterr().err
    assert names_in(tmp_path / "out") == []


@pytest.mark.parametrize(
    "options",
    [
        ["--area", "0"],
        ["--area", "nan"],
        ["a.svs", "--area", "1"],
        ["--concurrency", "0"],
        ["--concurrency", "one"],
        ["--runs", "3"],
        ["--mpp", "0.5"],
        ["--server", "127.0.0.1:1"],
        ["--server", "127.0.0.1:1", "--token-file", "absent"],
        ["--server", "127.0.0.1:1", "--token-file", "absent", "--threads", "1"],
    ],
    ids=" ".join,
)
def test_a_wrong_call(tmp_path, options):
    assert run("bench", *options, "--out", tmp_path / "out") == 2
    assert not (tmp_path / "out").exists()


def test_a_server_keeps_no_job(server, tmp_path, capsys):
    options = "--area", 0.05, "--concurrency", "1,2", "--runs", 2, "--json"
    assert run("bench", *server.flags, *options, "--out", tmp_path) == 0
    figures = json.loads(capsys.readouterr().out)
    assert {"upload", "queue", "network"} <= figures["levels"][0]["stages_s"].keys()
    assert (figures["machine"], figures["levels"][0]["peak_memory_mb"]) == (None, None)
    assert is_empty(server)


def test_nothing_reaches_a_lis(crop, tmp_path):
    lis = Lis()
    with in_background(lis), Server(tmp_path / "server", destinations=[lis.destination]) as server:
        assert run("bench", crop(), *server.flags, *ONCE, "--out", tmp_path / "out") == 0
        assert is_empty(server)
        with server.client() as client:
            with pytest.raises(RefusedError, match="no accession"):
                client.submit(crop(), accession="REAL-0", trial=True)
            client.submit(crop(), accession="REAL-1")
        until(lambda: lis.messages)
    assert lis.seen("OBR.F2") == [("REAL-1",)]


def test_a_failed_job_is_deleted_too(server, tmp_path, capsys):
    (damaged := tmp_path / "damaged.tif").write_bytes(b"II*\0 and no more")
    assert run("bench", damaged, *server.flags, "--out", tmp_path / "out") == 1
    assert "damaged.tif: " in capsys.readouterr().err
    assert is_empty(server)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_no_job(server, large_slide, tmp_path, stop):
    options = *server.flags, "--concurrency", "3", "--runs", "999", "--out", tmp_path
    with (
        subprocess.Popen([*SLIDEMETER, "bench", large_slide, *options]) as bench,
        server.client() as client,
    ):
        try:
            jobs = until(lambda: [job for job in client.jobs() if job.name == large_slide.stem])
            bench.send_signal(stop)
            bench.wait(120)
        finally:
            bench.kill()
    assert (bench.returncode, jobs[0].options.accession) == (130, "")
    assert is_empty(server)


def test_a_token_that_cannot_delete_sends_nothing(server, tmp_path, capsys):
    (token := tmp_path / "token").write_text(server.add_token("bench", "scanner"))
    options = "--server", server.address, "--token-file", token
    assert run("bench", *options, "--out", tmp_path / "out") == 2
    assert "admin" in capsys.readouterr().err
    assert is_empty(server)
