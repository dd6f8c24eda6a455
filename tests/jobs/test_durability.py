"""Killed servers, crashed and hung workers, and draining."""

import hashlib
import random
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest

import slidemeter
from slidemeter.jobs.database import Database
from slidemeter.jobs.placing import Placing
from slidemeter.jobs.request import JobRequest
from slidemeter.jobs.store import DeclaredFile, Store
from slidemeter.jobs.tokens import Tokens
from slidemeter_client.v1 import scoring_pb2 as messages
from support.inputs import names_in, run
from support.servers import Server, Wire, code_of, is_gone, on_stored_jobs, until

LONG = pytest.mark.long


@pytest.mark.parametrize(("kills", "count"), [(3, 8), pytest.param(20, 50, marks=LONG)])
def test_kill_9_loses_and_doubles_nothing(tmp_path, crop, kills, count):
    paths = [crop(f"{n}.tif", n % 3, 1000 + 9 * n) for n in range(count)]
    chance, released = random.Random(kills), []
    with Server(tmp_path / "s", tries=1) as server, ThreadPoolExecutor(count) as pool:
        client = server.client()
        for round in range(kills):
            for path in paths[round::kills]:
                released.append((path, pool.submit(client.submit, path)))
                time.sleep(chance.uniform(0, 0.03))
            if round % 3:  # else the kill falls among the uploads
                until(lambda: server.metric("slidemeter_workers"))
                time.sleep(chance.uniform(0, 0.8))
            workers = server.workers()
            server.kill()
            until(lambda workers=workers: all(map(is_gone, workers)), 10)
            server.start()
        ids = {sent.result().job_id: path for path, sent in released}
        for job_id, path in ids.items():
            assert client.wait(job_id).scored
            fetched = slidemeter.load_result(client.download(job_id, tmp_path / "out"))
            assert fetched.scores == slidemeter.score(path).scores
            kept = {*names_in(server.data / "jobs" / job_id)} - {"made"}  # that holds its reports
            assert len(kept) == 2  # the input and one try
        assert sorted(job.job_id for job in client.jobs()) == sorted(ids)
        assert names_in(server.data / "jobs") == sorted(ids)
        assert len(ids) == count


def test_an_upload_survives_a_restart(tmp_path, crop):
    content = crop().read_bytes()
    with Server(tmp_path / "s") as server:
        wire = Wire(server, "a", {"crop.tif": content})
        wire.start()
        wire.send(content[:9999])
        server.kill()
        client = server.start().client()
        assert client.wait(client.submit(crop(), key="a").job_id).scored
        assert server.metric("slidemeter_uploaded_bytes_total") == len(content) - 9999


@pytest.mark.parametrize(
    ("fault", "cause"), [(signal.SIGSEGV, "crashed (SIGSEGV)"), (signal.SIGSTOP, "no progress")]
)
def test_a_slide_that_stops_its_worker_fails_alone(tmp_path, large_slide, crop, fault, cause):
    def strike(job):
        if job.state == messages.JOB_STATE_RUNNING and job.tiles_total:
            for worker in server.workers():
                with suppress(psutil.Error):  # struck already
                    if any("try-" in file.path for file in worker.open_files()):
                        worker.send_signal(fault)

    with Server(tmp_path / "s", tries=2, stall_s=4) as server:
        client = server.warm().client()
        doomed, healthy = (client.submit(path).job_id for path in (large_slide, crop()))
        failed = client.wait(doomed, strike)
        assert failed.state == messages.JOB_STATE_FAILED
        assert cause in failed.reason
        assert "try 2 of 2" in failed.reason
        assert client.wait(healthy).scored
        assert names_in(server.data / "jobs" / doomed) == ["input"]


def test_a_stopped_worker_dies_with_the_server(tmp_path):
    with Server(tmp_path) as server:
        workers = server.warm().workers()
        workers[0].suspend()
    assert until(lambda: all(map(is_gone, workers)), 10)


