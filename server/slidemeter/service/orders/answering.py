"""Takes one HL7 message, and words the answer to it."""

import logging
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime

from slidemeter.jobs.orders import Instruction, Orders
from slidemeter.jobs.refusal import RefusalError
from slidemeter.lis.er7 import CHARSETS, Segment, escaped, parse, segment, timestamp
from slidemeter.service.faults import log_fault
from slidemeter.service.orders.reading import (
    RESPONSES,
    MessageError,
    OrderGroup,
    groups_in,
    instructions_in,
    kind_of,
)
from slidemeter.service.orders.settings import OrderSettings
from slidemeter.tables import printable

# HL7's table 0357.
_CONDITIONS = {
    0: "Message accepted",
    100: "Segment sequence error",
    101: "Required field missing",
    102: "Data type error",
    103: "Table value not found",
    200: "Unsupported message type",
    202: "Unsupported processing id",
    203: "Unsupported version id",
    204: "Unknown key identifier",
    205: "Duplicate key identifier",
    206: "Application record locked",
    207: "Application internal error",
}
_REFUSALS = {"NOT_FOUND": 204, "ALREADY_EXISTS": 205, "FAILED_PRECONDITION": 206}
_UNSUPPORTED = (200, 202, 203)
_INTERNAL = 207
# ORC-1 of the answer, if the instruction was carried out and if it was not.
_DONE = {"new": "OK", "change": "XR", "cancel": "CR"}
_UNABLE = {"new": "UA", "change": "UX", "cancel": "UC"}
_log = logging.getLogger("slidemeter")


def answer_to(content: bytes, settings: OrderSettings, orders: Orders) -> bytes:
    """Carry out a message's orders. It blocks, and they are on disk when it returns."""
    # Until its character set is known, each byte of a message stands for itself.
    segments, encoding = parse(content.decode("latin-1")), "latin-1"
    header = segments[0] if segments else Segment(["MSH"])
    asked: list[tuple[OrderGroup, Instruction]] = []
    remark = None
    try:
        _check_header(header, settings)
        text, encoding = _decoded(content, header.text(18) or settings.charset)
        header, *_ = segments = parse(text)
        asked = [(g, each) for g in groups_in(segments) for each in instructions_in(g, settings)]
        instructions = [each for _, each in asked]
        if not any(map(_is_ours, instructions)):
            raise MessageError(103, "no assay is configured for the code in OBR-4")
        if orders.take(instructions):
            cause = "the slide's DICOM header names another patient, so its result is held"
            remark = MessageError(0, cause)
        _log.info("orders: a message with %d was taken", len(instructions))
    except MessageError as error:
        remark = error
    except RefusalError as error:
        remark = MessageError(_REFUSALS[error.code], str(error))
    except Exception as error:
        log_fault(error)
        remark = MessageError(_INTERNAL, "the order cannot be stored now; send it again")
    if remark and remark.condition:
        _log.warning("orders: a message was refused: %s", remark)
    return _response(header, asked, remark, settings).encode(encoding, "replace")


def _check_header(header: Segment, settings: OrderSettings) -> None:
    if not header.text(10):
        raise MessageError(101, "the message must begin with an MSH that has a control id")
    if kind_of(header) not in RESPONSES:
        raise MessageError(200, "only OML O21, OML O33 and ORM O01 are taken")
    if header.text(11) != settings.processing_id:
        raise MessageError(202, f"MSH-11 must be {settings.processing_id}")
    if not header.text(12).startswith("2."):
        raise MessageError(203, "MSH-12 must be a version of HL7 v2")


def _decoded(content: bytes, charset: str) -> tuple[str, str]:
    """A message's text, and the encoding that it is in."""
    if (encoding := CHARSETS.get("UNICODE UTF-8" if charset == "UTF-8" else charset)) is None:
        raise MessageError(103, f"MSH-18 must be empty, or one of {', '.join(CHARSETS)}")
    try:
        return content.decode(encoding), encoding
    except UnicodeError as error:
        raise MessageError(102, f"the message is not in {charset}; correct MSH-18") from error


def _is_ours(instruction: Instruction) -> bool:
    return instruction.action != "new" or bool(instruction.order.assay)


def _response(
    header: Segment,
    asked: Sequence[tuple[OrderGroup, Instruction]],
    remark: MessageError | None,
    settings: OrderSettings,
) -> str:
    """A sender that always wants an accept acknowledgement gets that, and no other answer."""
    condition, is_enhanced = remark.condition if remark else 0, header.text(15) == "AL"
    if is_enhanced:
        code = "CR" if condition in _UNSUPPORTED else "CE" if condition else "CA"
    else:
        code = "AR" if condition in (*_UNSUPPORTED, _INTERNAL) else "AE" if condition else "AA"
    has_orders = bool(asked) and not is_enhanced
    kind = RESPONSES[kind_of(header)] if has_orders else f"ACK^{escaped(header.text(9, 2))}^ACK"
    fields = {ours: header.field(theirs) for ours, theirs in {3: 5, 4: 6, 5: 3, 6: 4}.items()}
    fields |= {7: timestamp(datetime.now(UTC)), 9: kind, 10: secrets.token_hex(10).upper()}
    fields |= {11: header.field(11) or settings.processing_id, 12: "2.5.1", 18: header.field(18)}
    segments = [_segment("MSH", fields), _segment("MSA", {1: code, 2: header.field(10)})]
    if remark:
        named = f"{condition}^{_CONDITIONS[condition]}^HL70357"
        severity = "E" if condition else "W"
        segments.append(segment("ERR", {3: named, 4: severity, 8: escaped(str(remark))}))
    if has_orders:
        segments += _order_segments(asked, kind_of(header), is_taken=not condition)
    return "".join(segments)


def _order_segments(
    asked: Sequence[tuple[OrderGroup, Instruction]], kind: tuple[str, str], is_taken: bool
) -> list[str]:
    """What became of each order. An ORL has a place for that only under a patient."""
    patient = asked[0][0].first("PID")
    if patient.field(3):
        segments = [
            _segment("PID", {1: "1", 3: patient.field(3), 5: patient.field(5) or "^^^^^^U"})
        ]
    elif kind[0] == "OML":
        return []
    else:
        segments = []
    for number, (group, instruction) in enumerate(asked, start=1):
        action, order, _ = instruction
        is_done = is_taken and _is_ours(instruction)
        ours = f"{order.id}^SLIDEMETER" if is_done and order.assay and action != "cancel" else ""
        numbers = {2: group.number(2), 3: group.number(3) or ours}
        if kind[1] == "O33":
            specimen = {place: group.first("SPM").field(place) for place in (2, 4)}
            segments.append(_segment("SPM", {1: str(number), **specimen}))
        segments.append(_segment("ORC", {1: (_DONE if is_done else _UNABLE)[action], **numbers}))
        if service := group.first("OBR").field(4):
            segments.append(_segment("OBR", {1: str(number), **numbers, 4: service}))
    return segments


def _segment(name: str, fields: dict[int, str]) -> str:
    """A segment of the sender's own fields, which may hold anything."""
    return segment(name, {place: printable(text) for place, text in fields.items()})
