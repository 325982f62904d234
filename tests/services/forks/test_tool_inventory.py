import json

import pytest

from tests.support.what_if import get_unguarded_tools
from turnlog.traces.views.prompts import get_defined_tool_names


def test_consent_covers_tool_of_old_turn(product):
    owner = product.owner
    path = "/agents/support/conversations/conv/turns"
    owner.call("POST", path, {"tool_calls": [{"tool": "refund"}]})
    product.clock.offset_seconds += 60
    for _ in range(101):
        owner.call("POST", path, {"user_message": "Hello"})
    assert get_unguarded_tools(owner) == {"refund": "unguarded"}


@pytest.mark.parametrize(
    "attributes",
    [
        {"gen_ai.tool.definitions": [{"type": "function", "name": "refund"}]},
        {"llm.tools.0.tool.json_schema": {"type": "function", "function": {"name": "refund"}}},
        {"llm.request.functions.0.name": "refund", "llm.request.functions.0.description": "Pay."},
        {"gen_ai.request.tools": [{"toolSpec": {"name": "refund"}}]},
        {"lk.function_tools": ["refund"]},
        {"mlflow.chat.tools": [{"function": {"name": "refund"}}]},
        {"ai.prompt.tools": [json.dumps({"name": "refund"})]},
        {"input.value": {"config": {"tools": [{"function_declarations": [{"name": "refund"}]}]}}},
    ],
)
def test_get_defined_tool_names(attributes):
    encoded = {k: v if type(v) is str else json.dumps(v) for k, v in attributes.items()}
    assert get_defined_tool_names(encoded) == ["refund"]
