"""Senders against real listeners."""

import base64
import hashlib
import hmac
import json
import logging
import socketserver
import ssl
import threading
import time
from contextlib import asynccontextmanager, contextmanager
from email.utils import formatdate
from urllib.parse import parse_qs

import hl7
import pytest
from fhir.resources.R4B.bundle import Bundle

from slidemeter.jobs.order import Order
from slidemeter.jobs.orders import Instruction
from slidemeter.jobs.placing import Placing
from slidemeter.lis.destinations import AnyDestination
from slidemeter.lis.sender import Sender
from slidemeter.typed_input import convert
from support.laboratory import PAGE, Lab, Lis, in_background, web_server
from support.servers import until, write_certificates

KEY = bytes(range(32))


@asynccontextmanager
async def senders(lab, destinations):
    started = [Sender(each, lab.store, lab.metrics, PAGE) for each in destinations]
    for sender in started:
        sender.start()
    yield lab
    for sender in started:
        await sender.stop()


@pytest.fixture
def sending(tmp_path):
    (tmp_path / "secret").write_bytes(b"whsec_" + base64.b64encode(KEY) + b"\n")

    def start(*tables):
        stored = [{"retry_max_s": 0.05} | table for table in tables]
        destinations = convert(stored, list[AnyDestination], tmp_path / "config.toml")
        lab = Lab(tmp_path / "data", *(each.route for each in destinations))
        return in_background(senders(lab, destinations))

    return start


@pytest.fixture
def tls(tmp_path):
    """A server's context that asks for a client certificate."""
    write_certificates(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "ca.pem")
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    context.verify_mode = ssl.CERT_REQUIRED
    return context


def reached(lab, job, state, destination=None):
    """The job's newest delivery, once an attempt has left it in that state."""

    def found():
        own = (d for d in lab.outbox.deliveries(job.id) if destination in (None, d.destination))
        return next((d for d in own if d.state == state and (d.error or state == "sent")), None)

    return until(found, 30)


def hook(web, **settings):
    return {"kind": "webhook", "url": web.url, "secret_file": "secret"} | settings


def ack(code, control_id, remark=""):
    return hl7.parse(f"MSH|^~\\&|||||||ACK|1|P|2.5.1\rMSA|{code}|{control_id}|{remark}\r")


@pytest.mark.parametrize("code", ["AE", "CR"])
def test_a_rejection_blocks_no_other_job_and_is_resent_as_it_was(
    sending, lis, document, code, caplog
):
    caplog.set_level(logging.INFO)
    lis.answer = lambda m: [ack(code if m["OBR.F2"] == "BAD-7" else "AA", m["MSH.F10"], "BAD-7?")]
    with sending(lis.destination) as lab:
        bad, good = lab.scored(document, "BAD-7"), lab.scored(document)
        reached(lab, good, "sent")
        failed = reached(lab, bad, "failed")
        assert (failed.attempts, failed.error) == (1, f"the LIS answered {code}: BAD-7?")
        labels = {"destination": "hl7", "state": "failed"}
        assert lab.metrics.registry.get_sample_value("slidemeter_deliveries", labels) == 1
        lis.answer = lambda message: [message.create_ack()]
        assert lab.outbox.resend(failed.id)
        assert reached(lab, bad, "sent").error == ""
    assert str(lis.messages[0]) == str(lis.messages[2])
    assert "failed" in caplog.text
    assert "BAD-7" not in caplog.text


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        (None, "ended without"),
        ([], "no acknowledgement came"),
        ([ack("AA", "other"), ack("AE", "other"), ack("AA", "")], "this control id"),
    ],
)
def test_only_its_own_acknowledgement_counts(sending, lis, document, answers, cause):
    lis.answer = lambda message: answers
    with sending(lis.destination | {"timeout_s": 0.3, "tries": 999}) as lab:
        job = lab.scored(document)
        until(lambda: cause in reached(lab, job, "waiting").error, 30)
        lis.answer = lambda message: [ack("AE", "other"), ack("CA", message["MSH.F10"])]
        sent = reached(lab, job, "sent")
    assert len(lis.messages) > 1
    assert {*lis.seen("MSH.F10")} == {(sent.control_id,)}


@pytest.mark.parametrize("code", ["AR", "CE"])
def test_not_now_is_tried_again_but_not_for_ever(sending, lis, document, code):
    lis.answer = lambda m: [ack("AA" if len(lis.messages) == 5 else code, m["MSH.F10"], "busy")]
    with sending(lis.destination | {"tries": 3}) as lab:
        failed = reached(lab, job := lab.scored(document), "failed")
        assert failed.error == f"after 3 tries, the LIS answered {code}: busy"
        assert len(lis.messages) == 3
        assert lab.outbox.resend(failed.id)
        assert reached(lab, job, "sent").attempts == 5


