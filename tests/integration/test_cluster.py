"""A real Ray cluster on loopback."""

import os
import secrets
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from ipaddress import ip_address
from pathlib import Path

import pandas as pd
import psutil
import pytest

from slidemeter.slides.vips import write_pyramid
from slidemeter.study import read_results
from support.inputs import names_in, rectangle, results_in, run, write_features
from support.laboratory import web_server
from support.servers import SLIDEMETER, free_port, is_gone, until

pytestmark = pytest.mark.integration

# Ray then gives a node up after two seconds, and not after twenty.
IMPATIENT = {"RAY_health_check_period_ms": "500", "RAY_health_check_failure_threshold": "4"}


class Cluster:
    def __init__(self, stack):
        # Ray's sockets need a short path.
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ray")))
        (token := self.folder / "token").write_text(secrets.token_hex(32))
        own = {"RAY_AUTH_TOKEN_PATH": str(token), "RAY_TMPDIR": str(self.folder)}
        self.environment = os.environ | IMPATIENT | own | {"CUDA_VISIBLE_DEVICES": ""}
        self.address = f"127.0.0.1:{free_port()}"
        self.head = stack.enter_context(self.node("--listen", self.address))

    @contextmanager
    def node(self, *role, **environment):
        command = [*SLIDEMETER, "node", *(role or ("--join", self.address)), "--cpus", "1"]
        environment = self.environment | environment
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout.readline().decode() == f"cluster: {self.address}\n"
                yield psutil.Process(process.pid)
            finally:
                process.terminate()

    @contextmanager
    def scoring(self, *arguments, **environment):
        command = [*SLIDEMETER, "score", *map(str, arguments), "--cluster", self.address]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=self.environment | environment, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def score(self, *arguments, **environment):
        with self.scoring(*arguments, **environment) as process:
            return ended(process)


def ended(process):
    """Its exit status and its standard error."""
    complaints = process.communicate(timeout=120)[1]
    return process.returncode, complaints


def caught(node, out):
    """The node's worker, suspended in the midst of a slide, if it has one."""

    def is_scoring(process):
        paths = (Path(file.path) for file in process.open_files())
        return any(path.is_relative_to(out) and path.suffix == ".parquet" for path in paths)

    for process in node.children(recursive=True):
        with suppress(psutil.Error):
            if is_scoring(process):
                process.suspend()
                if is_scoring(process):
                    return process
                process.resume()
    return None


def assert_same_tables(*folders):
    for name in ("summary.csv", "regions.csv"):
        tables = (pd.read_csv(folder / name).drop(columns="date") for folder in folders)
        pd.testing.assert_frame_equal(*tables, check_exact=True)


@pytest.fixture(scope="module")
def cluster():
    with ExitStack() as stack:
        yield Cluster(stack)


