"""Builds OTLP protobuf spans, as an SDK would send them."""

import json
import random
import time
from collections.abc import Mapping, Sequence
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

BASE_NS = (int(time.time()) - 6 * 3600) * 10**9

_random = random.Random(7)
_FIELDS = {bool: "bool_value", int: "int_value", float: "double_value", str: "string_value"}


def build_key_values(attributes: Mapping[str, Any]) -> list[KeyValue]:
    def build_value(item: Any) -> AnyValue:
        item = item if type(item) in _FIELDS else json.dumps(item)
        return AnyValue(**{_FIELDS[type(item)]: item})

    return [
        KeyValue(key=key, value=build_value(item))
        for key, item in attributes.items()
        if item is not None
    ]


def encode_request(spans: Sequence[Span], service: str = "support", scope: str = "tests") -> bytes:
    request = ExportTraceServiceRequest()
    group = request.resource_spans.add(
        resource={"attributes": build_key_values({"service.name": service})}
    )
    group.scope_spans.add(scope={"name": scope}).spans.extend(spans)
    return request.SerializeToString()


def build_message(role: str, text: str) -> dict[str, Any]:
    return {"role": role, "parts": [{"type": "text", "content": text}]}


class TraceBuilder:
    """Builds one turn in the GenAI conventions. Times are milliseconds from its start."""

    def __init__(self, conversation: str | None = "conv", minute: float = 0) -> None:
        self.trace_id, self.root_id = _random.randbytes(16), _random.randbytes(8)
        self.id, self.conversation = self.trace_id.hex(), conversation
        self.start_ns = BASE_NS + int(minute * 60e9)
        self.spans: list[Span] = []

    def add_span(
        self,
        name: str,
        start: float,
        end: float | None,
        attributes: Mapping[str, Any] = {},
        *,
        parent: Span | bytes | None = None,
        error: str | None = None,
        raised: str = "RuntimeError",
        **fields: Any,
    ) -> Span:
        """Add a span. Its parent is the root unless `parent` is set."""
        parent_id = self.root_id if parent is None else getattr(parent, "span_id", parent)
        span = Span(
            **{"span_id": _random.randbytes(8), **fields},
            trace_id=self.trace_id,
            parent_span_id=parent_id,
            name=name,
            start_time_unix_nano=self.start_ns + round(start * 1e6),
            end_time_unix_nano=0 if end is None else self.start_ns + round(end * 1e6),
            attributes=build_key_values(attributes),
        )
        if error is not None:
            span.status.code, span.status.message = 2, error
            details = {"exception.type": raised, "exception.message": error}
            span.events.add(name="exception", attributes=build_key_values(details))
        self.spans.append(span)
        return span

    def add_agent(
        self,
        question: str = "Where is my order?",
        answer: str | None = "On its way.",
        end: float | None = 800,
        attributes: Mapping[str, Any] = {},
        **options: Any,
    ) -> Span:
        """Add an agent span, which is the root unless `parent` is set."""
        defaults = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": "helper",
            "gen_ai.conversation.id": self.conversation,
            "gen_ai.input.messages": [build_message("user", question)],
            "gen_ai.output.messages": answer and [build_message("assistant", answer)],
        }
        root_options = {} if "parent" in options else {"parent": b"", "span_id": self.root_id}
        return self.add_span(
            "invoke_agent",
            options.pop("start", 0),
            end,
            defaults | dict(attributes),
            **root_options,
            **options,
        )

    def add_model_call(
        self,
        start: float = 100,
        end: float = 700,
        tokens: tuple[int, int] = (1000, 100),
        name: str = "gpt-4o",
        attributes: Mapping[str, Any] = {},
        **options: Any,
    ) -> Span:
        defaults = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": name,
            "gen_ai.usage.input_tokens": tokens[0],
            "gen_ai.usage.output_tokens": tokens[1],
        }
        return self.add_span(f"chat {name}", start, end, defaults | dict(attributes), **options)

    def add_tool_call(
        self,
        name: str = "lookup_order",
        start: float = 700,
        end: float | None = 750,
        arguments: Any = None,
        result: Any = None,
        attributes: Mapping[str, Any] = {},
        **options: Any,
    ) -> Span:
        defaults = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.arguments": arguments,
            "gen_ai.tool.call.result": result,
        }
        return self.add_span(
            f"execute_tool {name}", start, end, defaults | dict(attributes), **options
        )

    def add_retrieval(
        self,
        hits: Sequence[tuple[str, int, float, str]],
        start: float = 0,
        end: float = 100,
        **options: Any,
    ) -> Span:
        """Add a retrieval. Each of `hits` is `(document name, chunk index, score, text)`."""
        documents = [
            {
                "id": f"doc-{name}",
                "score": score,
                "content": text,
                "metadata": {"source": name, "chunk_index": chunk},
            }
            for name, chunk, score, text in hits
        ]
        defaults = {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": documents}
        return self.add_span("retrieval", start, end, defaults, **options)


def build_simple_turn(conversation: str = "conv", minute: float = 0, **agent: Any) -> TraceBuilder:
    """Return a turn with one model call of 1,100 tokens and 0.35 cents. The root span is last."""
    trace = TraceBuilder(conversation, minute)
    trace.add_model_call()
    trace.add_agent(**agent)
    return trace


def build_paused_turn(conversation: str = "conv", minute: float = 0) -> TraceBuilder:
    """Return a turn whose call to `issue_refund` raised LangGraph's interrupt."""
    trace = TraceBuilder(conversation, minute)
    attributes = {"gen_ai.tool.call.id": "call_1"}
    trace.add_tool_call(
        "issue_refund", attributes=attributes, error="Refund?", raised="GraphInterrupt"
    )
    trace.add_agent(answer=None)
    return trace
