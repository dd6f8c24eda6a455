"""Tokens, roles, TLS and paths."""

import http.client
import ssl
import stat
import subprocess
import urllib.error

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection_pb2

from slidemeter_client import Client, RefusedError
from slidemeter_client.v1 import scoring_pb2 as messages
from support.inputs import run
from support.servers import NO_PROXY, SLIDEMETER, Server, Wire, code_of, write_certificates

METHODS = [
    f"/{service.full_name}/{method.name}"
    for module in (messages, health_pb2, reflection_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
]


@pytest.mark.parametrize("method", METHODS)
def test_every_call_needs_a_token(server, method):
    with grpc.insecure_channel(server.address, NO_PROXY) as channel:

        def call(*tokens):
            headers = [("authorization", token) for token in tokens]
            next(channel.stream_stream(method)(iter([b""]), metadata=headers, timeout=30), None)

        for wrong in ([], ["Bearer wrong"], ["Bearer "], [server.token]):
            assert code_of(call, *wrong) == "UNAUTHENTICATED"
        assert code_of(call, f"Bearer {server.token}") not in ("UNAUTHENTICATED", "INTERNAL")


@pytest.mark.parametrize("token", [None, "wrong"])
def test_the_metrics_need_a_token(server, token):
    with pytest.raises(urllib.error.HTTPError, match="401"):
        server.get("/metrics", token)


def test_the_data_are_private_and_listeners_are_on_loopback(server):
    for path in (server.data / "token", server.data / "jobs.sqlite"):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert server.token.encode() not in b"".join(p.read_bytes() for p in server.data.glob("jobs.*"))
    sockets = psutil.Process(server.process.pid).net_connections()
    assert {s.laddr.ip.removeprefix("::ffff:") for s in sockets} == {"127.0.0.1"}


def test_roles(server, client, crop):
    scanner, reviewer = (
        server.client(server.add_token(role, role)) for role in ("scanner", "reviewer")
    )
    own, other = (each.wait(each.submit(crop()).job_id).job_id for each in (scanner, client))
    assert [job.job_id for job in scanner.jobs()] == [own]
    for call in (scanner.job, scanner.wait, scanner.result, scanner.cancel):
        assert code_of(call, other) == "NOT_FOUND"
    assert reviewer.result(own) == scanner.result(own)
    for call in (scanner.delete, reviewer.delete, reviewer.cancel):
        assert code_of(call, own) == "PERMISSION_DENIED"


def test_revoking_ends_a_stream_too(server, client, large_slide, capsys):
    doomed = server.client(server.add_token("doomed", "scanner"))
    job_id = doomed.submit(large_slide).job_id

    def revoke(job):
        run("token", "revoke", "doomed", "--data", server.data)

    assert code_of(doomed.wait, job_id, revoke) == code_of(doomed.job, job_id) == "UNAUTHENTICATED"
    assert server.client(server.add_token("doomed", "scanner")).cancel(job_id).job_id == job_id
    assert run("token", "list", "--data", server.data) == 0
    assert "doomed" in capsys.readouterr().out


@pytest.mark.parametrize(
    "paths",
    [
        ["../a"],
        ["/a"],
        ["a/../../b"],
        ["a\\b"],
        [""],
        ["a/"],
        ["a\0"],
        ["a" * 256],
        ["a", "A"],
        ["a", "a/b"],
    ],
    ids=lambda paths: repr(paths)[:20],
)
def test_a_declared_path_stays_in_its_folder(server, paths):
    assert code_of(Wire(server, "paths", dict.fromkeys(paths, b"x")).start) == "INVALID_ARGUMENT"


def test_a_path_inside_a_file_stays_in_its_folder(server):
    files = {"a.mrxs": b"x", "a/Slidedat.ini": b"[DATAFILE]\nFILE_0 = ../../../../token\n"}
    wire = Wire(server, "inside", files)
    wire.start()
    for index, content in enumerate(files.values()):
        wire.send(content, index=index)
    with pytest.raises(grpc.RpcError, match="outside the slide's folder"):
        wire.submit()
    assert code_of(wire.submit, inputs=["../../../token"]) == "INVALID_ARGUMENT"


def test_only_a_results_own_files_can_be_fetched(server, client, crop):
    job_id, wire = client.wait(client.submit(crop()).job_id).job_id, Wire(server, "", {})
    request = messages.DownloadFileRequest(job_id=job_id, path="../../../../token")
    assert code_of(list, wire.call("DownloadFile", request)) == "NOT_FOUND"


def refusal(*arguments):
    done = subprocess.run(
        [*SLIDEMETER, "serve", *arguments], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 2
    return done.stderr


def test_two_servers_share_no_folder_and_no_port(server, tmp_path):
    assert "another server" in refusal("--data", server.data, "--listen", "127.0.0.1:0")
    for address in (server.address, server.address.replace("127.0.0.1", "localhost")):
        assert "cannot listen" in refusal("--data", tmp_path, "--listen", address)
    assert "cannot listen" in refusal(
        "--data", tmp_path, "--listen", "127.0.0.1:0", "--http", server.http
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('listen = "0.0.0.0:0"', "needs --tls-cert"),
        ('http = "[::]:0"', "needs --tls-cert"),
        ("max_stream = 3", "did you mean `max_streams`"),
        ("retention_days = 0", "positive"),
        ("workers = 1.5", "whole"),
        ('tls_cert = "a"\ntls_key = "b"', "TLS files"),
    ],
)
def test_unsafe_or_faulty_settings(tmp_path, settings, cause):
    from slidemeter import UsageError
    from slidemeter.service.config import load_config

    (tmp_path / "a.toml").write_text(settings)
    with pytest.raises(UsageError, match=cause):
        load_config(tmp_path, tmp_path / "a.toml", {})


def test_tls_with_client_certificates(tmp_path, crop):
    write_certificates(tmp_path)
    trust = {"ca_file": tmp_path / "ca.pem"}
    identity = {"cert_file": tmp_path / "client.pem", "key_file": tmp_path / "client.key"}
    with Server(
        tmp_path, tls_cert="server.pem", tls_key="server.key", tls_client_ca="ca.pem"
    ) as server:
        client = server.client(**trust, **identity)
        assert client.wait(client.submit(crop()).job_id).scored
        for lacking in ({}, trust):
            assert code_of(server.client(patience_s=0, **lacking).catalogue) == "UNAVAILABLE"
        with pytest.raises(RefusedError, match="TLS failed"):
            server.client(**identity).catalogue()
        context = ssl.create_default_context(cafile=trust["ca_file"])
        context.load_cert_chain(*identity.values())
        web = http.client.HTTPSConnection(server.http, context=context)
        web.request("GET", "/metrics", headers={"Authorization": f"Bearer {server.token}"})
        assert web.getresponse().status == 200


def test_the_client_sends_no_token_in_clear_beyond_loopback(server, monkeypatch):
    monkeypatch.setattr("slidemeter_client.addresses.Address.is_loopback", False)
    with pytest.raises(RefusedError, match=r"TLS|[Hh]andshake"):
        server.client(patience_s=0).catalogue()


def test_the_client_ignores_proxy_variables_unless_asked(server, monkeypatch):
    monkeypatch.setenv("grpc_proxy", f"http://{server.http}")  # which is no proxy
    monkeypatch.setenv("no_grpc_proxy", "none.test")
    assert code_of(Client(server.address, server.token).catalogue) == "OK"
    assert code_of(server.client(use_proxy=True, patience_s=0).catalogue) == "UNAVAILABLE"
