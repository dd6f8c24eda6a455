"""The parts of an HTTP request, each checked."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import msgspec
from aiohttp import web

from slidemeter.errors import UsageError
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.tokens import SCANNER, Token
from slidemeter.typed_input import convert

Body = TypeVar("Body")
TOKEN = web.RequestKey("token", Token)


def reviewer(request: web.Request) -> Token:
    """The request's token, if it may review."""
    if (token := request[TOKEN]).role == SCANNER:
        raise RefusalError("PERMISSION_DENIED", "only a reviewer or an admin may do that")
    return token


def with_role(request: web.Request, role: str) -> Token:
    if (token := request[TOKEN]).role != role:
        raise RefusalError("PERMISSION_DENIED", f"that needs a token with the role {role}")
    return token


async def json_of(make: Callable[[], object]) -> web.Response:
    """Answer with what a blocking function gives."""
    return web.json_response(body=await asyncio.to_thread(lambda: msgspec.json.encode(make())))


async def json_body(request: web.Request) -> dict[str, object]:
    with suppress(ValueError, RecursionError, LookupError):
        if isinstance(body := await request.json(), dict):
            return body
    raise UsageError("the body must be a JSON object")


async def typed_body(request: web.Request, kind: type[Body]) -> Body:
    try:
        parsed = msgspec.json.decode(await request.read())
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise UsageError("the body must be a JSON object") from error
    return convert(parsed, kind, "the body")


def whole_number(
    request: web.Request, name: str, default: int | None = None, below: int = 10**18
) -> int:
    """A whole number from the path or the query."""
    text = request.match_info.get(name) or request.query.get(name, str(default))
    if not (text.isascii() and text.isdigit() and len(text) <= 18 and int(text) < below):
        raise UsageError(f"`{name}` must be a whole number below {below}")
    return int(text)


def finite_number(request: web.Request, name: str) -> float:
    with suppress(ValueError):
        if math.isfinite(value := float(request.query.get(name, ""))):
            return value
    raise UsageError(f"`{name}` must be a number")
