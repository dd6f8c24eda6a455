"""HL7 over MLLP: one connection for each message, closed after its acknowledgement."""

import asyncio
import re
import ssl
from dataclasses import dataclass

from slidemeter.lis.oru import CHARSETS, Profile, oru_message
from slidemeter.lis.report import Report
from slidemeter.lis.transport import (
    RejectedError,
    UndeliveredError,
    network_failures,
)
from slidemeter_client.addresses import Address

START = b"\x0b"
END = b"\x1c\r"
MAX_ANSWER_BYTES = 2**20
_ACCEPTED = ("AA", "CA")
_REJECTED = ("AE", "AR", "CE", "CR")


@dataclass(frozen=True)
class Hl7Channel:
    address: Address
    tls: ssl.SSLContext | None
    timeout_s: float
    profile: Profile

    async def send(self, report: Report) -> None:
        message = await asyncio.to_thread(oru_message, report, self.profile)
        with network_failures(self.timeout_s):
            async with asyncio.timeout(self.timeout_s):
                reader, writer = await asyncio.open_connection(
                    *self.address, ssl=self.tls, limit=MAX_ANSWER_BYTES
                )
            try:
                writer.write(START + message + END)
                await self._await_acceptance(reader, report.delivery.control_id)
            finally:
                # A plain close would wait for an LIS that has stopped reading.
                if writer.transport.get_write_buffer_size():
                    writer.transport.abort()
                else:
                    writer.close()

    async def _await_acceptance(self, reader: asyncio.StreamReader, control_id: str) -> None:
        """Wait for this message's acknowledgement, passing over those of others."""
        has_strays = False
        try:
            async with asyncio.timeout(self.timeout_s):
                while True:
                    answer = (await reader.readuntil(END)).removesuffix(END).rpartition(START)[2]
                    text = answer.decode(CHARSETS[self.profile.charset], "replace")
                    if _accepts(text, control_id):
                        return
                    has_strays = True
        except (EOFError, asyncio.LimitOverrunError, TimeoutError) as error:
            if has_strays:
                cause = "the LIS answered, but with no acknowledgement of this control id"
            elif isinstance(error, TimeoutError):
                cause = f"no acknowledgement came in {self.timeout_s:g} s"
            else:
                cause = "the connection ended without an acknowledgement"
            raise UndeliveredError(cause) from error


def _accepts(answer: str, control_id: str) -> bool:
    """Whether an answer accepts this message. Raises `RejectedError` if it rejects it.

    An LIS that cannot parse a message rejects it without its id.
    """
    header, *lines = re.split(r"[\r\n]+", answer.strip())
    if not (header.startswith("MSH") and len(header) > 3):
        return False
    segments = [line.split(header[3]) for line in lines]
    msa = next((fields for fields in segments if fields[0] == "MSA"), [])
    _, code, answered, remark = (field.strip() for field in [*msa, "", "", "", ""][:4])
    if code in _REJECTED and answered in (control_id, ""):
        details = [field for fields in segments if fields[0] == "ERR" for field in fields[1:]]
        cause = "; ".join(filter(None, [remark, *details])) or "it gave no cause"
        raise RejectedError(f"the LIS answered {code}: {cause}")
    return code in _ACCEPTED and answered == control_id
