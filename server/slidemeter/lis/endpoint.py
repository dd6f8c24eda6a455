"""An HTTP destination. No redirect and no proxy can take a message elsewhere."""

import ssl
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path

import aiohttp
from yarl import URL

from slidemeter.lis.transport import (
    RejectedError,
    UndeliveredError,
    network_failures,
    read_secret,
)

MAX_ANSWER_BYTES = 16 * 2**20
MAX_RETRY_AFTER_S = 86400.0
# These, redirects and server errors say nothing against the message.
_TEMPORARY = (401, 403, 404, 408, 409, 425, 429)


@dataclass(frozen=True)
class Endpoint:
    url: URL
    tls: ssl.SSLContext | None
    token_file: Path | None
    timeout_s: float

    async def post(self, body: bytes, headers: Mapping[str, str]) -> tuple[int, bytes]:
        """Send a message, and return the status and body of its success or rejection."""
        if self.token_file:
            headers = {**headers, "Authorization": f"Bearer {read_secret(self.token_file)}"}
        timeout = aiohttp.ClientTimeout(self.timeout_s)
        with network_failures(self.timeout_s):
            try:
                async with (
                    aiohttp.ClientSession(timeout=timeout, trust_env=False) as session,
                    session.post(
                        self.url,
                        data=body,
                        headers=headers,
                        allow_redirects=False,
                        ssl=self.tls or True,
                    ) as answer,
                ):
                    status, content = answer.status, await _start_of(answer.content)
                    wait_s = _retry_after_s(answer.headers.get("Retry-After", ""))
            except aiohttp.ClientError as error:
                if isinstance(error, OSError):
                    raise
                # Its text can hold the URL, and a URL can hold a key.
                raise UndeliveredError(f"the answer was broken ({type(error).__name__})") from error
        if 300 <= status < 400:
            raise UndeliveredError(f"HTTP {status}: redirects are not followed; correct the `url`")
        if status >= 500 or status in _TEMPORARY:
            asked = f", with Retry-After of {wait_s:.0f} s" if wait_s else ""
            raise UndeliveredError(f"HTTP {status}{asked}", status >= 500, wait_s)
        return status, content


def check_success(status: int, cause: str = "") -> None:
    if not 200 <= status < 300:
        message = f"HTTP {status}: {cause}" if cause else f"HTTP {status}"
        raise RejectedError(message, may_have_arrived=False)


def _retry_after_s(header: str) -> float:
    """The wait that a Retry-After header asks for, in seconds or by a date. Else 0."""
    try:
        moment = parsedate_tz(header)
        seconds = mktime_tz(moment) - time.time() if moment else int(header)
    except (ValueError, OverflowError):
        return 0.0
    return min(max(seconds, 0.0), MAX_RETRY_AFTER_S)


async def _start_of(stream: aiohttp.StreamReader) -> bytes:
    content = bytearray()
    while piece := await stream.read(MAX_ANSWER_BYTES - len(content)):
        content += piece
    return bytes(content)
