"""Reads the usage details that affect a call's price, beyond input, output and cached tokens.

Senders write them as attributes, or only inside the recorded response.
"""

import re
from collections.abc import Iterator
from typing import Any

from turnlog.traces.conventions.base import FieldName, SpanFields
from turnlog.traces.json_values import as_number, parse_structured


def _build_modality_keys(modality: str, direction: str, *synonyms: str) -> tuple[str, ...]:
    return (
        *(f"{word}_tokens_details.{modality}_tokens" for word in (direction, *synonyms)),
        f"{direction}_token_details.{modality}_tokens",
        f"{direction}_token_details.{modality}",
        f"{direction}_{modality}_tokens",
        f"{modality}.{direction}_tokens",
    )


# Each provider's names within its usage object, in snake case.
_DETAIL_KEYS_BY_FIELD: dict[FieldName, tuple[str, ...]] = {
    "cache_write_1h_tokens": (
        "cache_creation.ephemeral_1h_input_tokens",
        "input_token_details.ephemeral_1h_input_tokens",
        "prompt_tokens_details.cache_creation_token_details.ephemeral_1h_input_tokens",
        "ephemeral_1h_input_tokens",
        "cache_write_1h_tokens",
        "cache_creation_input_tokens_above_1hr",
        "cache_details.1h",
    ),
    "input_audio_tokens": _build_modality_keys("audio", "input", "prompt"),
    "input_image_tokens": _build_modality_keys("image", "input", "prompt"),
    "output_audio_tokens": _build_modality_keys("audio", "output", "completion", "candidates"),
    "output_image_tokens": _build_modality_keys("image", "output", "completion", "candidates"),
    "cached_audio_tokens": (
        "input_token_details.cached_tokens_details.audio_tokens",
        "cache_tokens_details.audio_tokens",
        "cache_audio_read_tokens",
        "audio.cache_read.input_tokens",
    ),
    "web_searches": ("server_tool_use.web_search_requests", "web_search_requests", "web_searches"),
    "service_tier": ("service_tier", "service_tier.type", "traffic_type"),
    "speed": ("speed",),
}
_TOKEN_KEYS_BY_FIELD: dict[FieldName, tuple[str, ...]] = {
    "input_tokens": ("input_tokens", "prompt_tokens", "prompt_token_count"),
    "output_tokens": ("output_tokens", "completion_tokens", "candidates_token_count"),
}
_OTHER_COUNTS: dict[FieldName, tuple[str, ...]] = {
    "total_tokens": ("total_tokens", "total_token_count"),
    "reasoning_tokens": (
        "completion_tokens_details.reasoning_tokens",
        "output_tokens_details.reasoning_tokens",
        "output_token_details.reasoning",
        "thoughts_token_count",
        "thoughts_tokens",
        "reasoning_tokens",
    ),
    "tool_prompt_tokens": ("tool_use_prompt_token_count",),
    "cache_read_tokens": (
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        "input_token_details.cached_tokens",
        "input_token_details.cache_read",
        "cache_read_input_tokens",
        "cached_content_token_count",
        "prompt_cache_hit_tokens",
        "cached_tokens",
        "cached_input_tokens",
        "cached_content_tokens",
        "cached_prompt_text_tokens",
        "cache_read_tokens",
        "num_cached_tokens",
    ),
    "cache_write_tokens": (
        "cache_creation_input_tokens",
        "cache_write_input_tokens",
        "cache_write_tokens",
        "prompt_tokens_details.cache_write_tokens",
        "input_token_details.cache_creation",
    ),
}
_USAGE_PREFIXES = ("gen_ai.usage", "gen_ai.usage.details", "anthropic.usage")
_VENDOR_ATTRIBUTES: dict[FieldName, tuple[str, ...]] = {
    "input_audio_tokens": ("llm.token_count.prompt_details.audio",),
    "input_image_tokens": ("llm.token_count.prompt_details.image",),
    "output_audio_tokens": ("llm.token_count.completion_details.audio",),
    "output_image_tokens": ("llm.token_count.completion_details.image",),
    "service_tier": (
        "openai.response.service_tier",
        "gen_ai.openai.response.service_tier",
        "gen_ai.response.service_tier",
        "anthropic.response.service_tier",
    ),
}
ATTRIBUTES_BY_FIELD: dict[FieldName, tuple[str, ...]] = {
    **{
        field_name: (
            *_VENDOR_ATTRIBUTES.get(field_name, ()),
            *(f"{prefix}.{name}" for prefix in _USAGE_PREFIXES for name in names),
        )
        for field_name, names in _DETAIL_KEYS_BY_FIELD.items()
    },
    "requested_tier": (
        "openai.request.service_tier",
        "gen_ai.openai.request.service_tier",
        "gen_ai.request.service_tier",
    ),
    "usage_record": ("ai.response.providerMetadata",),
}
DETAIL_FIELD_NAMES = frozenset((*_DETAIL_KEYS_BY_FIELD, "requested_tier"))

