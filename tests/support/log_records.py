"""OTLP log records for tests."""

from typing import Any

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceResponse,
)
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from tests.support.client import PROTOBUF_HEADERS, ApiClient
from turnlog.traces.otlp.protobuf import Envelope
from turnlog.traces.otlp.span import write_value


def build_log_record(
    span: Span, text: str, name: str = "gen_ai.user.message", after: int = 1
) -> LogRecord:
    return LogRecord(
        trace_id=span.trace_id,
        span_id=span.span_id,
        event_name=name,
        time_unix_nano=span.start_time_unix_nano + after,
        body=write_value({"content": text}),
    )


def encode_log_request(*records: LogRecord | bytes) -> bytes:
    request = Envelope()
    encoded = [item if type(item) is bytes else item.SerializeToString() for item in records]
    request.resource_spans.add().scope_spans.add(spans=encoded)
    return request.SerializeToString()


def send_records(client: ApiClient, *records: LogRecord | bytes) -> Any:
    body = encode_log_request(*records)
    response = client.request("POST", "/v1/logs", content=body, headers=PROTOBUF_HEADERS)
    assert response.status_code == 200, response.text
    return ExportLogsServiceResponse.FromString(response.content).partial_success


def get_logged_contents(client: ApiClient, turn_id: str, conversation: str = "conv") -> list[str]:
    steps = client.get_turn(turn_id, conversation)["steps"]
    events = [event["attributes"] for step in steps for event in step["events"] or ()]
    return [event["turnlog.log.body"]["content"] for event in events if "turnlog.log.body" in event]
