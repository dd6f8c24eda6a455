"""The orders in an OML^O21, OML^O33 or ORM^O01 message."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from slidemeter.errors import SlidemeterError, UsageError
from slidemeter.jobs.identity import checked_identifier
from slidemeter.jobs.order import Order
from slidemeter.jobs.orders import Instruction
from slidemeter.jobs.request import JobRequest
from slidemeter.lis.er7 import Segment, seconds_of
from slidemeter.service.orders.settings import OrderSettings
from slidemeter.tables import printable

# The message that answers each kind.
RESPONSES = {
    ("OML", "O21"): "ORL^O22^ORL_O22",
    ("OML", "O33"): "ORL^O34^ORL_O34",
    ("ORM", "O01"): "ORR^O02^ORR_O02",
}
# By ORC-1.
_ACTIONS: dict[str, Literal["new", "change", "cancel"]] = {
    "NW": "new",
    "XO": "change",
    "XX": "change",
    "CA": "cancel",
    "OC": "cancel",
    "DC": "cancel",
    "OD": "cancel",
}
_PRIOR_RESULT = "PR"
_PRIORITY_FIELDS = ("TQ1-9", "ORC-7.6", "OBR-27.6", "OBR-5")
_URGENT = {"S", "A"}
_ECHOED = {"PID": (3, 5, 7, 8), "ORC": (4, 12), "OBR": (4, 16)}


class MessageError(SlidemeterError):
    """A message that is not taken. `condition` is its code in HL7's table 0357."""

    def __init__(self, condition: int, message: str) -> None:
        super().__init__(message)
        self.condition = condition


class OrderGroup(NamedTuple):
    """An ORC with its own segments, and those of its message, patient and specimen."""

    segments: list[Segment]

    def first(self, name: str) -> Segment:
        return next((each for each in self.segments if each.name == name), Segment([name]))

    def values(self, field: str) -> list[str]:
        """The different texts in a field such as "SPM-2.1", of which there may be several."""
        name, _, numbers = field.partition("-")
        place, component, *_ = map(int, f"{numbers}.1".split("."))
        if name in ("ORC", "OBR") and place in (2, 3):  # the two share the order numbers
            segments = [self.first("ORC"), self.first("OBR")]
        elif name == "OBR":  # a further one is of a prior result
            segments = [self.first(name)]
        else:
            segments = [each for each in self.segments if each.name == name]
        texts = (text for each in segments for text in each.texts(place, component))
        try:
            return [checked_identifier(field, text) for text in dict.fromkeys(texts)]
        except UsageError as error:
            raise MessageError(102, str(error)) from error

    def value(self, field: str) -> str:
        if len(values := self.values(field)) > 1:
            raise MessageError(102, f"an order has several different values of {field}")
        return values[0] if values else ""

    def number(self, place: int) -> str:
        """The placer's (2) or the filler's (3) order number, as a whole field."""
        return self.first("ORC").field(place) or self.first("OBR").field(place)


def kind_of(header: Segment) -> tuple[str, str]:
    """A message's type and event. An old sender's ORM has no event."""
    return header.text(9), header.text(9, 2) or "O01"


def groups_in(segments: Sequence[Segment]) -> list[OrderGroup]:
    """In an O33 a specimen comes before its orders, and otherwise after its order."""
    is_by_specimen = kind_of(segments[0])[1] == "O33"
    shared = [segments[0]]
    specimen: list[Segment] = []
    groups, current = list[list[Segment]](), shared
    for each in segments[1:]:
        if each.name == "SPM" and is_by_specimen:
            specimen = current = []
        elif each.name == "ORC":
            current = [*shared, *specimen]
            groups += [current] * (each.text(1) != _PRIOR_RESULT)
        elif each.name == "PID" and current is not shared:
            current = []  # a prior result's patient
        current.append(each)
    if not groups:
        raise MessageError(100, "the message has no ORC segment")
    return list(map(OrderGroup, groups))


def instructions_in(group: OrderGroup, settings: OrderSettings) -> Iterator[Instruction]:
    """One for each slide of an order. Its `assay` is empty if the code is not one of ours."""
    if (action := _ACTIONS.get(group.value("ORC-1"))) is None:
        raise MessageError(103, f"ORC-1 must be one of {', '.join(_ACTIONS)}")
    placer, filler, code = (group.value(field) for field in ("ORC-2", "ORC-3", "OBR-4"))
    if not (placer or filler):
        raise MessageError(101, "an order has no number in ORC-2 or OBR-2")
    asked = settings.request(code) if code in settings.assays else JobRequest("", ())
    accession = group.value(settings.accession_field)
    if action != "cancel" and not code:
        raise MessageError(101, "an order has no code in OBR-4")
    if action != "cancel" and asked.assay and not accession:
        raise MessageError(101, f"an order has no accession number in {settings.accession_field}")

    echo = {
        name: {place: group.first(name).field(place) for place in places}
        for name, places in _ECHOED.items()
    }
    echo["ORC"] |= {2: group.number(2), 3: group.number(3)}
    is_urgent = any(_URGENT.intersection(group.values(field)) for field in _PRIORITY_FIELDS)
    slides = [each for each in group.values(settings.slide_field) if each != accession]
    made = seconds_of(group.first("ORC").text(9)) or seconds_of(group.first("MSH").text(7))
    for slide_id in slides or [""]:
        order = Order(
            placer=placer,
            given_filler=filler,
            code=code,
            accession=accession,
            slide_id=slide_id,
            patient_ids=tuple(group.values("PID-3")),
            assay=asked.assay,
            cutoffs=asked.cutoffs,
            exports=asked.exports,
            priority="urgent" if is_urgent else asked.priority,
            echo={
                name: {place: printable(text) for place, text in fields.items() if text}
                for name, fields in echo.items()
            },
        )
        yield Instruction(action, order, made)
