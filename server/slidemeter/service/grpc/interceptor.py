"""What stands before every gRPC call: the token, the limit on streams, and the naming of errors."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from contextvars import ContextVar
from typing import Any

import grpc

from slidemeter.jobs.metrics import Metrics
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.tokens import READER, Token, Tokens
from slidemeter.service.faults import status_of
from slidemeter_client.connection import RETRY_TRAILER

# Looks the token up again each time, so that revoking ends a stream.
_caller: ContextVar[Callable[[], Token]] = ContextVar("caller")
_NO_TOKEN = "a valid token is needed, as `authorization: Bearer TOKEN`"


def caller() -> Token:
    """The token of the call in hand."""
    return _caller.get()()


class Interceptor(grpc.aio.ServerInterceptor):  # type: ignore[misc]
    def __init__(self, tokens: Tokens, metrics: Metrics, max_streams: int) -> None:
        self._tokens, self._metrics, self._free_streams = tokens, metrics, max_streams

    async def intercept_service(self, continuation: Any, details: Any) -> Any:
        authorization = str(dict(details.invocation_metadata or ()).get("authorization", ""))
        if (token := self._tokens.bearer(authorization)) is None:
            return self._refusing("UNAUTHENTICATED", _NO_TOKEN)
        if token.role == READER:
            return self._refusing("PERMISSION_DENIED", "a reader's token works only on the page")
        handler = await continuation(details)
        if handler is None:
            return None
        kind = "_".join(
            "stream" if streams else "unary"
            for streams in (handler.request_streaming, handler.response_streaming)
        )
        behaviour, method = getattr(handler, kind), details.method.rpartition("/")[2]

        async def answer(request: Any, context: Any) -> Any:
            async with self._watching(method, authorization, "stream" in kind, context):
                if not inspect.isasyncgenfunction(behaviour):
                    return await behaviour(request, context)
                async with aclosing(behaviour(request, context)) as messages:
                    async for message in messages:
                        caller()
                        await context.write(message)
                return None

        make = getattr(grpc, f"{kind}_rpc_method_handler")
        return make(answer, handler.request_deserializer, handler.response_serializer)

    def _refusing(self, code: str, message: str) -> Any:
        """A handler for any call. It is a stream's, so that no message is read."""

        async def refuse(requests: Any, context: Any) -> None:
            await context.abort(grpc.StatusCode[code], message)

        self._metrics.calls.labels("any", code).inc()
        return grpc.stream_stream_rpc_method_handler(refuse)

    @asynccontextmanager
    async def _watching(
        self, method: str, authorization: str, is_stream: bool, context: Any
    ) -> AsyncIterator[None]:
        def current() -> Token:
            if (token := self._tokens.bearer(authorization)) is None:
                raise RefusalError("UNAUTHENTICATED", _NO_TOKEN)
            return token

        _caller.set(current)
        code = "OK"
        streams = 1 if is_stream else 0
        self._free_streams -= streams
        try:
            if is_stream and self._free_streams < 0:
                raise RefusalError(
                    "RESOURCE_EXHAUSTED", "too many streams are open", is_temporary=True
                )
            yield
        except (asyncio.CancelledError, grpc.aio.BaseError):
            code = "CANCELLED" if context.code() in (None, 0) else "ABORTED"
            raise
        except Exception as error:
            code, message, is_temporary = status_of(error)
            trailers = ((RETRY_TRAILER, "1"),) if is_temporary else ()
            await context.abort(grpc.StatusCode[code], message[:500], trailers)
        finally:
            self._free_streams += streams
            self._metrics.calls.labels(method, code).inc()
