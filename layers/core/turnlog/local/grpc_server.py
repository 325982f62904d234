"""OTLP over gRPC, the default protocol of many SDKs. Requires the grpc extra."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc

from turnlog.api import access, error_responses
from turnlog.api.bodies import MAX_BODY_BYTES
from turnlog.api.request_limits import BodyMemoryReservation
from turnlog.errors import Unavailable
from turnlog.local.callers import identify_caller
from turnlog.services.auth import credentials
from turnlog.services.common.context import Context, Deployment
from turnlog.services.ingest import otlp

_SERVICE_BY_SIGNAL: dict[otlp.Signal, str] = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}
_STATUS_CODES = {code.value[0]: code for code in grpc.StatusCode}
_SERVER_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_BODY_BYTES),
    # By default gRPC shares a port that is in use, which would split traces between servers.
    ("grpc.so_reuseport", 0),
)
_THREAD_COUNT = 4


def start_server(deployment: Deployment, address: str) -> tuple[grpc.Server, int]:
    """Start a server on `address` (`host:port`), and return it with its bound port."""
    server = grpc.server(ThreadPoolExecutor(_THREAD_COUNT, "grpc"), options=_SERVER_OPTIONS)
    for signal, service in _SERVICE_BY_SIGNAL.items():
        export = grpc.stream_unary_rpc_method_handler(partial(_handle_export, deployment, signal))
        handler = grpc.method_handlers_generic_handler(service, {"Export": export})
        server.add_generic_rpc_handlers([handler])
    try:
        port = server.add_insecure_port(address)
    except RuntimeError as error:
        raise Unavailable(f"cannot listen on {address}. Try another --grpc-port.") from error
    server.start()
    return server, port


def _handle_export(
    deployment: Deployment,
    signal: otlp.Signal,
    requests: Iterator[bytes],
    rpc_context: grpc.ServicerContext,
) -> bytes:
    """Handle one export.

    It is declared as a stream so that the body is read after authentication.
    """
    header = next(
        (str(v) for key, v in rpc_context.invocation_metadata() if key == "authorization"), None
    )
    try:
        caller = identify_caller(
            deployment, credentials.parse_authorization(header, allow_basic=True)
        )
        access.check_role("POST", f"/v1/{signal}", caller.role)
        with BodyMemoryReservation() as reservation:
            body = next(requests, b"")
            reservation.grow_to(len(body))
            return otlp.handle_export_request(
                Context(deployment, caller), signal, body
            ).SerializeToString()
    except grpc.RpcError:
        raise  # the client disconnected
    except Exception as error:
        code, detail = error_responses.get_grpc_status(error)
        rpc_context.set_code(_STATUS_CODES[code])
        rpc_context.set_details(detail)
        return b""
