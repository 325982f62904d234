"""Sends spans as OTLP/HTTP with protobuf."""

import contextlib
from collections.abc import Iterable, Iterator

from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from turnlog.errors import MalformedInput
from turnlog.guardrails import Scrubber
from turnlog.services.common import http_client
from turnlog.services.push.batches import Batch, BatchItem, Position, iter_span_items
from turnlog.services.push.records import DestinationSecrets
from turnlog.services.push.types.base import SendResult
from turnlog.services.push.types.http import HttpDestination
from turnlog.services.turn_store.conversation_reader import ConversationReader
from turnlog.services.turn_store.reader import StoredTurn
from turnlog.traces.formats.export_json import ExportedConversation
from turnlog.traces.json_values import as_count, load_json

# An empty request is valid, but some servers reject a zero-length body.
_EMPTY_REQUEST = b"\n\x00"


class OtlpDestination(HttpDestination):
    name = "otlp"
    title = "OTLP back end"
    hint = "A tracing product that takes OpenTelemetry spans, such as Phoenix or Langfuse."
    retryable_statuses = frozenset({429, 502, 503, 504})  # OTLP forbids retrying other statuses
    can_concatenate_batches = True

    def split_turns(
        self,
        reader: ConversationReader,
        turns: Iterable[StoredTurn],
        scrubber: Scrubber,
        cursor: Position,
    ) -> Iterator[BatchItem]:
        return iter_span_items(reader, turns, scrubber, cursor)

    def encode_batch(self, conversation: ExportedConversation, items: list[bytes]) -> bytes:
        return b"".join(items) or _EMPTY_REQUEST

    def build_headers(self, secrets: DestinationSecrets, batch: Batch) -> dict[str, str]:
        return {"Content-Type": "application/x-protobuf"}

    def parse_response(self, response: http_client.HttpResponse) -> SendResult:
        if response.ok:
            return _parse_partial_success(response)
        if "protobuf" in response.content_type:
            with contextlib.suppress(DecodeError):
                response.body = Status.FromString(response.body).message.encode()
        return super().parse_response(response)


def _parse_partial_success(response: http_client.HttpResponse) -> SendResult:
    try:
        if "json" in response.content_type:
            partial_success = load_json(response.body)["partialSuccess"]
            rejected_count, message = (
                as_count(partial_success.get("rejectedSpans")) or 0,
                str(partial_success.get("errorMessage", "")),
            )
        else:
            partial_success = ExportTraceServiceResponse.FromString(response.body).partial_success
            rejected_count, message = partial_success.rejected_spans, partial_success.error_message
    except MalformedInput, DecodeError, LookupError, TypeError, AttributeError:
        return SendResult()  # a 2xx without a valid `partial_success` is a success
    if rejected_count > 0:
        return SendResult(
            f"The destination rejected {rejected_count} spans: {message}",
            rejected_spans=rejected_count,
        )
    return SendResult(message or None)
