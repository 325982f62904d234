"""Bytes in OTLP/JSON, in each base64 variant that protobuf's JSON mapping allows."""

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from turnlog.traces.otlp import from_json
from turnlog.traces.otlp.protobuf import RejectionCounts


@pytest.mark.parametrize("spelt", ["+/+/+w==", "+/+/+w", "-_-_-w==", "-_-_-w"])
def test_log_record_bytes_are_decoded_intact(spelt: str) -> None:
    scoped, refused = {"logRecords": [{"body": {"bytesValue": spelt}}]}, RejectionCounts()
    document = {"resourceLogs": [{"scopeLogs": [scoped]}]}
    encoded = from_json.to_protobuf(document, refused, from_json.LOGS_LAYOUT)
    (record,) = (
        ExportLogsServiceRequest.FromString(encoded).resource_logs[0].scope_logs[0].log_records
    )
    assert (record.body.bytes_value, refused.total()) == (b"\xfb\xff\xbf\xfb", 0)
