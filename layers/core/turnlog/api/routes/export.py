from typing import Annotated, Any

from fastapi import Query, Response
from fastapi.responses import StreamingResponse

from turnlog.api.access import AGENT_CONVERSATION, AGENT_PATH, CONVERSATION_PATH
from turnlog.api.dependencies import AgentId, ConversationId, ItemId, RequestContext
from turnlog.api.filters import FilterParams
from turnlog.api.routing import NO_STORE_HEADERS, Router
from turnlog.services.export.download import Download
from turnlog.services.export.traces import TraceFormat, export_trace
from turnlog.services.export.transcript import TranscriptFormat, export_transcript
from turnlog.services.export.turn_table import TableFormat, export_turns
from turnlog.services.replay import case_files
from turnlog.services.replay.records import MAX_CASES
from turnlog.services.replay.selection import select_turns
from turnlog.traces.formats.export_json import TraceExport
from turnlog.traces.json_values import load_json
from turnlog.traces.replay.checks import read_checks

router = Router("Export")

# Read by the AWS host, the only one that continues an export in the background.
Poll = Annotated[
    bool,
    Query(description="On AWS, a slow export then answers 202, with `Location` and `Retry-After`."),
]


def _describe_media_types(*types: str) -> dict[int, Any]:
    return {200: {"content": {media_type: {} for media_type in types}}}


@router.route(
    "GET",
    f"{AGENT_CONVERSATION}/execution-trace/export",
    response_type=TraceExport,
    responses=_describe_media_types("application/x-protobuf", "application/x-ndjson"),
)
def export_execution_trace(
    agent_id: AgentId,
    conversation_id: ConversationId,
    context: RequestContext,
    form: Annotated[TraceFormat, Query(alias="format")] = "json",
    turn_id: str | None = None,
    scrub: bool = True,
    poll: Poll = False,
) -> Response:
    """Export all turns, or only `turn_id`.

    `scrub=false` requires owner or admin, and is audited.
    """
    return _build_attachment(
        export_trace(context, agent_id, conversation_id, form, turn_id, scrub=scrub)
    )


@router.route(
    "GET",
    f"{CONVERSATION_PATH}/export",
    responses=_describe_media_types("text/markdown", "text/html", "text/csv", "application/json"),
)
def export_conversation(
    conversation_id: ConversationId,
    context: RequestContext,
    form: Annotated[TranscriptFormat, Query(alias="format")] = "md",
    poll: Poll = False,
) -> Response:
    """Export only the scrubbed transcript, for sharing with a customer."""
    return _build_attachment(export_transcript(context, conversation_id, form))


@router.route(
    "GET",
    f"{AGENT_PATH}/turns/export",
    responses=_describe_media_types(
        "application/vnd.apache.parquet", "text/csv", "application/x-ndjson"
    ),
)
def export_table(
    agent_id: AgentId,
    filters: FilterParams,
    context: RequestContext,
    form: Annotated[TableFormat, Query(alias="format")] = "parquet",
    poll: Poll = False,
) -> Response:
    """Export the matching turns, scrubbed, oldest first.

    `Turnlog-Pending` counts unindexed turns.
    """
    download, pending = export_turns(context, agent_id, filters, form)
    response = _build_attachment(download)
    response.headers["Turnlog-Pending"] = str(pending)
    return response


@router.route(
    "GET", f"{AGENT_PATH}/turns/cases", responses=_describe_media_types("application/x-ndjson")
)
def save_cases(
    agent_id: AgentId,
    filters: FilterParams,
    context: RequestContext,
    limit: Annotated[int, Query(ge=1, le=MAX_CASES, description="Of the newest matches.")] = 50,
    propose_checks: bool = True,
    checks: Annotated[str, Query(description="As JSON. Added to those of every case.")] = "null",
    poll: Poll = False,
) -> Response:
    """Export the matching turns as scrubbed test cases, in JSON Lines."""
    extra_checks, selection = (
        read_checks(load_json(checks.encode())),
        select_turns(context, agent_id, filters, limit),
    )
    target = selection.target if propose_checks else None
    return _build_attachment(
        case_files.export_turn_cases(
            context, agent_id, selection.get_turn_refs(), target, extra_checks
        )
    )


@router.route("GET", "/replays/{id}/cases", responses=_describe_media_types("application/x-ndjson"))
def save_replayed_cases(replay_id: ItemId, context: RequestContext, poll: Poll = False) -> Response:
    """Export the replay's original turns as scrubbed test cases, in JSON Lines."""
    return _build_attachment(case_files.export_replay_cases(context, replay_id))


def _build_attachment(download: Download) -> Response:
    headers = {**NO_STORE_HEADERS, "Content-Disposition": f'attachment; filename="{download.name}"'}
    return StreamingResponse(download.chunks, headers=headers, media_type=download.media_type)
