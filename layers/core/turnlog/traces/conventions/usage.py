"""Normalizes token usage across providers."""

import re

from msgspec import Struct

from turnlog.traces.conventions.base import FieldName, SpanFields
from turnlog.traces.conventions.usage_details import DETAIL_FIELD_NAMES
from turnlog.traces.json_values import as_count


class TokenUsage(Struct, array_like=True, gc=False, frozen=True):
    """The token counts of a model call.

    `input` includes cached tokens, and `output` includes reasoning tokens. Both are None if only
    `total` was reported.
    """

    total: int
    input: int | None
    output: int | None
    cache_read: int
    cache_write: int


class UsageDetails(Struct, gc=False, frozen=True):
    """The separately priced token counts of a `TokenUsage`, and the service tier."""

    tier: str | None = None  # None for the standard tier
    cache_write_1h: int = 0
    input_audio: int = 0
    cached_audio: int = 0
    input_image: int = 0
    output_audio: int = 0
    output_image: int = 0
    web_searches: int = 0


EMPTY_DETAILS = UsageDetails()

_COUNT_FIELDS: tuple[FieldName, ...] = (
    "cache_write_1h_tokens",
    "input_audio_tokens",
    "cached_audio_tokens",
    "input_image_tokens",
    "output_audio_tokens",
    "output_image_tokens",
    "web_searches",
)
_SERVICE_TIERS = ("flex", "priority", "batch", "fast", "ultrafast")
# For these models, a total above input plus output means cached tokens that were not reported.
_SEPARATE_CACHE_MODELS_PATTERN = re.compile(r"claude|anthropic|nova", re.IGNORECASE)


def read_details(fields: SpanFields) -> UsageDetails:
    if DETAIL_FIELD_NAMES.isdisjoint(fields):
        return EMPTY_DETAILS
    # A provider bills for the tier that served the call, which may differ from the requested one.
    tier = str(fields.get("service_tier") or fields.get("requested_tier")).lower()
    tier = "fast" if fields.get("speed") == "fast" else tier.removeprefix("on_demand_")
    counts = (as_count(fields.get(field_name)) or 0 for field_name in _COUNT_FIELDS)
    return UsageDetails(tier if tier in _SERVICE_TIERS else None, *counts)


def read_usage(fields: SpanFields) -> TokenUsage | None:
    inputs, outputs = as_count(fields.get("input_tokens")), as_count(fields.get("output_tokens"))
    total = as_count(fields.get("total_tokens"))
    if inputs is None and outputs is None:
        return None if total is None else TokenUsage(total, None, None, 0, 0)
    has_input_count = inputs is not None
    inputs, outputs = inputs or 0, outputs or 0
    cache_read = as_count(fields.get("cache_read_tokens")) or 0
    cache_write = (
        as_count(fields.get("cache_write_tokens") or fields.get("cache_write_1h_tokens")) or 0
    )
    reasoning = as_count(fields.get("reasoning_tokens")) or 0
    cached = cache_read + cache_write
    # Anthropic and Bedrock exclude cached tokens from the input, and not every sender adds them.
    if cached > inputs or (cached and cached != reasoning and total == inputs + outputs + cached):
        inputs += cached
    if reasoning and _is_reasoning_excluded(fields, inputs, outputs, reasoning, total):
        outputs += reasoning
    if total and (remainder := total - inputs - outputs) > 0:
        model = fields.get("model") or fields.get("response_model")
        tool_prompt = min(remainder, as_count(fields.get("tool_prompt_tokens")) or 0)
        if not has_input_count:
            inputs += remainder
        elif (
            model
            and "stated_row" not in fields
            and not _SEPARATE_CACHE_MODELS_PATTERN.search(str(model))
        ):
            # Gemini and Grok count reasoning only in the total, and bill it as output.
            inputs += tool_prompt
            outputs += 0 if reasoning else remainder - tool_prompt
    return TokenUsage(inputs + outputs, inputs, outputs, cache_read, cache_write)


def _is_reasoning_excluded(
    fields: SpanFields, inputs: int, outputs: int, reasoning: int, total: int | None
) -> bool:
    if reasoning > outputs:
        return True
    if total is not None:
        return total >= inputs + outputs + reasoning
    return "gemini" in str(fields.get("model") or fields.get("response_model")).lower()
