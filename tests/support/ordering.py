"""The ordering side of an LIS: python-hl7 sends each order, and hl7apy checks each answer."""

import uuid

import hl7
from hl7.client import MLLPClient
from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.parser import parse_message

from support.servers import free_port

KINDS = {"O21": "OML^O21^OML_O21", "O33": "OML^O33^OML_O33", "O01": "ORM^O01^ORM_O01"}


def order_table(**settings):
    """The `[orders]` of a server that reads `order_message`s."""
    fields = {"accession_field": "OBR-18", "slide_field": "OBR-19"}
    return {"listen": f"127.0.0.1:{free_port()}"} | fields | settings


def order_message(
    placer, accession, slide="", code="morphometry", patient="P-1", control="NW", kind="O21"
):
    order = [
        f"ORC|{control}|{placer}^LIS",
        f"OBR|1|{placer}^LIS||{code}^As ordered^99LAB{'|' * 14}{accession}|{slide}",
    ]
    specimen = [f"SPM|1|{slide or accession}||TISS^Tissue^HL70487"]
    return "\r".join(
        [
            f"MSH|^~\\&|LIS|LAB|SLIDEMETER|LAB|20270102030405||{KINDS[kind]}|"
            f"{uuid.uuid4().hex[:20]}|P|2.5.1||||||UNICODE UTF-8",
            *([f"PID|1||{patient}^^^LAB^MR||Müller^Rex||20190401|M"] if patient else []),
            *{"O21": order + specimen, "O33": specimen + order, "O01": order}[kind],
        ]
    )


def send_order(table, message):
    """The answer of the server that has this `order_table`."""
    host, port = table["listen"].split(":")
    with MLLPClient(host, int(port)) as client:
        client.socket.settimeout(60)
        return checked_answer(client.send_message(message))


def checked_answer(frame, encoding="utf-8"):
    assert (frame[:1], frame[-2:]) == (b"\x0b", b"\x1c\r")
    text = frame[1:-2].decode(encoding)
    strict = parse_message(text, validation_level=VALIDATION_LEVEL.STRICT)
    # hl7apy takes an ORR's choice of one segment in six for a demand of all six.
    assert strict.name == "ORR_O02" or strict.validate()
    return hl7.parse(text)