# A response is parsed only if it matches this pattern, which most do not.
_PRICING_DETAIL_PATTERN = re.compile(
    r'"(?:(?:audio|(?:audio|image|ephemeral_1h_input)_tokens|web_search_requests'
    r'|tool_use_prompt_token_count|toolUsePromptTokenCount)": ?[1-9]'
    r'|(?:cost|cost_in_usd_ticks|estimated_cost|cacheDetails)":|AUDIO"|IMAGE"|ON_DEMAND_[FP]'
    r'|(?:service_tier|serviceTier|speed)": ?(?:\{|"(?!default|standard|auto)))'
)
_CACHE_IN_USE_PATTERN = re.compile(r'"(?:prompt_|num_)?cache\w+": ?[1-9]')
# LangChain repeats the original usage on a hit in its response cache, and adds this field.
_ZERO_TOTAL_COST_PATTERN = re.compile(r'"total_cost": ?0(?:\.0)?[,}]')
_REQUESTED_TIER_PATTERN = re.compile(r'"service_tier": ?"(\w+)"')
_CACHE_MARK_PATTERN = re.compile(r'"(?:cache_control|cachePoint)": ?\{[^{}]*\}')
# The keys on the path from a recorded response to its usage, including LangChain and gateway keys.
_CONTAINER_KEYS = frozenset(
    (
        *("usage", "usage_metadata", "token_usage", "response", "response_metadata", "raw"),
        *("llm_output", "generations", "message", "kwargs"),
        *("openai", "anthropic", "google", "bedrock", "openrouter", "gateway"),
    )
)
_MAX_DEPTH = 8
_CAPITAL_PATTERN = re.compile(r"(?<=[a-z])[A-Z]")
_TICKS_PER_DOLLAR = 10**10


def add_recorded_usage(fields: SpanFields, *, is_model: bool) -> None:
    """Fill the missing usage values in `fields` from the recorded usage object and response."""
    if "usage_record" in fields:
        _add_usage_fields(fields, _extract_usage_fields(parse_structured(fields["usage_record"])))
    response = fields.get("output") if is_model else None
    if type(response) is dict or (
        type(response) is str
        and response[:1] in ("{", "[")
        and "oken" in response  # every provider's usage counts tokens
        and fields.get("output_type") != "text/plain"
        and (
            "input_tokens" not in fields
            or _PRICING_DETAIL_PATTERN.search(response)
            or (not fields.get("cache_read_tokens") and _CACHE_IN_USE_PATTERN.search(response))
        )
    ):
        usage = _extract_usage_fields(parse_structured(response), is_response=True)
        # A model's JSON answer may also have a cost field, but no token counts.
        if any(name in usage for name in _TOKEN_KEYS_BY_FIELD["input_tokens"]):
            _add_usage_fields(fields, usage)
    if is_model and any(map(_is_response_cache_hit, (response, fields.get("output_messages")))):
        fields["billed_usd"] = 0
    if "parameters" in fields or "cache_write_tokens" in fields:
        _add_requested_options(fields, response if type(response) is str else "")


