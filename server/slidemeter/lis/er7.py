"""HL7 v2's text format, and the frames that MLLP puts around it."""

import re
from contextlib import suppress
from datetime import datetime

from slidemeter.tables import printable

START = b"\x0b"
END = b"\x1c"
CHARSETS = {"UNICODE UTF-8": "utf-8", "8859/1": "latin-1", "ASCII": "ascii"}
DELIMITERS = "|^~\\&"
# The letters that stand for the delimiters in an escape sequence.
_LETTERS = "FSRET"
_ESCAPES = {ord(each): f"\\{letter}\\" for each, letter in zip(DELIMITERS, _LETTERS, strict=True)}
_NULL = '""'


class Segment:
    """A received segment. Whatever its sender's delimiters, its fields have the usual ones."""

    def __init__(self, fields: list[str]) -> None:
        self.name, self._fields = fields[0], fields

    def field(self, place: int) -> str:
        """A whole field, still escaped."""
        found = self._fields[place] if place < len(self._fields) else ""
        return "" if found == _NULL else found

    def texts(self, place: int, component: int = 1) -> list[str]:
        """A component's text in each repetition of a field, where it has any."""
        repetitions = (each.split("^") for each in self.field(place).split("~"))
        found = (each[component - 1].split("&")[0] for each in repetitions if each[component - 1 :])
        return list(filter(None, (_unescaped(each).strip() for each in found if each != _NULL)))

    def text(self, place: int, component: int = 1) -> str:
        return next(iter(self.texts(place, component)), "")


def parse(message: str) -> list[Segment]:
    """A message's segments, or none if it does not begin with MSH. A byte-order mark may lead."""
    header = re.match(r"(?:\s|\ufeff|ï»¿|\ufffd)*(?=MSH([^\w\s]{5}))", message)
    if header is None or len({*header[1]}) < len(DELIMITERS):
        return []
    usual = _ESCAPES | str.maketrans(header[1], DELIMITERS)
    lines = re.split(r"[\r\n]+", message[header.end() :].translate(usual))
    first, *others = (line.split("|") for line in lines if line.strip())
    # MSH-1 is the separator itself.
    return [Segment(["MSH", "|", *first[1:]]), *map(Segment, others)]


def framed(message: bytes) -> bytes:
    return START + message + END + b"\r"


def segment(name: str, fields: dict[int, str]) -> str:
    """A segment of fields that are escaped already, by their numbers."""
    if name == "MSH":
        fields = {place - 1: value for place, value in {2: DELIMITERS[1:], **fields}.items()}
    values = (fields.get(place, "") for place in range(1, max(fields) + 1))
    return "|".join([name, *values]).rstrip("|") + "\r"


def escaped(text: str) -> str:
    """Text for a field. Two quotation marks alone would tell the LIS to erase that field."""
    return "\\X22\\\\X22\\" if text == _NULL else printable(text).translate(_ESCAPES)


def timestamp(moment: datetime) -> str:
    return moment.strftime("%Y%m%d%H%M%S%z")


def seconds_of(text: str) -> float | None:
    """The time of a received timestamp, if it is one. Without a zone, it is this machine's."""
    if not (parts := re.fullmatch(r"(\d{8,14})(?:\.\d+)?([+-]\d{4})?", text)):
        return None
    form = "%Y%m%d%H%M%S" + ("%z" if parts[2] else "")
    with suppress(ValueError, OverflowError):
        return datetime.strptime(parts[1].ljust(14, "0") + (parts[2] or ""), form).timestamp()
    return None


def _unescaped(text: str) -> str:
    def meant(sequence: re.Match[str]) -> str:
        if sequence[1] in _LETTERS:
            return DELIMITERS[_LETTERS.index(sequence[1])]
        return bytes.fromhex(sequence[1][1:]).decode(errors="replace")

    return re.sub(r"\\([FSRET]|X(?:[0-9A-Fa-f]{2})+)\\", meant, text)
