"""Prices of service tiers, token types and provider-hosted tools."""

from collections.abc import Mapping
from typing import Any

import pytest

from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder

SETTINGS_PATH = "/agents/support/settings"
HOUR = {
    "gen_ai.usage.cache_write.input_tokens": 800,
    "anthropic.usage.cache_creation.ephemeral_1h_input_tokens": 600,
}
AUDIO_TOKEN_ATTRIBUTES = {
    "llm.token_count.prompt_details.audio": 500,
    "llm.token_count.completion_details.audio": 80,
}
SEARCH = {"type": "web_search_call", "id": "s", "action": {"type": "search", "query": "ferry"}}
ANSWER = {
    "type": "message",
    "role": "assistant",
    "content": [{"type": "output_text", "text": "Hi"}],
}
GROUNDED_CANDIDATE = {
    "content": {"parts": [{"text": "Hi"}]},
    "groundingMetadata": {"webSearchQueries": ["a", "b"]},
}


def build_response_attributes(usage: Mapping[str, Any] = {}, **fields: Any) -> dict[str, Any]:
    return {"output.value": {"usage": {"prompt_tokens": 1000, **usage}, **fields}}


def get_call_cost(product: AppHarness, model: str, attributes: dict[str, Any]) -> Any:
    """Return the cost and unpriced models of a call with 1,000 input and 100 output tokens."""
    trace = TraceBuilder()
    product.owner.send_spans(
        [trace.add_model_call(name=model, attributes=attributes), trace.add_agent()]
    )
    turn, conversation = product.owner.get_turn(trace.id), product.owner.get_conversation()
    assert (turn["cost_cents"], turn["unpriced_models"]) == (
        conversation["cost_cents"],
        conversation["unpriced_models"],
    )
    return turn["cost_cents"], turn["unpriced_models"]


@pytest.mark.parametrize(
    ("model", "attributes", "cents"),
    [
        ("claude-haiku-4-5", HOUR, 0.215),
        ("claude-haiku-4-5", build_response_attributes({"service_tier": "batch"}), 0.075),
        (
            "claude-haiku-4-5",
            build_response_attributes({"server_tool_use": {"web_search_requests": 2}}),
            2.15,
        ),
        ("gpt-5", {"openai.response.service_tier": "flex"}, 0.1125),
        ("gpt-5", build_response_attributes(service_tier="priority"), 0.45),
        (
            "gpt-5",
            {"openai.request.service_tier": "priority", "openai.response.service_tier": "default"},
            0.225,
        ),
        (
            "gpt-5",
            build_response_attributes(
                output=[SEARCH, {**SEARCH, "id": "t", "action": {"type": "open_page"}}, ANSWER]
            ),
            1.225,
        ),
        ("gpt-5", {"llm.invocation_parameters": {"service_tier": "flex"}}, 0.1125),
        (
            "gpt-5",
            {"llm.invocation_parameters": {"service_tier": "flex"}}
            | build_response_attributes(service_tier="default"),
            0.225,
        ),
        (
            "claude-haiku-4-5",
            {
                "gen_ai.usage.cache_write.input_tokens": 800,
                "input.value": {"cache_control": {"ttl": "1h"}},
            },
            0.23,
        ),
        ("gpt-audio", AUDIO_TOKEN_ATTRIBUTES, 2.257),
        (
            "gpt-audio",
            build_response_attributes({"prompt_tokens_details": {"audio_tokens": 500}}),
            1.825,
        ),
        (
            "gemini-2.5-flash-image",
            build_response_attributes(
                {"candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 100}]}
            ),
            0.33,
        ),
        ("gemini-2.5-flash", build_response_attributes(candidates=[GROUNDED_CANDIDATE]), 3.555),
        ("gpt-4o", build_response_attributes({"cost": 0.02}), 2),
        (
            "gpt-4o",
            build_response_attributes(
                {"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}
            ),
            2.1,
        ),
        ("sonar", build_response_attributes({"cost": {"total_cost": 0.02}}), 2),
        ("gpt-4o", {"ai.response.providerMetadata": {"gateway": {"cost": "0.02"}}}, 2),
        ("gpt-4o", {"output.value": {"item": "helmet", "cost": 40, "usage": {"cost": 9}}}, 0.35),
        ("gpt-4o", {"gen_ai.usage.cost": 0}, 0.35),
        ("gpt-4o", {"turnlog.cost_cents": 0}, 0),
        ("gpt-4o", {"gen_ai.usage.cost": 0.0035, "gen_ai.usage.cached_tokens": 800}, 0.25),
        ("gpt-4o", {"gen_ai.usage.cost": 0.003, "gen_ai.usage.cached_tokens": 800}, 0.3),
        ("own", {"gen_ai.usage.cost": 0}, 0),
    ],
)
def test_call_costs_what_its_provider_bills(
    local: AppHarness, model: str, attributes: dict[str, Any], cents: float
) -> None:
    assert get_call_cost(local, model, attributes) == (pytest.approx(cents), [])


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        (AUDIO_TOKEN_ATTRIBUTES, (0.35, ["gpt-4o"])),
        ({"openai.response.service_tier": "flex"}, (None, ["gpt-4o"])),
        (
            build_response_attributes(
                output=[{"type": "code_interpreter_call", "id": "c"}, ANSWER]
            ),
            (0.35, ["tool:code_interpreter_call"]),
        ),
    ],
)
def test_usage_without_list_price_is_reported(
    product: AppHarness, attributes: dict[str, Any], expected: Any
) -> None:
    assert get_call_cost(product, "gpt-4o", attributes) == expected


@pytest.mark.parametrize(
    ("model", "attributes", "cents"),
    [
        ("claude-haiku-4-5", HOUR, 1.85),
        ("gpt-5", {"openai.response.service_tier": "flex"}, 0.6),
        ("gpt-5", build_response_attributes(output=[SEARCH, ANSWER]), 2.2),
        ("gpt-audio", AUDIO_TOKEN_ATTRIBUTES, 2.652),
        ("gpt-4o", AUDIO_TOKEN_ATTRIBUTES, 1.2),
        ("own", AUDIO_TOKEN_ATTRIBUTES | {"gen_ai.usage.cost": 0}, 1.2),
    ],
)
def test_configured_price_applies_to_standard_text_tokens(
    local: AppHarness, model: str, attributes: dict[str, Any], cents: float
) -> None:
    rate = {"input_usd_per_mtok": 10, "output_usd_per_mtok": 20}
    local.owner.call("PATCH", SETTINGS_PATH, {"models": {model: rate}})
    assert get_call_cost(local, model, attributes) == (pytest.approx(cents), [])