@contextmanager
def careless_lis(form, hangs_up):
    """It answers in `form`, where ACK stands for a true acknowledgement."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            message = b""
            while not message.endswith(b"\x1c\r"):
                message += self.request.recv(2**16)
            answer = str(hl7.parse(message[1:-2].decode()).create_ack()).rstrip("\r")
            self.request.sendall(form.replace(b"ACK", answer.encode()))
            hangs_up or self.request.recv(1)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield {"kind": "hl7", "address": f"127.0.0.1:{server.server_address[1]}", "tries": 2}
        server.shutdown()


@pytest.mark.parametrize("hangs_up", [True, False])
@pytest.mark.parametrize(
    ("form", "state", "is_framed"),
    [
        (b"\x0b\xef\xbb\xbfACK\r\x1c\r", "sent", True),
        (b"\xef\xbb\xbf\x0bACK\r\x1c\r", "sent", True),
        (b"\x0bACK\x1c\r", "sent", True),
        (b"\x0bACK\r\x1c", "sent", True),
        (b"ACK\r", "sent", False),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "failed", False),
    ],
)
def test_a_careless_answer_ends_the_sending(
    sending, document, monkeypatch, form, state, is_framed, hangs_up
):
    monkeypatch.setattr("slidemeter.lis.mllp.UNFRAMED_QUIET_S", 0.1)
    with careless_lis(form, hangs_up) as table, sending(table | {"timeout_s": 200}) as lab:
        ended = reached(lab, lab.scored(document), state)
    assert ended.attempts == (1 if state == "sent" else 2)
    assert ("MLLP frame" not in ended.error) == is_framed


@pytest.mark.parametrize(("status", "is_date"), [(429, False), (503, True)])
def test_retry_after_stops_all_posts_even_across_a_restart(sending, document, status, is_date):
    header = {"Retry-After": formatdate(time.time() + 600, usegmt=True) if is_date else "600"}
    with web_server(lambda _: (200, b"", {}) if web.requests[1:] else (status, b"", header)) as web:
        with sending(hook(web)) as lab:
            first = reached(lab, lab.scored(document), "waiting")
            assert "Retry-After" in first.error
        with sending(hook(web)) as lab:
            other = lab.scored(document, "A-2")
            assert lab.outbox.claim("webhook") is None
            ((paused_until,),) = lab.database.read("SELECT until FROM pauses")
            assert paused_until == pytest.approx(first.changed + 600, abs=60)
            assert len(web.requests) == 1
            assert lab.outbox.resend(first.id)
            reached(lab, other, "sent")


def test_the_wait_grows_for_the_destination_and_not_for_each_message(sending, document):
    with web_server(lambda _: (500, b"", {})) as web, sending(hook(web, retry_max_s=60)) as lab:
        jobs = [lab.scored(document, f"A-{number}") for number in range(5)]
        second = reached(lab, jobs[1], "waiting")
        ((paused_until,),) = lab.database.read("SELECT until FROM pauses")
        assert (second.attempts, round(paused_until - second.changed)) == (1, 2)


def test_what_the_lis_rejected_for_want_of_an_order_is_not_withdrawn(sending, lis, document):
    lis.answer = lambda m: [ack("AA" if m["OBR.F2"] == "O-1" else "AE", m["MSH.F10"])]
    echo = {"ORC": {2: "O-1"}}
    order = Order(placer="O-1", code="N", accession="A-1", assay="morphometry", echo=echo)
    with sending(lis.destination) as lab:
        reached(lab, job := lab.scored(document), "failed")
        lab.store.orders.take([Instruction("new", order)])
        reached(lab, job, "sent")
        assert lab.outbox.counts().owed == 0
    assert lis.seen("OBR.F2", "OBR.F25") == [("A-1", "P"), ("O-1", "P")]


def test_an_unsigned_stils_value_from_before_an_upgrade_stays_here(sending, lis, document):
    with sending(lis.destination) as lab:
        job = lab.scored(document, accession="")
        lab.database.change("UPDATE jobs SET request = json_set(request, '$.assay', 'stils')")
        Placing(lab.store).set_accession(job, "A-1")
        assert "sign-off" in reached(lab, job, "dismissed").error
    assert not lis.messages


def test_many_regions_go_in_bundles_under_500_entries(sending, document):
    part = {key: document[key] for key in ("status", "reason", "scores")}
    part |= {"area_mm2": 0.1, "classification": None}
    document["regions"] = [part | {"name": f"region {number}"} for number in range(200)]
    stored = {}

    def transact(body):
        entries = Bundle.model_validate_json(body).entry
        known = {*stored, *(entry.fullUrl for entry in entries)}
        results = (r.reference for e in entries for r in getattr(e.resource, "result", ()))
        if len(entries) >= 500 or not known.issuperset(results):
            return 400, b"", {}
        stored.update({entry.request.url: entry.resource for entry in entries})
        return 200, b'{"type": "transaction-response"}', {}

    with web_server(transact) as web, sending({"kind": "fhir", "url": web.url}) as lab:
        reached(lab, lab.scored(document), "sent")
    (report,) = (each for url, each in stored.items() if url.startswith("DiagnosticReport"))
    assert len(web.requests) == 3
    assert len({each.reference for each in report.result}) == len(stored) - 3 > 1000


def test_a_destination_that_is_down_delays_no_other(sending, document):
    lis = Lis()
    with (
        web_server(lambda body: (204, b"", {})) as web,
        sending(lis.destination, hook(web)) as lab,
    ):
        job = lab.scored(document)
        lab.sign(job, "final", document)
        until(lambda: len(web.requests) == 2)
        assert "refused" in reached(lab, job, "waiting", "hl7").error
        with in_background(lis):
            until(lambda: len(lis.messages) == 2)
    assert lis.seen("OBR.F25") == [("P",), ("F",)]


@pytest.mark.parametrize("is_trusted", [True, False])
def test_tls_checks_the_server_and_shows_a_certificate(sending, tls, document, is_trusted):
    files = {"client_cert": "client.pem", "client_key": "client.key"}
    files |= {"ca_file": "ca.pem"} if is_trusted else {}
    with (
        in_background(Lis(tls)) as lis,
        web_server(lambda body: (200, b"", {}), tls) as web,
        sending(lis.destination | files | {"tls": True}, hook(web, **files)) as lab,
    ):
        job = lab.scored(document)
        for name in ("hl7", "webhook"):
            error = reached(lab, job, "sent" if is_trusted else "waiting", name).error
            assert is_trusted or "certificate verify failed" in error
    assert len(lis.messages) == len(web.requests) == is_trusted


def test_a_webhook_is_signed_and_keeps_its_id(sending, document, tmp_path):
    (tmp_path / "bearer").write_text("first\n")

    def answer(body):
        (tmp_path / "bearer").write_text("renewed\n")
        return 200 if web.requests[-1][0]["Authorization"] == "Bearer renewed" else 401, b"", {}

    with web_server(answer) as web, sending(hook(web, token_file="bearer")) as lab:
        sent = reached(lab, lab.scored(document, "é|1"), "sent")
    (_, first), (headers, body) = web.requests
    signed = f"{sent.control_id}.{headers['webhook-timestamp']}.{body.decode()}".encode()
    expected = base64.b64encode(hmac.new(KEY, signed, hashlib.sha256).digest()).decode()
    assert (headers["webhook-id"], headers["webhook-signature"]) == (
        sent.control_id,
        f"v1,{expected}",
    )
    event = json.loads(body)
    assert (first, event["type"], event["data"]["accession"]) == (body, "result.preliminary", "é|1")
    assert event["data"]["result"]["scores"] == document["scores"]


def test_no_redirect_or_proxy_moves_a_result(sending, document, monkeypatch):
    with (
        web_server(lambda body: (200, b"", {})) as elsewhere,
        web_server(lambda body: (307, b"", {"Location": elsewhere.url})) as web,
    ):
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, elsewhere.url)
        monkeypatch.setenv("no_proxy", "")
        with sending(hook(web)) as lab:
            assert "redirects" in reached(lab, lab.scored(document), "waiting").error
    assert web.requests
    assert not elsewhere.requests


def test_a_fhir_retry_doubles_nothing(sending, document):
    held = []

    def transact(body):
        """Applies conditional creates and updates, and loses its first answer."""
        for entry in (entries := json.loads(body)["entry"]):
            request, resource = entry["request"], entry["resource"]
            query = request.get("ifNoneExist") or request["url"].partition("?")[2]
            system, value = parse_qs(query)["identifier"][0].split("|")
            matches = [r for r in held if {"system": system, "value": value} in r["identifier"]]
            if not matches:
                held.append(resource)
            elif request["method"] == "PUT":
                held[held.index(*matches)] = resource
        done = {"type": "transaction-response", "entry": [{"response": {"status": "200 OK"}}]}
        done["entry"] *= len(entries)
        return 200 if len(web.requests) > 1 else 504, json.dumps(done).encode(), {}

    with web_server(transact) as web, sending({"kind": "fhir", "url": web.url}) as lab:
        lab.sign(lab.scored(document), "final", document)
        until(lambda: lab.states()[-1] == ("final", "sent"))
    assert len(web.requests) == 3
    assert len(held) == len(json.loads(web.requests[0][1])["entry"])
    assert {each.get("status") for each in held if "valueQuantity" in each} == {"final"}


@pytest.mark.parametrize(
    ("status", "body", "state", "cause"),
    [
        (422, '{"issue": [{"diagnostics": "unknown code"}]}', "failed", "422: unknown code"),
        (200, "<html>Sign in</html>", "waiting", "not a transaction-response"),
        (
            200,
            '{"type": "transaction-response", "entry": [{"response": {"status": "412 No"}}]}',
            "failed",
            "412",
        ),
    ],
)
def test_a_fhir_answer_is_read(sending, document, status, body, state, cause):
    with (
        web_server(lambda _: (status, body.encode(), {})) as web,
        sending({"kind": "fhir", "url": web.url}) as lab,
    ):
        assert cause in reached(lab, lab.scored(document), state).error