def _is_response_cache_hit(response: Any) -> bool:
    """Return True if LangChain served `response` from its cache, without calling the provider."""
    return (
        type(response) is str
        and '"usage_metadata"' in response
        and _ZERO_TOTAL_COST_PATTERN.search(response) is not None
    )


def _add_requested_options(fields: SpanFields, response: str) -> None:
    """Copy the requested tier and cache TTL to `fields` if `response` omits them, as streams often
    do.
    """
    parameters, request = fields.get("parameters"), fields.get("input")
    tier = _REQUESTED_TIER_PATTERN.search(parameters) if type(parameters) is str else None
    if tier and '"service_tier"' not in response:
        fields.setdefault("requested_tier", tier[1])
    cache_write_tokens = fields.get("cache_write_tokens")
    if (
        cache_write_tokens
        and type(request) is str
        and '"ephemeral_1h_input_tokens"' not in response
    ):
        lifetimes = _CACHE_MARK_PATTERN.findall(request)
        if lifetimes and all('"1h"' in mark for mark in lifetimes):
            fields.setdefault("cache_write_1h_tokens", cache_write_tokens)


def _add_usage_fields(fields: SpanFields, usage: dict[str, Any]) -> None:
    has_tokens = "input_tokens" in fields or "output_tokens" in fields
    for field_name, names in (
        _DETAIL_KEYS_BY_FIELD | _OTHER_COUNTS | ({} if has_tokens else _TOKEN_KEYS_BY_FIELD)
    ).items():
        value = next((usage[name] for name in names if name in usage), None)
        if value is not None and not fields.get(field_name):
            fields[field_name] = value
    if (dollars := _read_billed_usd(usage)) is not None:
        fields["billed_usd"] = dollars


def _read_billed_usd(usage: dict[str, Any]) -> float | None:
    """Return the cost in `usage`, as OpenRouter, Perplexity, DeepInfra and xAI report it."""
    for name in ("cost", "cost.total_cost", "estimated_cost"):
        if (dollars := as_number(usage.get(name))) is not None:
            # With the caller's own API key, OpenRouter's cost is only its fee.
            upstream = usage.get("is_byok") and usage.get("cost_details.upstream_inference_cost")
            return dollars + (as_number(upstream) or 0)
    ticks = as_number(usage.get("cost_in_usd_ticks"), 1e15)
    return None if ticks is None else ticks / _TICKS_PER_DOLLAR


def _extract_usage_fields(record: Any, *, is_response: bool = False) -> dict[str, Any]:
    return dict(_flatten_usage(record, "", 0, is_usage=not is_response))


def _flatten_usage(
    value: Any, path: str, depth: int, *, is_usage: bool
) -> Iterator[tuple[str, Any]]:
    if depth > _MAX_DEPTH or value is None:
        return
    if type(value) is dict:
        # Gemini lists its counts by modality, and Bedrock its cache writes by lifetime.
        if modality := value.get("modality"):
            count = value.get("token_count", value.get("tokenCount"))
            yield f"{path}{str(modality).lower()}_tokens", count
        elif lifetime := value.get("ttl"):
            yield f"{path}{lifetime}", value.get("inputTokens")
        for key, inner in value.items():
            name = _CAPITAL_PATTERN.sub(r"_\g<0>", key).lower()
            if name in _CONTAINER_KEYS and not path:
                yield from _flatten_usage(
                    inner, "", depth + 1, is_usage=is_usage or "usage" in name
                )
            elif is_usage or name == "service_tier":
                yield from _flatten_usage(inner, f"{path}{name}.", depth + 1, is_usage=True)
    elif type(value) is list:
        for item in value:
            yield from _flatten_usage(item, path, depth + 1, is_usage=is_usage)
    else:
        yield path[:-1], value
