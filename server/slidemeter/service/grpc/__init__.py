"""The way in by gRPC: the calls of scoring.proto, with health and reflection."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from slidemeter.errors import UsageError
from slidemeter.service.backend import Backend
from slidemeter.service.config import Config
from slidemeter.service.grpc.interceptor import Interceptor
from slidemeter.service.grpc.scoring import Scoring
from slidemeter_client.addresses import Address
from slidemeter_client.connection import MAX_MESSAGE_BYTES
from slidemeter_client.v1 import scoring_pb2, scoring_pb2_grpc

SERVICE = scoring_pb2.DESCRIPTOR.services_by_name["Scoring"].full_name
STOP_GRACE_S = 1.0
_GRPC_OPTIONS = [
    ("grpc.so_reuseport", 0),  # else a second server would silently take some of the calls
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
]


@asynccontextmanager
async def grpc_listener(config: Config, backend: Backend) -> AsyncIterator[tuple[Address, Any]]:
    """Serve gRPC. Gives the address, and the health service that is told of the draining."""
    interceptor = Interceptor(backend.tokens, backend.metrics, config.limits.max_streams)
    server = grpc.aio.server(interceptors=[interceptor], options=_GRPC_OPTIONS)
    scoring_pb2_grpc.add_ScoringServicer_to_server(Scoring(backend, config.scoring), server)
    health_service = health.aio.HealthServicer()
    await health_service.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(health_service, server)
    names = [SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(names, server)
    address = _bind(server, config)
    await server.start()
    try:
        yield address, health_service
    finally:
        await server.stop(STOP_GRACE_S)


def _bind(server: Any, config: Config) -> Address:
    # gRPC is content with one of a name's addresses, so a second server could take the other.
    is_local_name = config.listen.host.lower() == "localhost"
    listen = config.listen._replace(host="127.0.0.1") if is_local_name else config.listen
    try:
        if config.tls is None:
            return listen._replace(port=server.add_insecure_port(str(listen)))
        cert, key, client_ca = (file.read_bytes() if file else None for file in config.tls)
        credentials = grpc.ssl_server_credentials([(key, cert)], client_ca, bool(client_ca))
        return listen._replace(port=server.add_secure_port(str(listen), credentials))
    except RuntimeError as error:
        raise UsageError(
            f"cannot listen on {listen}: it is in use, or not this machine's"
        ) from error
