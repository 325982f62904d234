from functools import partial
from typing import Any

from anyio.to_thread import run_sync
from fastapi import Request, Response
from google.protobuf.json_format import MessageToDict
from msgspec import Struct

from turnlog.api.access import AGENT_CONVERSATION, LANGFUSE_TRACES
from turnlog.api.bodies import read_body
from turnlog.api.dependencies import AgentId, ConversationId, RequestContext
from turnlog.api.error_responses import PROTOBUF_MEDIA_TYPE, is_json
from turnlog.api.routing import Router, build_json_response
from turnlog.errors import TurnlogError, UnsupportedMediaType
from turnlog.services.common.context import Context
from turnlog.services.ingest import json_turn, otlp
from turnlog.traces.formats.turn_input import PostedTurn
from turnlog.traces.models import Turn

router = Router("Ingest")

_OTLP_CONTENT = {
    "content": {PROTOBUF_MEDIA_TYPE: {}, "application/json": {"schema": {"type": "object"}}}
}
_OTLP_ROUTE_OPTIONS: dict[str, Any] = {
    "openapi_extra": {"requestBody": _OTLP_CONTENT},
    "responses": {
        200: _OTLP_CONTENT,
        "default": {"description": "A google.rpc.Status", **_OTLP_CONTENT},
    },
}


class PostedAnswer(Struct):
    turn: Turn


@router.route("POST", "/v1/traces", **_OTLP_ROUTE_OPTIONS)
async def send_traces(request: Request, context: RequestContext) -> Response:
    """Ingest OTLP/HTTP traces: protobuf or JSON, optionally gzipped.

    Acknowledged spans are durable.
    """
    return await _handle_export(request, context, "traces")


@router.route("POST", "/v1/logs", **_OTLP_ROUTE_OPTIONS)
async def send_logs(request: Request, context: RequestContext) -> Response:
    """Ingest OTLP logs. GenAI records attach to their spans in any order; others are dropped."""
    return await _handle_export(request, context, "logs")


@router.route("POST", "/v1/metrics", **_OTLP_ROUTE_OPTIONS)
async def send_metrics(request: Request, context: RequestContext) -> Response:
    """Accept OTLP metrics without storing them, and report that in `partial_success`."""
    return await _handle_export(request, context, "metrics")


@router.route("POST", LANGFUSE_TRACES, **_OTLP_ROUTE_OPTIONS)
async def send_langfuse_traces(request: Request, context: RequestContext) -> Response:
    """Alias of `/v1/traces` at the path that Langfuse's SDKs use."""
    return await _handle_export(request, context, "traces")


async def _handle_export(request: Request, context: Context, signal: otlp.Signal) -> Response:
    try:
        return await _ingest_body(request, context, signal)
    except TurnlogError as error:
        await run_sync(otlp.record_bad_request, context, signal, error)
        raise


async def _ingest_body(request: Request, context: Context, signal: otlp.Signal) -> Response:
    as_json = is_json(request)
    if not as_json and "protobuf" not in request.headers.get("content-type", "").lower():
        raise UnsupportedMediaType(
            f"Content-Type must be {PROTOBUF_MEDIA_TYPE} or application/json."
        )
    body = await read_body(request)
    export_response = await run_sync(
        partial(otlp.handle_export_request, context, signal, body, as_json=as_json)
    )
    if as_json:
        return build_json_response(MessageToDict(export_response))
    return Response(export_response.SerializeToString(), media_type=PROTOBUF_MEDIA_TYPE)


@router.route(
    "POST",
    f"{AGENT_CONVERSATION}/turns",
    201,
    response_type=PostedAnswer,
    responses={200: {"description": "The turn was there already"}},
)
def post_turn(
    agent_id: AgentId, conversation_id: ConversationId, body: PostedTurn, context: RequestContext
) -> Response:
    """Record one finished turn without OpenTelemetry."""
    turn, created = json_turn.post_turn(context, agent_id, conversation_id, body)
    return build_json_response(PostedAnswer(turn), 201 if created else 200)
