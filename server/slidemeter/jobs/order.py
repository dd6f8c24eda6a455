"""What an LIS has ordered: one assay on one slide."""

import hashlib
import json

import msgspec

ID_LENGTH = 20


class Order(msgspec.Struct, frozen=True, kw_only=True):
    """An order as the LIS last stated it. Without `slide_id`, one slide of the accession serves.

    `placer` is the LIS's order number, and `code` its name for the test. `echo` has the HL7 fields
    that a result repeats, still escaped, by segment and number.
    """

    placer: str
    code: str
    accession: str
    slide_id: str = ""
    given_filler: str = ""
    patient_ids: tuple[str, ...] = ()
    assay: str = ""
    cutoffs: str = ""
    exports: tuple[str, ...] = ()
    priority: str = "routine"
    echo: dict[str, dict[int, str]] = msgspec.field(default_factory=dict)

    @classmethod
    def from_stored(cls, text: str) -> "Order":
        return msgspec.json.decode(text, type=cls)

    def as_stored(self) -> str:
        return msgspec.json.encode(self).decode()

    @property
    def id(self) -> str:
        """It is derived, so that an order which is sent again after a restore keeps it."""
        return _digest(self.placer or self.given_filler, self.code, self.slide_id)

    @property
    def filler(self) -> str:
        return self.given_filler or self.id

    @property
    def patient_id(self) -> str:
        return self.patient_ids[0] if self.patient_ids else ""

    @property
    def result_id(self) -> str:
        """That of the result which answers it. Another patient or accession has another result.

        It begins with the order's id, by which the outbox keeps an order's messages in turn.
        """
        return f"{self.id}-{_digest(self.accession, self.patient_id)}"

    def covers(self, slide: str) -> bool:
        return self.slide_id in ("", slide)

    def as_json(self) -> dict[str, object]:
        """Its identifiers. The patient's name is not among them."""
        names = "placer", "filler", "code", "accession", "slide_id", "patient_id", "assay"
        return {name: getattr(self, name) or None for name in names}


def _digest(*facts: str) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:ID_LENGTH].upper()
