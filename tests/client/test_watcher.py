"""The watcher of a scanner's folder."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import pytest

from slidemeter_client.name_rules import NameRules
from slidemeter_client.records import WatchRecord
from slidemeter_client.watcher import Watcher
from support.inputs import names_in
from support.servers import Server, until


@pytest.fixture
def watching(server, tmp_path, request):
    """Watchers of `in/`, with a token of their own."""
    client = server.client(server.add_token(request.node.name[:60], "scanner"))

    @contextmanager
    def watch(state="state", quiet_s=0, rules=()):
        with closing(WatchRecord(tmp_path / state)) as record:
            yield Watcher(client, tmp_path / "in", record, NameRules(rules), {}, quiet_s, print)

    watch.names = lambda: sorted(job.name for job in client.jobs())
    return watch


def test_a_slide_is_sent_once_it_has_gone_quiet(watching, crop):
    content, path = crop("whole.tif").read_bytes(), crop("in/day/a.tif")
    with watching(quiet_s=0.6) as watcher:
        for size in range(1000, 9000, 1000):
            path.write_bytes(content[:size])
            os.utime(path, (0, 0))  # a share's clock is no guide
            watcher.poll()
            time.sleep(0.15)
        path.write_bytes(content)
        assert watching.names() == []
        until(lambda: not watcher.poll())
        assert [job.scored for job in watcher.client.jobs()] == [True]


def test_each_content_is_sent_once(watching, crop, tmp_path):
    def poll(state="state"):
        with watching(state) as watcher:
            watcher.poll()
        return watching.names()

    crop("in/a.tif")
    assert poll() == poll() == poll("lost state") == ["a"]
    shutil.copy(crop("in/a.tif"), tmp_path / "in/copy.tif")
    assert poll() == poll("lost again") == ["a"]
    crop("in/a.tif", 1)
    assert poll() == ["a", "a"]
    assert names_in(tmp_path / "in") == ["a.tif", "copy.tif"]


def test_slides_of_several_files_wait_for_all(watching, data, tmp_path):
    mrxs = data / "slides/unreadable/Mirax2-Fluorescence-1.mrxs"
    series = shutil.copytree(
        data / "slides/derived/dicom-full", tmp_path / "in/series", copy_function=shutil.copyfile
    )
    series.chmod(0o755)
    level = (series / "level-0.dcm").read_bytes()
    (series / "level-0.dcm").write_bytes(level[:200])
    shutil.copy(mrxs, tmp_path / "in")
    with watching() as watcher:
        watcher.poll()
        assert watching.names() == []
        (series / "level-0.dcm").write_bytes(level)
        shutil.copytree(mrxs.with_suffix(""), tmp_path / "in" / mrxs.stem)
        watcher.poll()
    assert watching.names() == [mrxs.stem, "series"]


def test_a_share_that_goes_away_and_comes_back(watching, crop, tmp_path):
    crop("in/a.tif")
    with watching() as watcher:
        watcher.poll()
        (tmp_path / "in").rename(tmp_path / "away")
        watcher.poll()
        crop("away/b.tif", 1).parent.rename(tmp_path / "in")
        watcher.poll()
    assert watching.names() == ["a", "b"]


def test_names_give_the_assay_and_identifiers():
    rules = NameRules([r"(?P<accession>H\d+)_(?P<slide_id>\w\d)"], ["*-fe=hemosiderin"])
    assert rules.options("H12_A1-Fe") == {
        "accession": "H12",
        "slide_id": "A1",
        "assay": "hemosiderin",
    }
    assert rules.options("other") == {}


def test_the_watcher_outlasts_a_server_restart(crop, tmp_path):
    crop("in/H1_a.tif")
    with Server(tmp_path / "s") as server:
        server.kill()
        options = "--quiet", "0.2", "--state", tmp_path / "state", "--pattern", "(?P<accession>.+)_"
        command = [sys.executable, "-m", "slidemeter_client", "watch", tmp_path / "in", *options]
        with subprocess.Popen(
            [*command, *server.flags, "--out", tmp_path / "out", "--once"]
        ) as watcher:
            server.start()
            assert watcher.wait(120) == 0
        assert [job.options.accession for job in server.client().jobs()] == ["H1"]
    assert (tmp_path / "out/H1_a/report.html").exists()
