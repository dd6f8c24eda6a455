"""A server under `--device auto` scores every slide in one precision, whatever its GPU does."""

import pytest

from support.servers import Server, until

pytestmark = pytest.mark.cuda
# Loaded into the server and its workers. The simulated GPU fails while the file `busy` is there.
FAULTY_GPU = """
from pathlib import Path
import slidemeter_kernels
from slidemeter.inference import gpus
gpus.visible_gpus = lambda: ("0",)
from slidemeter.inference.devices import comparison
from slidemeter.inference.devices.gpu import GpuDevice
from slidemeter.jobs import dispatcher, settling

start = GpuDevice.__init__

def unless_busy(*arguments):
    if Path(__file__).with_name("busy").exists():
        raise RuntimeError("all CUDA-capable devices are busy or unavailable")
    start(*arguments)

GpuDevice.__init__, GpuDevice.kernels = unless_busy, slidemeter_kernels
comparison.CHECK_TILE_PX, settling.PAUSE_S, dispatcher.HOLD_S = 64, 0, 0.1
"""


@pytest.fixture
def busy(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(FAULTY_GPU)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    (file := tmp_path / "busy").touch()
    return file


def what_ran(client, job_id):
    client.wait(job_id)
    return client.result(job_id)["provenance"]["inference"]


def test_passing_faults_hold_a_job_and_never_send_it_to_the_cpu(tmp_path, crop, busy):
    with Server(tmp_path / "s") as server:
        until(lambda: "failed test 1" in server.log.read_text(), 120)
        busy.unlink()
        client = server.client()
        first = what_ran(client, client.submit(crop("a.tif")).job_id)
        busy.touch()
        job_id = client.submit(crop("b.tif")).job_id
        until(lambda: "busy or unavailable" in client.job(job_id).reason, 120)
        busy.unlink()
        assert what_ran(client, job_id) == first
    assert (first["kernels"], first["precision"]) == ("cuda simulator", "fp32")


def test_a_gpu_that_fails_every_test_is_left_by_all_workers(tmp_path, crop, busy):
    with Server(tmp_path / "s") as server:
        until(lambda: "scoring on the CPU" in server.log.read_text(), 120)
        busy.unlink()
        client = server.client()
        ran = what_ran(client, client.submit(crop()).job_id)
    assert (ran["kernels"], ran["precision"]) == ("cpu", "int8")
    assert "busy or unavailable" in ran["gpu_declined"]
