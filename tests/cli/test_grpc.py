"""`turnlog serve` accepts OTLP over gRPC, and still serves HTTP if gRPC is unavailable."""

import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceResponse,
)

from tests.services.ingest.test_log_records import build_log_record, get_logged_contents
from tests.support.client import ApiClient
from tests.support.process import TURNLOG, create_owner_key
from tests.support.spans import build_simple_turn, encode_request
from turnlog.traces.otlp import logs

grpc = pytest.importorskip("grpc")

TRACES, LOGS, METRICS = (
    f"/opentelemetry.proto.collector.{name}.v1.{name.title()}Service/Export"
    for name in ("trace", "logs", "metrics")
)


@contextmanager
def run_grpc_server(data: Path, grpc_port: int) -> Iterator[tuple[ApiClient, str]]:
    """Yield a client and the server's start-up line about gRPC."""
    key = create_owner_key(data)
    command = [TURNLOG, "serve", "--data", str(data), "--port", "0", "--grpc-port", str(grpc_port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[3].rstrip(",")
            line = next(line for line in process.stdout if "gRPC" in line)
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
                yield ApiClient(http, key), line
            process.terminate()
            process.wait(30)
        finally:
            process.kill()


def test_all_three_signals_arrive(tmp_path: Path) -> None:
    trace = build_simple_turn(question="long " * 1_000_000)  # over gRPC's own limit of 4 MiB
    with (
        run_grpc_server(tmp_path, 0) as (owner, line),
        grpc.insecure_channel(line.split()[-1], [("grpc.enable_http_proxy", 0)]) as channel,
    ):

        def export(method: str, body: bytes, key: str = owner.key) -> bytes:
            metadata = [("authorization", f"Bearer {key}")]
            gzip = grpc.Compression.Gzip
            return channel.unary_unary(method)(body, metadata=metadata, compression=gzip)

        export(
            LOGS, logs.encode_request([build_log_record(trace.spans[0], "hi").SerializeToString()])
        )
        assert export(TRACES, encode_request(trace.spans)) == b""
        assert get_logged_contents(owner, trace.id) == ["hi"]
        answer = ExportMetricsServiceResponse.FromString(export(METRICS, b""))
        assert "stores no metrics" in answer.partial_success.error_message

        member = owner.call("POST", "/keys", {"role": "member"})["key"]
        for body, key, code in [
            (b"", "tlk_unknown", grpc.StatusCode.UNAUTHENTICATED),
            (b"", member, grpc.StatusCode.PERMISSION_DENIED),
            (b"\xff\xff", owner.key, grpc.StatusCode.INVALID_ARGUMENT),
            (bytes(65 << 20), owner.key, grpc.StatusCode.RESOURCE_EXHAUSTED),
        ]:
            with pytest.raises(grpc.RpcError) as raised:
                export(TRACES, body, key)
            assert raised.value.code() == code


def test_occupied_port_disables_only_grpc(tmp_path: Path) -> None:
    with (
        socket.create_server(("127.0.0.1", 0), reuse_port=True) as occupied,
        run_grpc_server(tmp_path, occupied.getsockname()[1]) as (owner, line),
    ):
        assert "gRPC is off" in line
        assert owner.get("/agents")["agents"] == []
