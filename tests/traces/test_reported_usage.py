"""Token counts that a sender reports only in the total or in the recorded response."""

import json

import pytest

from tests.support.spans import TraceBuilder


@pytest.mark.parametrize(
    ("model", "usage", "expected_counts"),
    [
        ("grok-3-mini", {"total_tokens": 3000}, (1000, 2000, 0)),
        (
            "gemini-2.5-flash",
            {"total_tokens": 3000, "toolUsePromptTokenCount": 900},
            (1900, 1100, 0),
        ),
        ("claude-sonnet-4-5", {"total_tokens": 3000}, (1000, 100, 0)),
        ("mistral-large-latest", {"num_cached_tokens": 800}, (1000, 100, 800)),
        ("gemini-2.5-flash", {"cachedContentTokens": 800}, (1000, 100, 800)),
    ],
)
def test_usage_is_completed_from_response(local, model, usage, expected_counts):
    trace = TraceBuilder()
    attributes = {
        "gen_ai.usage.total_tokens": usage.get("total_tokens"),
        "output.value": json.dumps({"usage": {"prompt_tokens": 1000} | usage}),
    }
    trace.add_model_call(name=model, attributes=attributes)
    trace.add_agent()
    local.owner.send_spans(trace.spans)
    turn = local.owner.get_turn(trace.id)
    fields = ("input_tokens", "output_tokens", "cached_input_tokens")
    assert tuple(turn[field] or 0 for field in fields) == expected_counts


@pytest.mark.parametrize("attribute", ["gen_ai.completion", "langfuse.observation.output"])
def test_langchain_cache_hit_costs_nothing_with_any_tracer(local, attribute):
    usage = {"input_tokens": 1000, "output_tokens": 100, "total_cost": 0}
    trace = TraceBuilder()
    trace.add_model_call(
        attributes={attribute: {"type": "ai", "content": "Hi", "usage_metadata": usage}}
    )
    trace.add_agent()
    local.owner.send_spans(trace.spans)
    assert local.owner.get_turn(trace.id)["cost_cents"] == 0
