"""HL7 over MLLP: one connection for each message, closed after its acknowledgement."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass

from slidemeter.lis import er7
from slidemeter.lis.oru import Profile, oru_message
from slidemeter.lis.report import Report
from slidemeter.lis.transport import (
    DeferredError,
    RejectedError,
    UndeliveredError,
    network_failures,
)
from slidemeter_client.addresses import Address

MAX_ANSWER_BYTES = 2**20
# An answer without a frame has no end, so it is over after this silence.
UNFRAMED_QUIET_S = 1.0
UNFRAMED = "the LIS's answer had no whole MLLP frame"
_ACCEPTED = ("AA", "CA")
_NOT_NOW = ("AR", "CE")
_REJECTED = ("AE", "CR")


@dataclass(frozen=True)
class Hl7Channel:
    address: Address
    tls: ssl.SSLContext | None
    timeout_s: float
    profile: Profile

    async def send(self, report: Report) -> str | None:
        message = await asyncio.to_thread(oru_message, report, self.profile)
        with network_failures(self.timeout_s):
            async with asyncio.timeout(self.timeout_s):
                reader, writer = await asyncio.open_connection(*self.address, ssl=self.tls)
            try:
                writer.write(er7.framed(message))
                return await self._await_acceptance(reader, report.delivery.control_id)
            finally:
                # A plain close would wait for an LIS that has stopped reading.
                if writer.transport.get_write_buffer_size():
                    writer.transport.abort()
                else:
                    writer.close()

    async def _await_acceptance(self, reader: asyncio.StreamReader, control_id: str) -> str | None:
        """Wait for this message's acknowledgement, passing over those of others."""
        fault = None
        async for answer, is_framed in _answers(reader, self.timeout_s):
            if _accepts(answer.decode(er7.CHARSETS[self.profile.charset], "replace"), control_id):
                return None if is_framed else f"accepted, though {UNFRAMED}"
            fault = "the LIS answered, but" if is_framed else f"{UNFRAMED}, and came"
        if fault:
            raise DeferredError(f"{fault} with no acknowledgement of this control id")
        if reader.at_eof():
            raise UndeliveredError("the connection ended without an acknowledgement")
        raise UndeliveredError(f"no acknowledgement came in {self.timeout_s:g} s")


async def _answers(
    reader: asyncio.StreamReader, timeout_s: float
) -> AsyncIterator[tuple[bytes, bool]]:
    """Each answer and whether it was framed, until the time is up or the connection ends."""
    clock, pending = asyncio.get_running_loop().time, b""
    deadline = clock() + timeout_s
    with suppress(TimeoutError, ConnectionResetError):
        while len(pending) < MAX_ANSWER_BYTES:
            is_unframed = pending.strip() and er7.START not in pending
            async with asyncio.timeout_at(
                min(deadline, clock() + UNFRAMED_QUIET_S) if is_unframed else deadline
            ):
                if not (piece := await reader.read(MAX_ANSWER_BYTES)):
                    break
            *whole, pending = (pending + piece).split(er7.END)
            for answer in whole:
                yield answer.rpartition(er7.START)[2], er7.START in answer
    if pending.strip():
        yield pending.rpartition(er7.START)[2], False


def _accepts(answer: str, control_id: str) -> bool:
    """Whether an answer accepts this message. Raises an error if it turns it down.

    An LIS that cannot parse a message turns it down without its id.
    """
    segments = er7.parse(answer)
    msa = next((each for each in segments if each.name == "MSA"), er7.Segment(["MSA"]))
    code, answered = msa.text(1), msa.text(2)
    if code in _NOT_NOW + _REJECTED and answered in (control_id, ""):
        details = [e.field(place) for e in segments if e.name == "ERR" for place in range(1, 13)]
        cause = "; ".join(filter(None, [msa.text(3), *details])) or "it gave no cause"
        failure = RejectedError if code in _REJECTED else DeferredError
        raise failure(f"the LIS answered {code}: {cause}", may_have_arrived=False)
    return code in _ACCEPTED and answered == control_id
