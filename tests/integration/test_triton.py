"""Against the real tritonserver."""

import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import onnx
import pandas as pd
import psutil
import pytest
from onnx.numpy_helper import from_array, to_array
from tritonclient.grpc import InferenceServerClient

import slidemeter
from slidemeter.errors import ModelError, RunnerError
from slidemeter.inference.manifest import INT8_FILE, NETWORK_FILE, REPOSITORY
from slidemeter.inference.manifest_file import load_model
from slidemeter.inference.triton import runner, shared_memory
from slidemeter.inference.triton.config import triton_configs
from slidemeter.inference.triton.target import TritonTarget
from slidemeter.pipeline.scorer import Scorer
from slidemeter.pipeline.settings import Settings
from slidemeter.results.publishing import OutputFolder
from slidemeter_client.addresses import address
from support.inputs import names_in
from support.servers import NO_PROXY, SLIDEMETER, Server, free_port, until, write_certificates

pytestmark = pytest.mark.integration


class Triton:
    def __init__(self, folder):
        self.address, self.log = f"127.0.0.1:{free_port()}", folder / "triton.log"
        self.client = InferenceServerClient(self.address, channel_args=NO_PROXY)
        self.process = None

    def start(self, *options, outcome="Started GRPC"):
        with self.log.open("w") as log:
            command = [*SLIDEMETER, "triton", "--listen", self.address, *options]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        until(lambda: self.process.poll() is not None or outcome in self.log.read_text(), 300)
        assert outcome in self.log.read_text(), self.log.read_text()
        return self

    def kill(self):
        if self.process and self.process.poll() is None:
            backends = {p: p.cmdline()[2:3] for p in psutil.Process(self.process.pid).children()}
            self.process.kill()
            self.process.wait()
            # An orphaned backend can hang as it exits, and leave its own shared memory behind.
            for backend, regions in backends.items():
                with suppress(psutil.NoSuchProcess):
                    backend.kill()
                for region in filter(lambda name: name.startswith("triton_"), regions):
                    Path("/dev/shm", region).unlink(missing_ok=True)

    def scorer(self, threads=None, **options):
        return Scorer(
            Settings(triton=TritonTarget(address(self.address), **options), threads=threads)
        )

    def regions(self):
        return list(self.client.get_system_shared_memory_status().regions)


@pytest.fixture
def triton(tmp_path):
    yield (made := Triton(tmp_path))
    made.kill()


@pytest.fixture(scope="module")
def embedded(large_slide):
    return slidemeter.score(large_slide)


@pytest.fixture
def repository(tmp_path):
    return shutil.copytree(REPOSITORY / "nuclei", tmp_path / "repository/nuclei").parent


def alter_network(folder):
    shutil.rmtree(folder / "configs")
    with (folder / "1/model.onnx").open("ab") as network:
        network.write(b"\x32\x01x")  # a doc_string field


def at_half(action):
    def progress(done, total):
        if done == total // 2:
            action()

    return progress


@pytest.mark.parametrize("transport", ["shared memory", "gRPC"])
def test_objects_equal_the_embedded_runners(triton, large_slide, embedded, transport):
    with triton.start().scorer(8, may_share_memory=transport != "gRPC") as scorer:
        result = scorer.score([large_slide])
    pd.testing.assert_frame_equal(result.objects, embedded.objects, check_exact=True)
    assert result.document["provenance"]["inference"]["transport"] == transport
    (statistics,) = triton.client.get_inference_statistics("nuclei").model_stats
    assert statistics.execution_count < statistics.inference_count == 16 + 1  # the test tile
    assert triton.regions() == list(Path("/dev/shm").glob("slidemeter-*")) == []
    sockets = psutil.Process(triton.process.pid).net_connections()
    assert {s.laddr.ip.removeprefix("::ffff:") for s in sockets} == {"127.0.0.1"}


def test_memory_that_triton_cannot_see_gives_plain_grpc(triton, crop, tmp_path, monkeypatch):
    monkeypatch.setattr(shared_memory, "FOLDER", tmp_path)
    result = slidemeter.score(crop(), triton=triton.start().address)
    assert result.scores == slidemeter.score(crop()).scores
    assert result.document["provenance"]["inference"]["transport"] == "gRPC"


def test_a_restart_in_mid_slide_costs_only_time(triton, large_slide, embedded):
    with triton.start().scorer(2) as scorer:
        result = scorer.score(
            [large_slide], progress=at_half(lambda: triton.kill() or triton.start())
        )
    pd.testing.assert_frame_equal(result.objects, embedded.objects, check_exact=True)
    assert result.document["provenance"]["inference"]["transport"] == "shared memory"


def test_a_lasting_outage_writes_no_score(triton, large_slide, tmp_path):
    with triton.start().scorer(2, patience_s=2) as scorer, pytest.raises(RunnerError):
        scorer.score([large_slide], None, OutputFolder(tmp_path / "out", "a"), at_half(triton.kill))
    assert names_in(tmp_path / "out") == []


