"""Orders over MLLP to a real server, and their results at an HL7, a FHIR and a webhook listener."""

import base64
import json
import socket
import sqlite3
import ssl
import uuid
from contextlib import suppress
from types import SimpleNamespace

import pypdfium2
import pytest
from fhir.resources.R4B.bundle import Bundle

from slidemeter.errors import UsageError
from slidemeter.service.config import load_config
from slidemeter_client.v1 import scoring_pb2 as messages
from support.laboratory import (
    Lis,
    in_background,
    notes,
    observations,
    pyramid,
    store,
    validated,
    web_server,
)
from support.ordering import checked_answer, order_message, order_table, send_order
from support.review_api import Api
from support.servers import Server, free_port, until, write_certificates

TRANSACTED = b'{"resourceType": "Bundle", "type": "transaction-response"}'
ASSAYS = {
    "morphometry": "morphometry",
    "MCT": {"assay": "morphometry", "cutoffs": "canine-mct"},
    "IRON": "hemosiderin",
    "TILS": "stils",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, orders, port = tmp_path_factory.mktemp("site"), order_table(assays=ASSAYS), free_port()
    (folder / "secret").write_bytes(base64.b64encode(bytes(32)))
    with (
        in_background(Lis()) as lis,
        web_server(lambda body: (200, TRANSACTED, {})) as fhir,
        web_server(lambda body: (200, b"", {})) as hook,
        Server(
            folder,
            orders=orders,
            dicom={"listen": f"127.0.0.1:{port}", "callers": ["SCANNER"], "quiet_s": 0.2},
            destinations=[
                lis.destination | {"pdf": True},
                {"kind": "fhir", "url": fhir.url, "order_system": "urn:lab:orders", "pdf": True},
                {"kind": "webhook", "url": hook.url, "secret_file": "secret"},
            ],
        ) as server,
    ):
        yield SimpleNamespace(
            server=server,
            client=server.client(),
            api=Api(server),
            orders=orders,
            dicom=port,
            lis=lis,
            fhir=fhir,
            hook=hook,
        )


@pytest.fixture
def accession():
    return f"S-{uuid.uuid4().hex[:8]}"


def order(site, accession, *arguments, placer="O", **options):
    return send_order(
        site.orders, order_message(f"{placer}-{accession}", accession, *arguments, **options)
    )


def codes(answer):
    return answer["MSA.F1"], answer["ORC.F1"]


def received(site, accession, count):
    """An accession's HL7 messages, once there are that many."""

    def own():
        return [each for each in site.lis.messages if accession in str(each.segment("OBR"))]

    until(lambda: len(own()) >= count)
    return [validated(each) for each in own()]


def posted(web, accession, count):
    until(lambda: sum(accession.encode() in body for _, body in web.requests) >= count)
    return [json.loads(body) for _, body in web.requests if accession.encode() in body]


def summary(sent):
    """Each message's placer number and status."""
    return [(each["OBR.F2.R1.C1"], each["OBR.F25"]) for each in sent]


def submit(site, path, accession, slide_id="A1", **options):
    return site.client.submit(path, accession=accession, slide_id=slide_id, **options).job_id


def sign(site, job_id):
    site.client.wait(job_id)
    site.api.must("POST", f"jobs/{job_id}/revisions", {"action": "sign_off", "base": 0})


@pytest.mark.parametrize(
    ("kind", "response"), [("O21", "ORL^O22"), ("O33", "ORL^O34"), ("O01", "ORR^O02")]
)
def test_a_result_answers_under_its_order_in_every_format(site, crop, accession, kind, response):
    answer = order(site, accession, "A1", "MCT", kind=kind)
    assert codes(answer) == ("AA", "OK")
    assert str(answer.segment("MSH")[9]).startswith(response)
    assert site.client.job(submit(site, crop(), accession)).options.cutoffs == "canine-mct"

    (message,) = received(site, accession, 1)
    patient, request = message.segment("PID"), message.segment("OBR")
    assert str(patient) == "PID|1||P-1^^^LAB^MR||Müller^Rex||20190401|M"
    assert [str(request[place]) for place in (2, 3, 4, 18)] == [
        f"O-{accession}^LIS",
        str(answer.segment("ORC")[3]),
        "MCT^As ordered^99LAB",
        accession,
    ]

    (bundle,) = posted(site.fhir, accession, 1)
    report = Bundle.model_validate(bundle).entry[0].resource
    placer = report.basedOn[0].identifier
    assert (placer.system, placer.value) == ("urn:lab:orders", f"O-{accession}")
    assert report.subject.identifier.value == "P-1"
    filler = answer["ORC.F3.R1.C1"]
    assert filler in {each.value for each in report.identifier}

    data = posted(site.hook, accession, 1)[0]["data"]
    found = data["patient_id"], data["order"]["placer"], data["order"]["filler"]
    assert found == ("P-1", f"O-{accession}", filler)
    assert "Rex" not in json.dumps([bundle, data]) + site.server.log.read_text()


def test_an_order_after_the_sign_off_takes_the_result_over(site, crop, accession):
    sign(site, job_id := submit(site, crop(), accession))
    received(site, accession, 2), posted(site.fhir, accession, 2), posted(site.hook, accession, 2)
    order(site, accession, "A1")
    sent = received(site, accession, 4)
    assert summary(sent) == [*((accession, s) for s in "PFX"), (f"O-{accession}", "F")]
    count = "morphometry.all_tissue.count"
    assert observations(sent[2])[count] == ("", "{count}", "W")
    assert observations(sent[3])[count] == observations(sent[1])[count]
    old, new = (bundle["entry"][0]["resource"] for bundle in posted(site.fhir, accession, 4)[2:])
    assert (old["status"], old["identifier"][0]["value"]) == ("entered-in-error", job_id)
    assert (new["status"], new["subject"]["identifier"]["value"]) == ("final", "P-1")
    data = posted(site.hook, accession, 4)[3]["data"]
    assert (data["patient_id"], data["pdf"]) == ("P-1", None)

    assert ["morphometry.report" in observations(each) for each in sent] == [False, True] * 2
    (attached,) = (each for each in sent[3].segments("OBX") if str(each[2]) == "ED")
    *form, content = str(attached[5]).split("^")
    assert (form, content) == (["", "AP", "PDF", "Base64"], new["presentedForm"][-1]["data"])
    text = pypdfium2.PdfDocument(base64.b64decode(content))[0].get_textpage().get_text_range()
    assert accession in text
    assert "preliminary" not in text.lower()


@pytest.mark.parametrize("is_first", [True, False])
def test_an_order_gives_the_assay(site, cytospin, accession, is_first):
    if is_first:
        order(site, accession, "A1", "IRON")
    job = site.client.wait(submit(site, cytospin[0], accession))
    if not is_first:
        received(site, accession, 1)
        order(site, accession, "A1", "IRON")
    *earlier, last = received(site, accession, 1 if is_first else 3)
    assert summary(earlier) == ([] if is_first else [(accession, "X")] * 2)
    assert observations(last)["hemosiderin.all_tissue.ths"][2] == "P"
    assert job.options.assay == ("hemosiderin" if is_first else "morphometry")


def test_two_orders_of_one_slide_each_follow_its_rescan(site, crop, accession):
    def standing():
        jobs = site.api.get(f"jobs?search={accession}")["jobs"]
        return len(jobs), sorted(job["assay"] for job in jobs if not job["superseded_by"])

    order(site, accession, "A1"), order(site, accession, "A1", "TILS", placer="T")
    for scan in range(2):
        submit(site, crop(index=scan), accession)
        until(lambda: standing() == (2 + 2 * scan, ["morphometry", "stils"]))  # noqa: B023
    tils = next(
        j for j in site.api.get(f"jobs?search={accession}")["jobs"] if j["assay"] == "stils"
    )
    site.client.wait(tils["id"])
    assert site.api.get(f"jobs/{tils['id']}")["deliveries"] == []


def test_a_signed_rescan_corrects_its_order(site, crop, accession):
    order(site, accession, "A1")
    sign(site, submit(site, crop(), accession))
    received(site, accession, 2)
    sign(site, submit(site, crop(index=1), accession))
    sent = received(site, accession, 4)
    assert summary(sent) == [(f"O-{accession}", status) for status in "PFXC"]
    assert len({str(each.segment("OBR")[3]) for each in sent}) == 1
    assert next(site.client.jobs(accession=accession)).stage == "corrected"


@pytest.mark.parametrize("is_first", [True, False])
def test_another_patient_than_the_headers_is_not_answered(site, drawn, accession, is_first):
    tags = {"AccessionNumber": accession, "ContainerIdentifier": "A1", "PatientID": "P-2"}
    if is_first:
        order(site, accession, "A1")
    store(site.dicom, *pyramid(drawn.rgb[:512, :512], [1], **tags))
    if not is_first:
        received(site, accession, 1)
        assert "another patient" in str(order(site, accession, "A1").segment("ERR"))

    def held():
        owed = site.api.get("deliveries")["deliveries"]
        return [d for d in owed if (d["accession"], d["state"]) == (accession, "held")]

    until(lambda: len(held()) == 3)
    assert all("another patient" in each["error"] for each in held())
    assert f"job {held()[0]['job']}: its order names another patient" in site.server.log.read_text()
    assert codes(order(site, accession, "A1", patient="P-2", control="XO")) == ("AA", "XR")
    sent = received(site, accession, 1 if is_first else 3)
    assert summary(sent)[-1] == (f"O-{accession}", "P")
    assert {each["PID.F3.R1.C1"] for each in sent} == {"P-2"}


def test_a_late_level_finds_the_job_that_its_order_redirected(site, drawn, accession):
    order(site, accession, "A1", "IRON")
    base, coarse = pyramid(
        drawn.rgb[:512, :512], AccessionNumber=accession, ContainerIdentifier="A1"
    )
    store(site.dicom, coarse)
    received(site, accession, 1)
    store(site.dicom, base)
    assert {placer for placer, _ in summary(received(site, accession, 3))} == {f"O-{accession}"}
    first, last = sorted(site.client.jobs(accession=accession), key=lambda j: not j.superseded_by)
    assert (first.superseded_by, last.options.assay) == (last.job_id, "hemosiderin")
    assert len([*(site.server.data / "jobs" / last.job_id).rglob("*.dcm")]) == 2


def test_a_corrected_accession_moves_the_result_to_the_other_order(site, drawn, accession):
    right = f"R{accession[1:]}"
    order(site, accession, "A1"), order(site, right, "A1", patient="P-9")
    tags = {"AccessionNumber": accession, "ContainerIdentifier": "A1", "PatientID": "P-1"}
    store(site.dicom, *pyramid(drawn.rgb[:512, :512], [1], **tags))
    received(site, accession, 1)
    (job,) = site.api.get(f"jobs?search={accession}")["jobs"]
    site.api.must("POST", f"jobs/{job['id']}/accession", {"accession": right})
    withdrawal, (moved,) = received(site, accession, 2)[1], received(site, right, 1)
    assert (withdrawal["PID.F3.R1.C1"], withdrawal["OBR.F25"]) == ("P-1", "X")
    assert (moved["PID.F3.R1.C1"], *summary([moved])) == ("P-9", (f"O-{right}", "P"))
    assert "header names another patient" in notes(moved)


def test_a_corrected_accession_moves_every_job_of_the_scan(site, crop, accession):
    def standing(number):
        jobs = site.api.get(f"jobs?search={number}")["jobs"]
        return sorted((j["assay"], bool(j["rescan_of"])) for j in jobs if not j["withdrawn"])

    right = f"R{accession[1:]}"
    order(site, accession, "A1"), order(site, accession, "A1", "IRON", placer="I")
    sign(site, signed := submit(site, crop(), accession, case_id="WRONG"))
    site.client.wait(site.api.must("POST", f"jobs/{signed}/again", {})["id"])
    expected = [("hemosiderin", False), ("morphometry", False), ("morphometry", True)]
    until(lambda: standing(accession) == expected)
    received(site, accession, 3)
    site.api.must("POST", f"jobs/{signed}/accession", {"accession": right})
    assert (standing(accession), standing(right)) == ([], expected)
    assert [status for _, status in summary(received(site, accession, 5))][3:] == ["X", "X"]
    assert not any("WRONG" in str(each) for each in received(site, right, 2))


def test_a_cancellation_withdraws_what_is_not_signed(site, crop, accession):
    order(site, accession, "A1")
    submit(site, crop(), accession)
    received(site, accession, 1)
    for _ in range(2):
        assert codes(order(site, accession, "A1", control="CA")) == ("AA", "CR")
    assert "order was cancelled" in notes(received(site, accession, 2)[1])
    late = site.client.wait(submit(site, crop(index=1), accession))
    assert (late.state, late.reason) == (messages.JOB_STATE_CANCELLED, "its order was cancelled")

    order(site, accession, "A1")
    link = observations(received(site, accession, 3)[2])["morphometry.review_link"][0]
    sign(site, link.rpartition("/")[2])
    assert codes(order(site, accession, "A1", control="CA")) == ("AE", "UC")
    assert [status for _, status in summary(received(site, accession, 4))] == list("PXPF")


def test_a_changed_patient_withdraws_the_result_from_the_first(site, crop, accession):
    order(site, accession, "A1")
    submit(site, crop(), accession)
    received(site, accession, 1)
    assert codes(order(site, accession, "A1")) == ("AA", "OK")
    assert codes(order(site, accession, "A1", patient="P-2")) == ("AE", "UA")
    order(site, accession, "A1", patient="P-2", control="XO")
    sent = [(each["PID.F3.R1.C1"], each["OBR.F25"]) for each in received(site, accession, 3)]
    assert sent == [("P-1", "P"), ("P-1", "X"), ("P-2", "P")]


@pytest.mark.parametrize(
    ("old", "new", "code", "condition"),
    [
        ("OML^O21^OML_O21", "ADT^A01^ADT_A01", "AR", "200"),
        ("|P|2.5.1", "|T|2.5.1", "AR", "202"),
        ("|morphometry^", "|KI67^", "AE", "103"),
        ("ORC|NW", "ORC|HD", "AE", "103"),
        ("ORC|NW", "ORC|CA", "AE", "204"),
        ("|S-1|", "||", "AE", "101"),
        ("|S-1|", "|S-\u200b1|", "AE", "102"),
        ("OBR|1|O-1", "OBR|1|O-2", "AE", "102"),
        ("\rORC|NW|O-1^LIS", "", "AE", "100"),
        ("UNICODE UTF-8", "ASCII", "AE", "102"),
        ("2.5.1|||", "2.5.1|||AL", "CA", None),
    ],
)
def test_an_answer_says_what_is_wrong(site, old, new, code, condition):
    message = order_message("O-1", "S-1", "A1").replace(old, new)
    message = message if condition else message.replace("O-1", "O-enhanced")
    answer = send_order(site.orders, message)
    assert (answer["MSA.F1"], answer["MSA.F2"]) == (code, message.split("|")[9])
    assert condition is None or answer["ERR.F3.R1.C1"] == condition


def test_a_message_is_taken_whole_or_not_at_all(site, accession):
    def both(second):
        return "\r".join(
            [order_message(f"O-{accession}", accession, "A1"), *second.split("\r")[2:]]
        )

    twin = order_message(f"X-{accession}", accession, "A1")
    assert send_order(site.orders, both(twin))["ERR.F3.R1.C1"] == "205"
    assert codes(order(site, accession, "A1", control="CA")) == ("AE", "UC")
    answer = send_order(site.orders, both(order_message("K-1", accession, "A2", "KI67")))
    assert [answer[f] for f in ("MSA.F1", "ORC1.F1", "ORC2.F1")] == ["AA", "OK", "UA"]


def test_other_delimiters_charsets_and_frames_are_understood(site, crop, accession):
    slide = "A|1^é"
    message = order_message(f"O-{accession}", accession, "SLIDE").replace("UNICODE UTF-8", "8859/1")
    message = message.translate(str.maketrans("|^", "#*")).replace("SLIDE\r", f"{slide}\r")
    host, port = site.orders["listen"].split(":")
    with socket.create_connection((host, int(port)), 60) as link:
        for ending in (b"\x1c", b"\x1c\r\n"):
            link.sendall(b"\x0b" + message.replace("\r", "\r\n").encode("latin-1") + ending)
            assert codes(checked_answer(link.recv(9999), "latin-1")) == ("AA", "OK")
        link.sendall(message.encode())
        assert link.recv(9999) == b""
    until(lambda: "outside an MLLP frame" in site.server.log.read_text())
    submit(site, crop(), accession, slide)
    (sent,) = received(site, accession, 1)
    assert (sent["SPM.F2"], sent["PID.F5.R1.C1"]) == (slide, "Müller")


def test_an_order_that_cannot_be_stored_is_not_acknowledged(site, accession):
    database = sqlite3.connect(site.server.data / "jobs.sqlite", 60, isolation_level=None)
    database.execute(
        "CREATE TRIGGER full BEFORE INSERT ON orders BEGIN SELECT RAISE(ABORT, 'full'); END"
    )
    answer = order(site, accession, "A1")
    database.execute("DROP TRIGGER full")
    database.close()
    assert (*codes(answer), answer["ERR.F3.R1.C1"]) == ("AR", "UA", "207")


def test_only_what_is_ordered_is_scored_even_after_a_kill(tmp_path, crop, cytospin):
    orders = order_table(only_ordered=True)
    with (
        in_background(Lis()) as lis,
        Server(tmp_path / "s", orders=orders, destinations=[lis.destination]) as server,
    ):
        site = SimpleNamespace(orders=orders, lis=lis, client=server.client())
        unordered = submit(site, cytospin[0], "S-1")
        other_stain, wanted = submit(site, cytospin[0], "S-2"), submit(site, crop(), "S-2", "A2")
        assert codes(order(site, "S-3", "A1")) == ("AA", "OK")
        server.kill()
        server.start()
        submit(site, crop(index=1), "S-3")
        assert summary(received(site, "S-3", 1)) == [("O-S-3", "P")]
        assert site.client.job(wanted).reason == "it waits for its order"

        order(site, "S-2")  # it names no slide, and the first has the wrong stain
        (answer,) = received(site, "S-2", 1)
        assert (answer["SPM.F2"], answer["OBR.F25"]) == ("A2", "P")
        assert site.client.job(other_stain).state != messages.JOB_STATE_QUEUED
        assert site.client.job(unordered).state == messages.JOB_STATE_QUEUED
        assert len(lis.messages) == 2


def test_tls_the_allow_list_and_the_end_of_waiting(tmp_path, crop):
    write_certificates(tmp_path)
    orders = order_table(
        tls=True, caller_addresses=["127.0.0.1"], only_ordered=True, wait_days=1e-6
    )
    context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    host, port = orders["listen"].split(":")

    def answer(source):
        with (
            socket.create_connection((host, int(port)), 60, (source, 0)) as plain,
            context.wrap_socket(plain, server_hostname=host) as link,
            suppress(OSError),
        ):
            link.sendall(b"\x0b" + order_message("O-1", "S-1", "A1").encode() + b"\x1c\r")
            return link.recv(9999)

    with Server(tmp_path, orders=orders, tls_cert="server.pem", tls_key="server.key") as server:
        client = server.client(ca_file=tmp_path / "ca.pem")
        assert not answer("127.0.0.2")
        job = client.wait(client.submit(crop(), accession="S-1", slide_id="A1").job_id)
        assert (job.state, job.reason) == (messages.JOB_STATE_CANCELLED, "no order came for it")
        assert codes(checked_answer(answer("127.0.0.1"))) == ("AA", "OK")
        until(lambda: any(each.scored for each in client.jobs()))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('listen = "192.0.2.1:2576"', "unencrypted"),
        ('listen = "192.0.2.1:2576"\nallow_unencrypted = true', "caller_addresses"),
        ("tls = true", "--tls-cert"),
        ('assays.KI67 = "ki67"', "orders.assays.KI67"),
        ('slide_field = "PID-3"', "a field of ORC"),
    ],
)
def test_unsafe_or_wrong_settings_are_refused(tmp_path, keys, cause):
    (file := tmp_path / "lab.toml").write_text(f'[orders]\naccession_field = "OBR-2"\n{keys}')
    with pytest.raises(UsageError, match=cause):
        load_config(tmp_path, file, {})
