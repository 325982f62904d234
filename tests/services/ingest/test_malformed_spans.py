"""No value of any known attribute fails a request or makes a turn unreadable."""

import json
from itertools import count
from pathlib import Path
from typing import Any

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.client import build_agent_path, build_conversation_path
from tests.support.product import run_in_process
from tests.support.spans import TraceBuilder
from turnlog.traces.conventions.registry import CONVENTIONS
from turnlog.traces.otlp.span import write_attributes

NAMES = sorted(
    {
        names[0]
        for c in CONVENTIONS
        for meaning, names in c.names.items()
        if meaning not in ("conversation", "agent_id")
    }
    | {
        f"{prefix}0{tail}"
        for c in CONVENTIONS
        for prefix in c.flattened
        for tail in ("", ".role", ".content", ".0", ".tool_calls.0.name")
    }
    | {"gen_ai.operation.name", "db.system", "turnlog.approval.status", "gcp.vertex.agent.event_id"}
)
KINDS = [{name: value} for c in CONVENTIONS for name, kinds in c.kinds.items() for value in kinds]
WORDS = st.sampled_from(
    [
        "role",
        "content",
        "parts",
        "type",
        "text",
        "user",
        "assistant",
        "tool",
        "tool_call",
        "tool_calls",
        "tool_call_response",
        "id",
        "name",
        "function",
        "arguments",
        "messages",
        "args",
        "kwargs",
        "data",
        "metadata",
        "score",
        "value",
        "error",
        "documents",
        "pending",
    ]
)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats()
    | WORDS
    | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(WORDS, inner, max_size=4)
        | inner.map(json.dumps)
    ),
    max_leaves=12,
)
ATTRIBUTES = st.dictionaries(st.sampled_from(NAMES), VALUES, min_size=3, max_size=12)
EVENTS = st.tuples(
    st.sampled_from(["gen_ai.choice", "gen_ai.user.message", "exception", "db.query.result"]),
    st.dictionaries(
        st.sampled_from(["content", "message", "exception.type", "exception.message", "id"]), VALUES
    ),
)


def test_any_attributes_are_stored_and_read_back(tmp_path: Path) -> None:
    numbers = count()
    with run_in_process("sqlite", tmp_path) as product:
        owner = product.owner

        @settings(max_examples=120)
        @given(
            st.lists(
                st.tuples(st.sampled_from(KINDS), ATTRIBUTES, EVENTS, st.booleans()),
                min_size=1,
                max_size=4,
            )
        )
        def check(spans: list[Any]) -> None:
            name = f"conv{next(numbers)}"
            trace = TraceBuilder(name)
            parent = trace.add_span(
                "root",
                0,
                99,
                {"gen_ai.operation.name": "invoke_agent", "session.id": name},
                parent=b"",
            )
            for start, (kind, attributes, (event, body), failed) in enumerate(spans):
                span = trace.add_span("step", start, 50, parent=parent, status={"code": 2 * failed})
                span.attributes.extend(write_attributes(attributes | kind))
                span.events.add(name=event, attributes=write_attributes(body))
                parent = span if failed else parent
            assert owner.send_spans(trace.spans).rejected_spans == 0
            path = f"{build_conversation_path(name)}/debug-log/{trace.id}"
            assert len(owner.get(f"{path}/redactions")["turn"]["steps"]) == len(spans) + 1
            owner.get(f"{build_conversation_path(name)}/findings")
            owner.request(
                "GET", f"{build_agent_path(name)}/execution-trace/export?format=evals"
            ).raise_for_status()
            owner.call("POST", f"{path}/explanation")
            product.run_jobs()
            assert owner.get(f"{path}/explanation")["explanation"]["status"] == "ready"

        check()
