"""Real server processes on loopback."""

import hashlib
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
import urllib.request
from contextlib import closing, suppress
from pathlib import Path

import grpc
import psutil
import pytest
import tomli_w
import trustme
from prometheus_client.parser import text_string_to_metric_families

from slidemeter_client import Client, RefusedError
from slidemeter_client.v1 import scoring_pb2 as messages
from slidemeter_client.v1.scoring_pb2_grpc import ScoringStub

SLIDEMETER = [sys.executable, "-m", "slidemeter"]
NO_PROXY = [("grpc.enable_http_proxy", 0)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return answer


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


class Server:
    """`settings` go into its configuration file. It keeps its ports across restarts."""

    def __init__(self, folder, *arguments, launcher=(), **settings):
        self.data, self.log = folder / "data", folder / "server.log"
        self.address, self.http = (f"127.0.0.1:{free_port()}" for _ in range(2))
        settings = {
            "workers": 1,
            "min_free_disk_gb": 0,
            "listen": self.address,
            "http": self.http,
        } | settings
        folder.mkdir(exist_ok=True)
        config = folder / "config.toml"
        config.write_text(tomli_w.dumps(settings))
        self.command = [
            *launcher,
            *SLIDEMETER,
            "serve",
            "--data",
            self.data,
            "--config",
            config,
            *arguments,
        ]

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=subprocess.PIPE, stderr=log)
        with self.process.stdout as printed:
            assert printed.readline().startswith(b"listening"), self.log.read_text()
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *failure):
        self.kill()

    @property
    def token(self):
        return (self.data / "token").read_text().strip()

    @property
    def flags(self):
        return "--server", self.address, "--token-file", self.data / "token"

    def client(self, token=None, **options):
        return Client(self.address, token or self.token, **options)

    def workers(self):
        return psutil.Process(self.process.pid).children()

    def add_token(self, name, role):
        command = [*SLIDEMETER, "token", "add", name, "--role", role, "--data", self.data]
        return subprocess.check_output(command, text=True).strip()

    def get(self, path, token):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        request = urllib.request.Request(f"http://{self.http}{path}", headers=headers)
        with opener.open(request) as answer:
            return answer.read().decode()

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics", self.token))
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def warm(self, workers=2):
        until(lambda: self.metric("slidemeter_workers") == workers)
        return self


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


def on_stored_jobs(folder, schema):
    """A server, not yet started, whose data folder holds an ended job in that schema."""
    stored, server = Path(__file__).parents[1].joinpath("stored"), Server(folder)
    shutil.copytree(stored / "result-1", server.data / "jobs/ended/try-1/result")
    with closing(sqlite3.connect(server.data / "jobs.sqlite")) as database:
        database.executescript((stored / f"jobs-{schema}.sql").read_text())
    return server


class Wire:
    """The bare calls, for one upload of the given files."""

    def __init__(self, server, key, files):
        self.stub = ScoringStub(grpc.insecure_channel(server.address, NO_PROXY))
        self.headers = [("authorization", f"Bearer {server.token}")]
        self.key, self.files = key, files

    def call(self, method, request):
        return getattr(self.stub, method)(request, metadata=self.headers, timeout=60)

    def start(self):
        files = [
            messages.File(path=path, size_bytes=len(data)) for path, data in self.files.items()
        ]
        request = messages.StartUploadRequest(idempotency_key=self.key, files=files)
        return list(self.call("StartUpload", request).received_bytes)

    def send(self, data, offset=0, index=0):
        chunk = messages.Chunk(
            idempotency_key=self.key, file_index=index, offset_bytes=offset, data=data
        )
        return list(self.call("SendChunks", iter([chunk])).received_bytes)

    def submit(self, **fields):
        sha256 = [hashlib.sha256(data).hexdigest() for data in self.files.values()]
        request = messages.SubmitJobRequest(idempotency_key=self.key, sha256=sha256, **fields)
        return self.call("SubmitJob", request)


def code_of(call, *arguments, **options):
    """The name of the status with which a call fails."""
    try:
        call(*arguments, **options)
    except grpc.RpcError as error:
        return error.code().name
    except RefusedError as error:
        return error.code
    return "OK"


def write_certificates(folder: Path):
    """An authority, and from it a server's and a client's certificate with their keys."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name, identity in (("server", "127.0.0.1"), ("client", "scanner.test")):
        issued = authority.issue_cert(identity)
        issued.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
        issued.private_key_pem.write_to_path(folder / f"{name}.key")
