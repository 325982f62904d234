"""Previews of the steps whose payloads are a framework's state."""

import json

import pytest

from tests.support.client import build_conversation_path
from tests.support.corpus import CAPTURES, send_capture
from tests.support.spans import build_simple_turn

TOOL_CALL = {"name": "lookup_order", "args": {"order_id": "A-1"}, "id": "1", "type": "tool_call"}


def list_steps(client, conversation_id, turn_id):
    path = f"{build_conversation_path(conversation_id)}/debug-log/{turn_id}"
    return client.get(path, steps="outline")["turn"]["steps"]


@pytest.mark.parametrize(
    ("step_input", "step_output", "expected"),
    [
        (
            {"messages": [{"type": "human", "content": "Old"}, {"type": "human", "content": "Hi"}]},
            [{"update": {"messages": [{"type": "ai", "content": "", "tool_calls": [TOOL_CALL]}]}}],
            "Hi → lookup_order(A-1)",
        ),
        (
            {"request": {"tool_call": TOOL_CALL}},
            {"type": "tool", "content": '{"status": "late", "days": 2}'},
            "lookup_order(A-1) → status: late, days: 2",
        ),
        ({"args": ["Hi"], "kwargs": {}}, None, "Hi"),
        ({"ctx": "<a.Context object at 0x7f>", "ev": "Start()"}, "Stop(result=1)", "Start → Stop"),
        ({"retries": 0, "ids": [1, 2]}, {"done": False}, "retries: 0, ids: 2 items → done: false"),
        (
            {"messages": [7], "name": [], "type": {}},
            {"content": 1, "type": []},
            "messages: 7 → content: 1",
        ),
    ],
)
def test_preview_summarizes_state(local, step_input, step_output, expected):
    trace = build_simple_turn()
    attributes = {"input.value": json.dumps(step_input), "output.value": json.dumps(step_output)}
    trace.add_span("node", 1, 2, {"openinference.span.kind": "CHAIN", **attributes})
    local.owner.send_spans(trace.spans)
    steps = list_steps(local.owner, "conv", trace.id)
    assert [step["gist"] for step in steps if step["name"] == "node"] == [expected]


def test_tool_preview_counts_nested_records(local):
    trace = build_simple_turn()
    trace.add_tool_call(arguments={"user": "maria"}, result={"orders": [{"id": 1}, {"id": 2}]})
    local.owner.send_spans(trace.spans)
    assert list_steps(local.owner, "conv", trace.id)[-1]["gist"] == "maria → orders: 2 items"


def test_langgraph_previews_contain_no_json_objects(local):
    owner = local.owner
    send_capture(owner, next(capture for capture in CAPTURES if capture.name == "langgraph"))
    previews = [
        step["gist"]
        for conversation in owner.get("/agents/shop-support/conversations")["conversations"]
        for row in owner.get_rows(conversation["id"])
        for step in list_steps(owner, conversation["id"], row["id"])
    ]
    assert any(preview.startswith("lookup_order(A-10482) → status: ") for preview in previews)
    assert [preview for preview in previews if '{"' in preview] == []