def test_another_model_is_refused_after_a_restart_and_at_the_start(triton, large_slide, repository):
    alter_network(repository / "nuclei")
    triton.start("--repository", repository, outcome="lacks the SHA-256").kill()
    config = triton_configs(load_model(repository / "nuclei"))["config.pbtxt"]
    (repository / "nuclei/config.pbtxt").write_text(config)
    swap = at_half(lambda: triton.kill() or triton.start("--repository", repository))
    with triton.start().scorer(2) as scorer, pytest.raises(ModelError, match="another"):
        scorer.score([large_slide], progress=swap)
    with pytest.raises(ModelError, match="another"):
        triton.scorer()


def test_changed_weights_that_an_int8_form_shares_are_refused(triton, tmp_path):
    folder = shutil.copytree(REPOSITORY / "breast_stroma", tmp_path / "repository/breast_stroma")
    with (folder / NETWORK_FILE).open("r+b") as network:
        network.seek(8_000_000)
        network.write(bytes(64))
    triton.start("--repository", folder.parent, outcome="model.onnx lacks the SHA-256")


def test_other_weights_under_the_right_hash_fail_against_the_cpu(triton, repository):
    """NVIDIA's backend checks no hash, and a GPU may compute wrongly."""
    file, config = (repository / "nuclei" / n for n in (INT8_FILE, "configs/int8.pbtxt"))
    network = onnx.load(repository / "nuclei" / NETWORK_FILE)
    weights = next(each for each in network.graph.initializer if len(each.dims) == 4)
    weights.CopyFrom(from_array(to_array(weights) / 2, weights.name))
    onnx.save(network, file)
    stated = load_model("nuclei").int8_sha256
    config.write_text(config.read_text().replace(stated, sha256(file.read_bytes()).hexdigest()))
    with pytest.raises(ModelError, match=r"Triton \(cpu, int8\): on a test tile, 'nuclei' gives"):
        triton.start("--repository", repository).scorer()


def test_an_overload_is_waited_out(triton, large_slide, embedded, repository, monkeypatch):
    config, verdicts, judge = repository / "nuclei/configs/int8.pbtxt", [], runner._is_overload
    config.write_text(config.read_text().replace("max_queue_size: 64", "max_queue_size: 1"))
    monkeypatch.setattr(runner, "_is_overload", lambda e: verdicts.append(judge(e)) or judge(e))
    with triton.start("--repository", repository).scorer(12) as scorer:
        assert scorer.score([large_slide]).scores == embedded.scores
    assert set(verdicts) == {True}
    assert triton.regions() == []


def test_a_region_whose_call_timed_out_is_left_then_swept(triton, crop, monkeypatch):
    monkeypatch.setattr(runner, "CALL_DEADLINE_S", 1)
    process = psutil.Process(triton.start().process.pid)
    with triton.scorer(1) as scorer, ThreadPoolExecutor() as pool:
        (first,) = triton.regions()
        process.suspend()
        scoring = pool.submit(scorer.score, [crop()])
        time.sleep(3)
        process.resume()
        assert scoring.result().scores == slidemeter.score(crop()).scores
    assert first in triton.regions()
    monkeypatch.setattr(shared_memory, "ABANDONED_AFTER_S", -shared_memory.LEASE_S)
    slidemeter.score(crop(), triton=triton.address)
    assert triton.regions() == []


def test_a_killed_process_leaves_regions_that_are_swept(
    triton, large_slide, crop, tmp_path, monkeypatch
):
    command = [
        *SLIDEMETER,
        "score",
        large_slide,
        "--out",
        tmp_path,
        "--triton",
        triton.start().address,
    ]
    with subprocess.Popen(command) as scoring:
        until(lambda: len(triton.regions()) > 1)
        scoring.kill()
    slidemeter.score(crop(), triton=triton.address)
    assert triton.regions()
    monkeypatch.setattr(shared_memory, "ABANDONED_AFTER_S", -shared_memory.LEASE_S)
    until(lambda: slidemeter.score(crop(), triton=triton.address) and not triton.regions(), 20)
    assert list(Path("/dev/shm").glob("slidemeter-*")) == []


def test_tls(triton, crop, tmp_path):
    write_certificates(tmp_path)
    triton.start("--tls-cert", tmp_path / "server.pem", "--tls-key", tmp_path / "server.key")
    result = slidemeter.score(crop(), triton=triton.address, triton_ca_file=tmp_path / "ca.pem")
    assert result.scores == slidemeter.score(crop()).scores
    with pytest.raises(RunnerError):
        triton.scorer(patience_s=0.5)


def test_a_server_holds_jobs_until_triton_is_up(triton, crop, tmp_path):
    with Server(tmp_path / "s", "--triton", triton.address, tries=1) as server:
        client = server.client()
        job_id = client.submit(crop()).job_id
        until(lambda: "Triton" in client.job(job_id).reason)
        triton.start()
        assert client.wait(job_id).scored
        assert client.result(job_id)["scores"] == slidemeter.score(crop()).scores
        assert client.result(job_id)["provenance"]["inference"]["runner"] == "triton"


def test_the_other_assays_equal_the_embedded_runners(triton, cytospin, slide):
    triton.start()
    for path, assay in ((cytospin[0], "hemosiderin"), (slide, "stils")):
        remote, local = (slidemeter.score(path, assay, triton=at) for at in (triton.address, None))
        pd.testing.assert_frame_equal(remote.objects, local.objects, check_exact=True)
        assert remote.scores == local.scores
