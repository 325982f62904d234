"""Converts traces from Langfuse's UI or API to the spans that its SDK sends."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import DecodeError, Struct, ValidationError, convert
from msgspec.json import decode

from turnlog import ids
from turnlog.errors import InvalidInputError
from turnlog.traces.formats.langfuse_scores import parse_langfuse_score
from turnlog.traces.formats.score_spans import build_score, build_score_span
from turnlog.traces.json_values import as_name, parse_structured, to_unix_ns
from turnlog.traces.otlp.protobuf import RejectionCounts
from turnlog.traces.otlp.span import STATUS_ERROR, Attributes, Span, SpanOrigin, make_span

_SCOPE_NAME = "langfuse-sdk"
# Langfuse stores a span's OpenTelemetry fields in its metadata.
_NON_METADATA_KEYS = ("attributes", "resourceAttributes", "scope")
_WRAPPING_TYPES = ("SPAN", "AGENT", "CHAIN")


class _LangfuseRecord(Struct, rename="camel", kw_only=True):
    """The fields that a trace and an observation share."""

    id: str
    name: str | None = None
    input: Any = None
    output: Any = None
    metadata: Any = None
    session_id: str | None = None
    user_id: str | None = None
    environment: str | None = None
    release: str | None = None
    version: str | None = None
    tags: list[str] | None = None


class _LangfuseTrace(_LangfuseRecord, kw_only=True):
    timestamp: datetime
    latency: float | None = None  # seconds


class _LangfuseObservation(_LangfuseRecord, kw_only=True):
    start_time: datetime
    type: str = "SPAN"
    trace_id: str | None = None
    parent_observation_id: str | None = None
    end_time: datetime | None = None
    completion_start_time: str | None = None
    level: str | None = None
    status_message: str | None = None
    model: str | None = None
    provided_model_name: str | None = None
    model_parameters: Any = None
    usage: dict[str, Any] | None = None  # the predecessor of `usageDetails`
    usage_details: Any = None
    cost_details: Any = None
    provided_cost_details: Any = None
    prompt_name: str | None = None
    prompt_version: int | str | None = None


def is_download(document: dict[str, Any]) -> bool:
    return (
        "observations" in document
        or _is_observation(document)
        or _is_score(document)
        or _is_trace(document)
        or _is_trace(document.get("trace"))
    )


def _is_observation(document: dict[str, Any]) -> bool:
    return document.keys() >= {"id", "traceId", "startTime"}


def _is_score(document: dict[str, Any]) -> bool:
    return document.keys() >= {"name", "traceId", "dataType"}


def _is_trace(document: Any) -> bool:
    return (
        type(document) is dict
        and document.keys() >= {"id", "timestamp"}
        and bool(document.keys() & {"sessionId", "input", "observations"})
    )


def read_spans(document: dict[str, Any], rejections: RejectionCounts) -> Iterator[Span]:
    if _is_score(document):
        yield from _read_scores([document], None, None, rejections)
        return
    trace_fields = document.get("trace", document)
    trace = convert(trace_fields, _LangfuseTrace) if _is_trace(trace_fields) else None
    raw_observations = document.get("observations") or (
        trace_fields.get("observations") if trace else None
    )
    items = [document] if _is_observation(document) else convert(raw_observations or [], list[Any])
    observations = []
    for item in items:
        try:
            observations.append(convert(item, _LangfuseObservation))
        except ValidationError as error:
            is_id = type(item) is str
            rejections["the file holds only their ids" if is_id else str(error)[:120]] += 1
    root = _find_root(trace, observations) if trace else None
    if root and all(entry is not root for entry in observations):
        observations.append(root)
    for entry in observations:
        try:
            yield _build_span(entry, trace, is_root=entry is root)
        except (ValueError, OverflowError) as error:
            rejections[f"it is not a Langfuse observation ({str(error)[:120]})"] += 1
    for owner in [document, *(entry for entry in (trace_fields, *items) if entry is not document)]:
        if type(owner) is dict and type(owner.get("scores")) is list:
            trace_id = trace.id if trace else as_name(owner.get("traceId"))
            yield from _read_scores(owner["scores"], trace_id, root, rejections)


def _read_scores(
    scores: list[Any],
    default_trace_id: str | None,
    root: _LangfuseObservation | None,
    rejections: RejectionCounts,
) -> Iterator[Span]:
    for raw_score in scores:
        if type(raw_score) is not dict:
            rejections[
                "the file has only the id of a score; import the scores API's answer too"
            ] += 1
            continue
        trace_id = as_name(raw_score.get("traceId")) or default_trace_id
        if observation_id := as_name(raw_score.get("observationId")):
            observation_id = _parse_id(observation_id, 8).hex()
        try:
            parsed = parse_langfuse_score(raw_score | {"observationId": observation_id})
            if not (trace_id and parsed.id and parsed.created_at):
                raise InvalidInputError("it needs traceId, id and timestamp")
        except InvalidInputError as error:
            rejections[f"it is not a Langfuse score of a trace ({str(error).rstrip('.')})"] += 1
            continue
        score = build_score(parsed, time.time_ns())
        yield build_score_span(
            score, _parse_id(trace_id, 16), None, _parse_id(root.id, 8) if root else b""
        )


def _find_root(
    trace: _LangfuseTrace, observations: list[_LangfuseObservation]
) -> _LangfuseObservation:
    """Return the root observation of `trace`, or a synthetic root for older SDKs, which sent
    none.
    """
    observation_ids = {observation.id for observation in observations}
    roots = [
        observation
        for observation in observations
        if observation.parent_observation_id not in observation_ids
    ]
    if len(roots) == 1 and roots[0].type.upper() in _WRAPPING_TYPES:
        trace_root = roots[0]
        trace_root.parent_observation_id = None
    else:
        timestamps = [
            t
            for observation in observations
            for t in (observation.start_time, observation.end_time)
            if t
        ]
        start = min([trace.timestamp, *timestamps], key=_to_unix_ns)
        end = max(
            timestamps, key=_to_unix_ns, default=start + timedelta(seconds=trace.latency or 0)
        )
        trace_root = _LangfuseObservation(
            id=f"trace {trace.id}", name=trace.name, start_time=start, end_time=end
        )
        for root in roots:
            root.parent_observation_id = trace_root.id
    trace_root.input = trace_root.input if trace.input is None else trace.input
    trace_root.output = trace_root.output if trace.output is None else trace.output
    return trace_root


def _build_span(
    observation: _LangfuseObservation, trace: _LangfuseTrace | None, *, is_root: bool
) -> Span:
    trace_id, parent_id = (
        trace.id if trace else observation.trace_id,
        observation.parent_observation_id,
    )
    if not trace_id:
        raise ValueError("it has no traceId")
    metadata = _parse_metadata(observation.metadata)
    attributes = (
        _parse_metadata(metadata.get("attributes"))
        | _build_shared_attributes(observation)
        | _build_observation_attributes(observation)
    )
    if trace:
        attributes |= _build_shared_attributes(trace)
        if is_root:
            attributes |= _flatten_metadata("langfuse.trace.metadata", trace.metadata)
    resources = (
        _parse_metadata(item.metadata).get("resourceAttributes")
        for item in (observation, trace)
        if item
    )
    resource = next((item for item in resources if type(item) is dict), {})
    error_status = {"code": STATUS_ERROR, "message": observation.status_message or ""}
    return make_span(
        SpanOrigin.from_attributes(
            resource, as_name(_parse_metadata(metadata.get("scope")).get("name")) or _SCOPE_NAME
        ),
        attributes,
        trace_id=_parse_id(trace_id, 16),
        span_id=_parse_id(observation.id, 8),
        parent_span_id=_parse_id(parent_id, 8) if parent_id else b"",
        name=observation.name or observation.type.lower(),
        start_time_unix_nano=_to_unix_ns(observation.start_time),
        # An event has no end time, and a download has no running spans.
        end_time_unix_nano=_to_unix_ns(observation.end_time or observation.start_time),
        status=error_status if observation.level == "ERROR" else None,
    )


def _build_shared_attributes(item: _LangfuseRecord) -> Attributes:
    values = {
        "session.id": item.session_id,
        "user.id": item.user_id,
        "langfuse.environment": item.environment,
        "langfuse.release": item.release,
        "langfuse.version": item.version,
        "langfuse.trace.tags": item.tags,
    }
    return {key: value for key, value in values.items() if value}


def _build_observation_attributes(observation: _LangfuseObservation) -> Attributes:
    usage = observation.usage or {}
    is_in_tokens = usage.get("unit") in (None, "TOKENS")
    legacy_usage = {
        key: usage[key] for key in ("input", "output", "total") if is_in_tokens and usage.get(key)
    }
    values = {
        "type": observation.type.lower(),
        "input": observation.input,
        "output": observation.output,
        "level": observation.level,
        "status_message": observation.status_message,
        "completion_start_time": observation.completion_start_time,
        "model.name": observation.model or observation.provided_model_name,
        "model.parameters": observation.model_parameters or None,
        "usage_details": observation.usage_details or legacy_usage or None,
        "cost_details": observation.provided_cost_details or observation.cost_details or None,
        "prompt.name": observation.prompt_name,
        "prompt.version": observation.prompt_version,
    }
    return {
        f"langfuse.observation.{key}": _to_attribute_text(value)
        for key, value in values.items()
        if value is not None
    } | _flatten_metadata("langfuse.observation.metadata", observation.metadata)


def _parse_metadata(value: Any) -> dict[str, Any]:
    parsed = parse_structured(value)
    return parsed if type(parsed) is dict else {}


def _flatten_metadata(prefix: str, metadata: Any) -> Attributes:
    return {
        f"{prefix}.{key}": _to_attribute_text(value)
        for key, value in _parse_metadata(metadata).items()
        if key not in _NON_METADATA_KEYS
    }


def _to_attribute_text(value: Any) -> str:
    """Return `value` as the SDK's attribute text. The UI's download also JSON-encodes strings."""
    if type(value) is not str:
        return json.dumps(value, ensure_ascii=False)
    if value.startswith('"'):
        with suppress(DecodeError):
            return decode(value, type=str)
    return value


def _to_unix_ns(timestamp: datetime) -> int:
    return to_unix_ns(timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC))


def _parse_id(name: str, byte_count: int) -> bytes:
    """Convert `name` to an id of `byte_count`. Older SDKs allowed UUIDs and arbitrary text."""
    digits = name.replace("-", "")
    is_hex = re.fullmatch(f"[0-9a-fA-F]{{{byte_count * 2}}}", digits)
    return bytes.fromhex(digits) if is_hex else ids.derive_id(byte_count, "langfuse", name)
