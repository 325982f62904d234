"""An HTTP client of the API. It imports no server code, so the recorder's tests run on 3.11."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import httpx
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from tests.support.spans import encode_request

PROTOBUF_HEADERS = {"Content-Type": "application/x-protobuf"}


def build_conversation_path(conversation_id: str) -> str:
    return f"/agents/conversations/{quote(conversation_id, safe='')}"


def build_agent_path(conversation_id: str, agent_id: str = "support") -> str:
    return f"/agents/{quote(agent_id, safe='')}/conversations/{quote(conversation_id, safe='')}"


class ApiClient:
    def __init__(self, http: httpx.Client, key: str) -> None:
        self.http, self.key = http, key

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        headers = {"Authorization": f"Bearer {self.key}", **options.pop("headers", {})}
        return self.http.request(method, path, headers=headers, **options)

    def call(self, method: str, path: str, body: object = None, **query: Any) -> Any:
        """Send a request, assert that it succeeds, and return its JSON body."""
        response = self.request(method, path, json=body, params=query or None)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def get(self, path: str, **query: Any) -> Any:
        return self.call("GET", path, **query)

    def send_spans(self, spans: Sequence[Span] | bytes, service: str = "support") -> Any:
        """Post `spans` as OTLP and return the response's `partial_success`."""
        body = spans if isinstance(spans, bytes) else encode_request(spans, service)
        response = self.request("POST", "/v1/traces", content=body, headers=PROTOBUF_HEADERS)
        assert response.status_code == 200, response.text
        return ExportTraceServiceResponse.FromString(response.content).partial_success

    def get_all_pages(self, path: str, name: str, **query: Any) -> list[Any]:
        page = self.get(path, **query)
        items = page[name]
        while page["next_cursor"]:
            page = self.get(path, **query, cursor=page["next_cursor"])
            items += page[name]
        return items

    def get_rows(self, conversation_id: str = "conv", **query: Any) -> list[Any]:
        return self.get_all_pages(
            f"{build_conversation_path(conversation_id)}/debug-log", "turns", **query
        )

    def get_turn(self, turn_id: str, conversation_id: str = "conv") -> Any:
        return self.get(
            f"{build_conversation_path(conversation_id)}/debug-log/{quote(turn_id, safe='')}"
        )["turn"]

    def get_conversation(self, conversation_id: str = "conv") -> Any:
        return self.get(build_conversation_path(conversation_id))["conversation"]
