"""Past a limit the answer is RESOURCE_EXHAUSTED, and what was accepted is unharmed."""

import shutil
import time
from pathlib import Path

import psutil
import pytest

from slidemeter_client.v1 import scoring_pb2 as messages
from support.inputs import names_in
from support.servers import Server, Wire, code_of, until

FULL = "RESOURCE_EXHAUSTED"


def test_size_queue_and_streams(tmp_path, large_slide, slide, crop):
    limits = {"max_upload_gb": 0.015, "max_queued_jobs": 1, "max_streams": 1, "max_open_uploads": 1}
    with Server(tmp_path / "s", **limits) as server:
        client, hasty = server.client(), server.client(patience_s=0)
        assert code_of(client.submit, slide) == FULL
        running = client.submit(large_slide).job_id
        until(lambda: client.job(running).tiles_total)
        workers = server.workers()
        list(map(psutil.Process.suspend, workers))
        queued = client.submit(crop()).job_id
        assert code_of(hasty.submit, crop()) == FULL
        stream = Wire(server, "", {}).call("WatchJob", messages.JobName(job_id=queued))
        next(stream)
        assert code_of(hasty.wait, queued) == FULL
        stream.cancel()
        list(map(psutil.Process.resume, workers))
        patient = client.submit(crop()).job_id
        assert all(client.wait(job_id).scored for job_id in (running, queued, patient))
        assert [code_of(Wire(server, key, {"a": b"a"}).start) for key in "ab"] == ["OK", FULL]


def test_the_reserve_of_free_disk(tmp_path, crop):
    with Server(tmp_path / "s", min_free_disk_gb=shutil.disk_usage(tmp_path).total / 1e9) as server:
        assert code_of(server.client().submit, crop()) == FULL
        assert names_in(server.data / "jobs") == []


def test_writes_that_fail_harm_no_job(tmp_path, slide, crop):
    def limit_files(process, size_bytes):
        process.rlimit(psutil.RLIMIT_FSIZE, (size_bytes, psutil.RLIM_INFINITY))

    with Server(tmp_path / "s", tries=1) as server:
        client, main = server.warm().client(), psutil.Process(server.process.pid)
        limit_files(main, 3_000_001)
        for worker in server.workers():
            limit_files(worker, 9000)
        accepted = client.submit(crop()).job_id
        assert code_of(client.submit, slide, key="a") == FULL
        until(lambda: "cannot write" in client.job(accepted).reason)
        for process in (main, *server.workers()):
            limit_files(process, psutil.RLIM_INFINITY)
        resumed = client.submit(slide, key="a").job_id
        assert all(client.wait(job_id).scored for job_id in (accepted, resumed))


@pytest.mark.long
def test_a_disk_that_is_really_full(tmp_path, large_slide, crop):
    """The server gets a small file system of its own, which needs Linux's user namespaces."""
    mount = 'mount -t tmpfs -o size=40m tmpfs "$0" && exec "$@"'
    server = Server(
        tmp_path / "s", launcher=["unshare", "-rm", "sh", "-c", mount, tmp_path / "s/data"], tries=1
    )
    server.data.mkdir()
    with server:
        server.data = Path(f"/proc/{server.process.pid}/root{server.data}")
        client = server.client()
        earlier = client.wait(client.submit(crop()).job_id).job_id
        accepted = [client.submit(path).job_id for path in (large_slide, crop())]
        with pytest.raises(OSError, match="No space"):
            (server.data / "filler").write_bytes(bytes(40 * 2**20))
        assert code_of(client.submit, crop()) == FULL
        time.sleep(15)
        assert client.result(earlier)["status"] == "scored"
        assert not any(client.job(job_id).end_time.seconds for job_id in accepted)
        (server.data / "filler").unlink()
        assert all(client.wait(job_id).scored for job_id in accepted)


@pytest.mark.parametrize("retention", [{}, {"retention_days": 2 / 86400}])
def test_uploads_expire_and_jobs_only_under_a_retention(tmp_path, crop, retention):
    with Server(tmp_path / "s", upload_expiry_hours=1 / 3600, **retention) as server:
        client, wire = server.client(), Wire(server, "a", {"a": b"ab"})
        job_id = client.wait(client.submit(crop()).job_id).job_id
        wire.start()
        wire.send(b"a")
        kept = [] if retention else [job_id]
        until(lambda: names_in(server.data / "jobs") == kept, 20)
        assert code_of(wire.send, b"b", 1) == "NOT_FOUND"
        assert [job.job_id for job in client.jobs()] == kept
