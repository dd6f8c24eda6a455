"""A fault that spoils a worker's process, as a CUDA error does."""

from slidemeter_client.v1 import scoring_pb2 as messages
from support.laboratory import Lis, in_background
from support.servers import Server, until

# Loaded into each worker. A slide's name chooses a fault, and the process keeps it.
FAULTS = """
import sys
if "slidemeter.jobs.worker" in sys.orig_argv:
    from pathlib import Path
    from slidemeter.errors import DeviceError, InputError, ModelError
    from slidemeter.pipeline.scorer import Scorer

    score, spoilt = Scorer.score, []

    def faulty(self, paths, *rest):
        name, struck = paths[0].stem, Path(__file__).with_name(paths[0].stem)
        once = {"device": DeviceError("no memory"), "model": ModelError("failed on the GPU")}
        if name == "always" or (name in once and not struck.exists()):
            struck.touch()
            spoilt.append(once.get(name, ZeroDivisionError("integer modulo by zero")))
        if spoilt:
            raise spoilt[0]
        if name == "quoting":
            cause = ZeroDivisionError("integer modulo by zero")
            raise InputError(f"the file is damaged ({cause})") from cause
        return score(self, paths, *rest)

    Scorer.score = faulty
"""


def test_a_spoilt_worker_is_replaced_and_its_error_stays_here(tmp_path, crop, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(FAULTS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    names = "device", "model", "always", "quoting", "good"
    with (
        in_background(Lis()) as lis,
        Server(tmp_path / "s", tries=2, destinations=[lis.destination]) as server,
    ):
        client = server.client()
        ids = {name: client.submit(crop(f"{name}.tif"), accession=name).job_id for name in names}
        jobs = {name: client.wait(job_id) for name, job_id in ids.items()}
        until(lambda: len(lis.messages) == len(names))
    failed = {n: job.reason for n, job in jobs.items() if job.state != messages.JOB_STATE_DONE}
    assert failed == {
        "always": "the worker met an internal error on try 2 of 2",
        "quoting": "the file is damaged",
    }
    assert not any("modulo" in str(each) or "Error" in str(each) for each in lis.messages)
    assert "ZeroDivisionError" in server.log.read_text()
