"""What release 31d4625 stored, and what it answered about it. `write_archive.py` made both."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).with_name("31d4625.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def answers(unpacked):
    return json.loads((unpacked / "answers.json").read_text())


@pytest.fixture
def released(unpacked, tmp_path, monkeypatch):
    """A copy that the test may change, as the working folder."""
    monkeypatch.chdir(folder := shutil.copytree(unpacked, tmp_path / "released"))
    return folder
