"""A backup of a running server, and what follows its restore."""

import shutil
import sys
from pathlib import Path

from slidemeter_client.cli import main
from support.inputs import names_in, run
from support.laboratory import Lis, in_background, ledger
from support.review_api import Api, Reviewed, corners
from support.servers import Server, Wire, on_stored_jobs, until


def test_after_a_restore_watchers_resend_and_corrections_follow(tmp_path, crop):
    def watch():
        options = "--once", "--quiet", 0, "--pattern", "(?P<accession>.+)", *server.flags
        assert main([*map(str, ("watch", tmp_path / "in", *options))]) == 0
        until(lambda: not server.metric("slidemeter_deliveries", state="waiting"))
        return {job.name: Reviewed(api, job.job_id) for job in client.jobs()}

    def told(job):
        return "".join(s for number, s in lis.seen("OBR.F3", "OBR.F25") if number == job.id)

    backup = tmp_path / "backup"
    with in_background(Lis()) as lis, Server(tmp_path, destinations=[lis.destination]) as server:
        api, client = Api(server), server.client()
        for index, name in enumerate(["signed", "unsigned", "deleted"]):
            crop(f"in/{name}.tif", index)
        jobs = watch()
        first_count = jobs["signed"].change("sign_off")["scores"]["count"]
        client.delete(jobs["deleted"].id)
        watch()
        Wire(server, "unfinished", {"a.tif": b"12"}).start()
        assert run("backup", "--data", server.data, backup) == 0
        assert names_in(backup / "jobs") == sorted(jobs[n].id for n in ("signed", "unsigned"))

        crop("in/lost.tif", 3)
        jobs = watch()
        jobs["signed"].change("reopen", reason="a fold")
        for job in jobs.values():
            job.change("exclude", points=corners(0, 0, 200, 448))
            job.change("sign_off")
        watch()
        assert [told(jobs[name]) for name in ("signed", "unsigned", "lost")] == ["PFC", "PF", "PF"]

        server.kill()
        assert run("restore", "--data", server.data, backup) == 2
        shutil.rmtree(server.data)
        assert run("restore", "--data", server.data, backup) == 0
        server.start()
        assert {name: job.id for name, job in watch().items()} == {
            name: job.id for name, job in jobs.items()
        }
        assert [told(jobs[n]) for n in ("signed", "unsigned", "lost")] == ["PFC", "PFX", "PFX"]
        api.must("POST", f"deliveries/{jobs['signed'].get('')['deliveries'][0]['id']}/resend")
        watch()
        assert [told(jobs[n]) for n in ("signed", "unsigned")] == ["PFCC", "PFX"]
        assert run("outbox", "confirm", "--data", server.data) == 0
        watch()
        held = ledger(lis)
        assert held["signed", "signed"] == (True, first_count)
        assert [held[name, name][0] for name in ("unsigned", "lost")] == [False, False]
        for name in ("unsigned", "lost"):
            jobs[name].change("sign_off")
        assert len(watch()) == 3
        assert [told(jobs[n]) for n in ("signed", "unsigned", "lost")] == ["PFCC", *["PFXPC"] * 2]


def test_a_backup_is_no_data_folder_and_a_damaged_one_is_refused(tmp_path, capsys):
    data, backup, new = on_stored_jobs(tmp_path, schema=3).data, tmp_path / "b", tmp_path / "new"
    assert run("backup", "--data", data, data / "b") == 2
    assert run("backup", "--data", data, backup) == 0
    assert run("backup", "--data", data, backup) == 2
    assert backup.stat().st_mode & 0o077 == 0
    assert run("serve", "--data", backup) == 2
    assert "is a backup" in capsys.readouterr().err
    assert run("restore", "--data", new, data) == 2

    (mounted := tmp_path / "mounted").mkdir()
    assert run("restore", "--data", mounted, backup) == 0
    assert names_in(mounted) == ["jobs", "jobs.sqlite"]
    (backup / "jobs/ended/try-1/result/result.json").unlink()
    assert run("restore", "--data", new, backup) == 1
    assert "result.json is missing" in capsys.readouterr().err
    assert not new.exists()


def test_no_statement_needs_a_newer_sqlite_than_3_34():
    """The other tests can run on a real one: see CONTRIBUTING.md."""
    packages = (Path(sys.modules[n].__file__).parent for n in ("slidemeter", "slidemeter_client"))
    for path in (path for package in packages for path in package.rglob("*.py")):
        for newer in ("RETURNING", "ON CONFLICT DO", "DROP COLUMN", "->>", "unixepoch", " STRICT"):
            assert newer not in path.read_text(), path
