"""Lifting the rings out of GeoJSON text, so that little is left for a JSON parser.

What is left of most features is the very same text, which then need be parsed only once. Nothing
is judged here: whatever is unusual or damaged stays in the text as it is.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from slidemeter_kernels._compile import Array, kernel, uncounted
from slidemeter_kernels._rings import Rings, is_simple, pack_ring

MOST_POINTS = 1024
# Together they fit a double exactly, so that one division gives what a parser would.
MOST_WHOLE_DIGITS = 7
MOST_DECIMALS = 8
_PIECE_BYTES = 2**20
_UUID_BYTES = 36
_QUOTE, _ESCAPE, _COLON, _COMMA, _MINUS, _PLUS, _POINT, _ZERO, _ONE, _E = b'"\\:,-+.01e'
_LIST, _LIST_END, _OBJECT, _OBJECT_END = b"[]{}"
_COORDINATES, _MEASUREMENTS, _ID = (
    np.array([*b'"%s"' % key], np.uint8) for key in (b"coordinates", b"measurements", b"id")
)


class RingLifter:
    """Goes through one GeoJSON text in UTF-8: a collection, or else a bare list, if `is_list`."""

    RING = b"\1"

    def __init__(self, is_list: bool) -> None:
        self._level, self._outside = 1 if is_list else 2, bytearray()
        self._packed, self._starts, self._sizes = bytearray(), bytearray(), bytearray()

    def features(self, pieces: Iterable[bytes]) -> Iterator[list[bytes]]:
        """What is left of the features in these `pieces` of the text, many at a time.

        `RING` stands for the coordinates of each polygon that went into `rings`. Measurements and
        ids, which are not read, become 1. Raises `ValueError` for a byte that no such text has.
        """
        waiting: list[bytes] = []
        size, wanted, depth = 0, _PIECE_BYTES, 0
        for piece in chain(pieces, [None]):
            if piece is not None:
                if b"\0" in piece or self.RING in piece:
                    raise ValueError("it is not JSON in UTF-8")
                waiting.append(piece)
                if (size := size + len(piece)) < wanted:
                    continue
            text = b"".join([*waiting, b"\0"])
            used, left, packed, starts, sizes = _lift(
                np.frombuffer(text, np.uint8), self._level, depth
            )
            self._starts += (starts + len(self._packed)).tobytes()
            self._packed += packed.tobytes()
            self._sizes += sizes.tobytes()
            parts = left.tobytes().split(b"\0")
            self._outside += b"{}".join(parts[::2])
            waiting, size, depth = [text[used:-1]], len(text) - used, self._level if used else depth
            wanted = max(2 * size, _PIECE_BYTES)  # one feature may be most of the text
            yield parts[1::2]
        self._outside += waiting[0]

    @property
    def outside(self) -> bytes:
        """The whole text, with `{}` in place of each of the `features`."""
        return bytes(self._outside)

    @property
    def rings(self) -> Rings:
        """In the order of the text."""
        starts, sizes = (np.frombuffer(each, np.int64) for each in (self._starts, self._sizes))
        return Rings(np.frombuffer(self._packed, np.uint8), starts, sizes)


@kernel
def _lift(text: Array, level: int, depth: int) -> tuple[int, Array, Array, Array, Array]:
    """Up to the end of the last whole feature, which is an object in a list `level` deep.

    Returns how far that is; what is left, with a 0 before and after each feature; and the rings.
    `text` ends in a 0, so that no loop needs to look out for its end.
    """
    size = len(text) - 1
    left, packed = np.empty(2 * size + 2, np.uint8), np.empty(3 * size + 64, np.uint8)
    starts, sizes = np.zeros(size // 24 + 2, np.int64), np.empty(size // 24 + 1, np.int64)
    points, scratch = np.empty((MOST_POINTS, 2), np.int64), np.empty(2 * MOST_POINTS, np.int64)
    at = end = rings = used = used_end = used_rings = 0
    in_list, measurements_depth = depth == level, size
    while at < size:
        byte, stop = text[at], at + 1
        if byte == _QUOTE:
            while stop < size and text[stop] != _QUOTE:
                stop += 2 if text[stop] == _ESCAPE else 1
            stop = min(stop + 1, size)
        elif depth > measurements_depth and (_is_digit(byte) or byte == _MINUS):
            stop, is_number = _number_end(text, at)
            if is_number:
                left[end], end, at = _ONE, end + 1, stop
        elif byte == _LIST or byte == _OBJECT:  # noqa: SIM109
            if in_list and depth == level and byte == _OBJECT:
                left[end], end = 0, end + 1
            depth += 1
            in_list = byte == _LIST if depth == level else in_list
        first = at
        while at < stop:
            left[end], end, at = text[at], end + 1, at + 1
        if byte == _LIST_END or byte == _OBJECT_END:  # noqa: SIM109
            depth -= 1
            if in_list and depth == level and byte == _OBJECT_END:
                left[end], end = 0, end + 1
                used, used_end, used_rings = at, end, rings
        elif byte == _QUOTE:
            measurements_depth = size if depth <= measurements_depth else measurements_depth
            if not (in_list and level < depth <= level + 2):
                continue
            value = _past(text, at, _COLON)
            if _is_at(text, first, _MEASUREMENTS):
                measurements_depth = depth
            elif _is_at(text, first, _ID) and _id_end(text, value) < size:
                left[end], left[end + 1], end, at = _COLON, _ONE, end + 2, _id_end(text, value)
            elif _is_at(text, first, _COORDINATES):
                stop, count, decimals = _read_ring(text, value, points, scratch)
                if stop < size and is_simple(points[:count], scratch):
                    starts[rings + 1] = pack_ring(points[:count], decimals, packed, starts[rings])
                    sizes[rings], rings = count, rings + 1
                    left[end], left[end + 1], end, at = _COLON, 1, end + 2, stop
    kept = packed[: starts[used_rings]]
    return used, left[:used_end], kept, starts[:used_rings], sizes[:used_rings]


@uncounted
def _read_ring(text: Array, at: int, points: Array, decimals: Array) -> tuple[int, int, int]:
    """A closed ring alone in its polygon: where that ends, its points, and their decimals.

    Like every reader here, it gives the end of the text where it finds something else.
    """
    failed, count, most = len(text) - 1, 0, 0
    at = _past(text, _past(text, at, _LIST), _LIST)
    while at < failed and count < MOST_POINTS:
        at = _past(text, at, _LIST)
        for axis in range(2):
            at, points[count, axis], own = _read_decimal(text, _past_space(text, at))
            decimals[2 * count + axis], most = own, max(most, own)
            at = _past(text, at, _LIST_END if axis else _COMMA)
        count, after = count + 1, _past(text, at, _COMMA)
        if after == failed:
            break
        at = after
    at = _past(text, _past(text, at, _LIST_END), _LIST_END)
    if at == failed or not 4 <= count < MOST_POINTS:
        return failed, 0, 0
    for i in range(count):
        for axis in range(2):
            for _ in range(decimals[2 * i + axis], most):
                points[i, axis] *= 10
            if abs(points[i, axis] - points[0, axis]) >= 2**30:
                return failed, 0, 0
    is_closed = points[0, 0] == points[count - 1, 0] and points[0, 1] == points[count - 1, 1]
    return at if is_closed else failed, count, most


@uncounted
def _read_decimal(text: Array, at: int) -> tuple[int, int, int]:
    """Where a number ends, its digits as a whole number, and how many of them are decimals."""
    sign = -1 if _byte(text, at) == _MINUS else 1
    first = at = at + (sign < 0)
    value = decimals = 0
    while _is_digit(_byte(text, at)):
        value, at = 10 * value + _byte(text, at) - _ZERO, at + 1
    is_sound = at == first + 1 or (1 < at - first <= MOST_WHOLE_DIGITS and text[first] != _ZERO)
    if _byte(text, at) == _POINT:
        first = at = at + 1
        while _is_digit(_byte(text, at)):
            value, at = 10 * value + _byte(text, at) - _ZERO, at + 1
        decimals = at - first
        is_sound &= 0 < decimals <= MOST_DECIMALS
    return at if is_sound else len(text) - 1, sign * value, decimals


@uncounted
def _number_end(text: Array, at: int) -> tuple[int, bool]:
    """The end of what begins as a number, and whether JSON allows it."""
    first = at + (text[at] == _MINUS)
    at = _past_digits(text, first)
    is_sound = at == first + 1 or (at > first and text[first] != _ZERO)
    if text[at] == _POINT:
        first, at = at + 1, _past_digits(text, at + 1)
        is_sound &= at > first
    if text[at] | 32 == _E:
        first = at + 1 + (text[at + 1] == _MINUS or text[at + 1] == _PLUS)
        at = _past_digits(text, first)
        is_sound &= at > first
    return at, is_sound and _ends_value(text, at)


@uncounted
def _id_end(text: Array, at: int) -> int:
    """The end of a UUID or of a positive number. Any other id may name a kind of object."""
    failed, at = len(text) - 1, _past_space(text, at)
    if _is_digit(text[at]) and text[at] != _ZERO:
        at = _past_digits(text, at)
    elif text[at] == _QUOTE:
        first = at = at + 1
        while _is_digit(text[at]) or text[at] == _MINUS or ord("a") <= text[at] <= ord("f"):
            at += 1
        at = at + 1 if text[at] == _QUOTE and at - first == _UUID_BYTES else failed
    else:
        return failed
    return at if _ends_value(text, at) else failed


@uncounted
def _ends_value(text: Array, at: int) -> bool:
    byte = text[_past_space(text, at)]
    return bool((byte == _COMMA) | (byte == _LIST_END) | (byte == _OBJECT_END))


@uncounted
def _is_at(text: Array, at: int, word: Array) -> bool:
    same = 0
    while same < len(word) and text[at + same] == word[same]:
        same += 1
    return same == len(word)


@uncounted
def _past_digits(text: Array, at: int) -> int:
    while _is_digit(_byte(text, at)):
        at += 1
    return at


@uncounted
def _past(text: Array, at: int, wanted: int) -> int:
    at = _past_space(text, at)
    return at + 1 if _byte(text, at) == wanted else len(text) - 1


@uncounted
def _past_space(text: Array, at: int) -> int:
    while _is_space(_byte(text, at)):
        at += 1
    return at


@uncounted
def _byte(text: Array, at: int) -> int:
    """An unsigned index spares the test for a negative one."""
    return np.int64(text[np.uint64(at)])  # type: ignore[return-value]


@uncounted
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _ZERO + 9


@uncounted
def _is_space(byte: int) -> bool:
    return byte <= 32 and (byte == 32) | (byte == 10) | (byte == 13) | (byte == 9)
