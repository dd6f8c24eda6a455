from pathlib import Path

import pytest

from servers import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared, so tests make no claim about jobs other than their own."""
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def client(server):
    with server.client() as connected:
        yield connected


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: tmp_path / "home")