@pytest.fixture(scope="module")
def slides(drawn, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    for index in range(6):
        write_pyramid(drawn.rgb[100 * index :], folder / f"{index}.tif", 0.25, (4000, 4000))
    return folder


def test_a_node_lost_in_mid_run_changes_no_result(cluster, slides, tmp_path):
    local, spread = tmp_path / "local", tmp_path / "spread"
    with cluster.node() as second, cluster.scoring(slides, "--out", spread) as scoring:
        nodes = cluster.head, second
        survivor, _ = until(lambda: all(both := [caught(n, spread) for n in nodes]) and both)
        doomed = [second, *second.children(recursive=True)]
        processes = [*doomed, *cluster.head.children(recursive=True), psutil.Process(scoring.pid)]
        places, commands = set(), []
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                commands += process.cmdline()
                places |= {a.ip for c in process.net_connections() for a in (c.laddr, c.raddr) if a}
        for process in doomed:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        survivor.resume()
        status, complaints = ended(scoring)
    assert (status, complaints.count("is lost; retrying")) == (0, 1), complaints
    assert places
    assert all(ip_address(place.removeprefix("::ffff:")).is_loopback for place in places), places
    assert not any(word.endswith("dashboard.py") for word in commands)

    assert run("score", slides, "--out", local) == 0
    assert names_in(spread) == names_in(local)
    assert_same_tables(spread, local)
    for index in range(6):
        objects = (pd.read_parquet(out / f"{index}/objects.parquet") for out in (local, spread))
        pd.testing.assert_frame_equal(*objects)
    assert len(read_results(spread / "summary.csv").results) == 6

    (local / "3/report.html").unlink()
    status, complaints = cluster.score(slides, "--out", local)
    assert (status, "skipped: 5" in complaints) == (0, True), complaints
    assert (local / "3/report.html").exists()
    assert names_in(spread) == names_in(local)


def test_a_sheet_of_two_assays(cluster, crop, cytospin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    crop("a.tif"), crop("b.tif", 1), crop("c.tif", 2)
    write_features(tmp_path / "c.json", rectangle(0, 0, 300, 448, name="left"))
    rows = "a.tif,Rex,,0.26,,7", "b.tif,Rex,,0.26,,", "c.tif,Bo,c.json,,,9"
    lines = "slide,case,roi,mpp,assay,age", *rows, f"{cytospin[0]},-,,,hemosiderin,3"
    Path("sheet.csv").write_text("\n".join(lines))
    assert cluster.score("--sheet", "sheet.csv", "--out", "spread")[0] == 0
    assert run("score", "--sheet", "sheet.csv", "--out", "local") == 0
    assert_same_tables(Path("spread"), Path("local"))
    assert pd.read_csv("spread/regions.csv").age.tolist() == [7, 7, 9]


def test_a_slide_that_ends_every_worker_fails_alone(cluster, slides, crop, tmp_path):
    poison, out = slides / "0.tif", tmp_path / "out"
    with cluster.scoring(poison, tmp_path / "absent.svs", crop(), "--out", out) as scoring:
        for _ in range(3):
            (worker := until(lambda: caught(cluster.head, out))).kill()
            until(partial(is_gone, worker))
        assert ended(scoring)[0] == 1
    summary = pd.read_csv(out / "summary.csv")
    assert list(summary.status) == ["failed", "failed", "scored"]
    assert list(summary.reason[:2]) == [
        "its worker crashed, hung or was lost 3 times",
        "no such file",
    ]
    assert results_in(out) == ["crop"]


def test_the_token_is_needed(cluster, crop, tmp_path):
    (other := tmp_path / "token").write_text(secrets.token_hex(32))
    environment = {"RAY_AUTH_TOKEN_PATH": str(other), "RAY_AUTH_MODE": "disabled"}
    status, complaints = cluster.score(crop(), "--out", tmp_path / "out", **environment)
    assert (status, "token" in complaints.splitlines()[-1]) == (2, True), complaints
    assert not (tmp_path / "out").exists()


def test_a_node_without_a_token_is_told_so(cluster):
    command = [*SLIDEMETER, "node", "--join", cluster.address]
    environment = cluster.environment | {"RAY_AUTH_TOKEN_PATH": str(cluster.folder / "absent")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "auth_token" in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--device", "cuda"], "offers a GPU"), (["--cutoffs", "absent"], "no such file")],
)
def test_a_wrong_call(cluster, crop, tmp_path, options, cause):
    status, complaints = cluster.score(crop(), "--out", tmp_path / "out", *options)
    assert (status, cause in complaints.splitlines()[-1]) == (2, True), complaints


def test_an_absent_head_is_named(crop, tmp_path, capsys):
    assert run("score", crop(), "--out", tmp_path, "--cluster", f"127.0.0.1:{free_port()}") == 1
    assert "no cluster answers" in capsys.readouterr().err


def test_an_input_that_no_node_sees_fails_alone(cluster, crop, tmp_path, monkeypatch):
    own = Path("/proc/self/cwd", crop("only-here.tif", 1).name)
    monkeypatch.chdir(tmp_path)
    assert cluster.score(crop("a.tif"), own, crop("c.tif", 2), "--out", tmp_path / "out")[0] == 1
    summary = pd.read_csv(tmp_path / "out/summary.csv")
    assert list(summary.status) == ["scored", "failed", "scored"]
    assert "no node sees" in summary.reason[1]


def test_another_programs_port_is_named(crop, tmp_path, capsys):
    with web_server(lambda body: (200, b"", {})) as other:
        address = f"127.0.0.1:{other.server_port}"
        assert run("score", crop(), "--out", tmp_path, "--cluster", address) == 1
    assert "another program" in capsys.readouterr().err


def test_a_batch_whose_gpus_all_fail_goes_to_the_cpus_as_one(cluster, slides, tmp_path):
    given = slides / "5.tif", "--out", tmp_path
    with cluster.node(RAY_OVERRIDE_RESOURCES='{"GPU": 1}', CUDA_VISIBLE_DEVICES="0"):
        status, complaints = cluster.score(*given)
    assert status == 0, complaints
    assert "is left out: it finds no GPU" in complaints
    assert "Scoring on the CPUs" in complaints