@pytest.mark.parametrize("drain_s", [60, 0])
def test_sigterm_drains(tmp_path, large_slide, crop, drain_s):
    with Server(tmp_path / "s", drain_s=drain_s, tries=1) as server:
        client = server.client()
        running, waiting = (client.submit(path).job_id for path in (large_slide, crop()))
        until(lambda: client.job(running).tiles_total)
        workers = server.workers()
        for process in (server.process, *workers):
            process.terminate()
        until(lambda: "draining" in server.log.read_text())
        assert code_of(server.client(patience_s=0).submit, crop()) == "UNAVAILABLE"
        assert server.process.wait(60) == 0
        assert all(map(is_gone, workers))
        assert (f"{running} is done" in server.log.read_text()) == bool(drain_s)
        assert f"{waiting} is done" not in server.log.read_text()
        server.start()
        assert all(client.wait(job_id).scored for job_id in (running, waiting))


def test_only_the_current_try_may_publish(tmp_path):
    with closing(Database(tmp_path)) as database:
        Tokens(database).make_first(tmp_path)
        store = Store(database, tmp_path)
        upload = store.open_upload(1, "a", [DeclaredFile("a", 1)], 1)
        Placing(store).enqueue(upload, JobRequest("morphometry", ("a",)), "a", "", 1)
        stale = store.claim(None)
        store.recover()
        current = store.claim(None)
        assert not store.settle(stale, "done", result="stale")
        assert store.settle(current, "done", result="current")
        assert (store.get(upload.id).result, store.get(upload.id).crashes) == ("current", 0)


@pytest.mark.parametrize(
    ("schema", "cause"), [(1, "before the first release"), (2, "a new folder"), (99, "upgrade")]
)
def test_a_store_of_an_unknown_schema_is_refused_unchanged(tmp_path, capsys, schema, cause):
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as database:
        database.execute(f"PRAGMA user_version = {schema}")
        assert run("token", "list", "--data", tmp_path) == 2
        assert database.execute("PRAGMA user_version").fetchall() == [(schema,)]
    assert cause in capsys.readouterr().err


def test_a_new_store_has_the_schema_of_a_released_one(tmp_path):
    def schema(folder):
        with closing(Database(folder)) as database:
            rows = database.read("SELECT name, sql FROM sqlite_master")
        return {name: "".join((sql or "").split()) for name, sql in rows}

    assert schema(tmp_path / "new") == schema(on_stored_jobs(tmp_path, schema=3).data)


@pytest.mark.parametrize("usual", [8, pytest.param(50, marks=LONG)])
def test_ten_times_the_slides_leave_memory_and_files_flat(tmp_path, crop, usual):
    def usage_after(count):
        for n in range(count):
            with server.client() as client:
                job = client.wait(client.submit(crop(side=200 + n % 8)).job_id)
                client.download(job.job_id, tmp_path / "out")
        time.sleep(0.5)
        processes = [psutil.Process(server.process.pid), *server.workers()]
        return sum(p.memory_info().rss for p in processes), sum(p.num_fds() for p in processes)

    with Server(tmp_path / "s") as server:
        server.warm()
        (memory, files), (later_memory, later_files) = usage_after(usual), usage_after(9 * usual)
    assert later_memory < 1.1 * memory
    assert later_files <= files + 2


@LONG
def test_a_slide_over_4_gb(tmp_path, crop):
    with (path := crop()).open("r+b") as file:
        file.truncate(2**32 + 2**20)
    with Server(tmp_path / "s") as server, path.open("rb") as file:
        client = server.client()
        job = client.wait(client.submit(path).job_id)
        assert (
            client.result(job.job_id)["slide"]["sha256"]
            == hashlib.file_digest(file, "sha256").hexdigest()
        )
        assert psutil.Process(server.process.pid).memory_info().rss < 500e6
        client.delete(job.job_id)
