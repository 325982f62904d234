"""The endpoints that Langfuse's SDKs call, other than trace ingest."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from anyio.to_thread import run_sync
from fastapi import Body, Request, Response
from msgspec import Struct
from pydantic import BaseModel, Field, ValidationError

from turnlog.api.access import (
    LANGFUSE_INGESTION,
    LANGFUSE_MEDIA,
    LANGFUSE_MEDIA_FILE,
    LANGFUSE_PROJECTS,
    LANGFUSE_SCORES,
)
from turnlog.api.bodies import read_body
from turnlog.api.dependencies import ItemId, RequestContext
from turnlog.api.routing import Router, build_json_response
from turnlog.errors import InvalidInputError
from turnlog.services.common.context import Context
from turnlog.services.ingest import langfuse_media
from turnlog.services.ingest.diagnostic_events import EventKind, record_rejections
from turnlog.services.ingest.scores import store_langfuse_score
from turnlog.traces.otlp.protobuf import RejectionCounts

router = Router("Ingest")

_MAX_SCORES = 1000


class LangfuseOrganization(Struct):
    id: str
    name: str


class LangfuseProject(Struct):
    id: str
    name: str
    organization: LangfuseOrganization
    metadata: dict[str, Any] = {}


class LangfuseProjects(Struct):
    data: list[LangfuseProject]


@router.route("GET", LANGFUSE_PROJECTS)
async def langfuse_projects(context: RequestContext) -> LangfuseProjects:
    """Return the key's tenant as a Langfuse project, for the SDK's `auth_check()`."""
    tenant = context.tenant
    return LangfuseProjects([LangfuseProject(tenant, tenant, LangfuseOrganization(tenant, tenant))])


class LangfuseRefusal(Struct):
    message: str
    id: str | None = None
    status: int = 400


class LangfuseScoreResults(Struct):
    accepted: int
    rejected: int
    errors: list[LangfuseRefusal]


class LangfuseScore(Struct):
    id: str


class LangfuseAccepted(Struct):
    message: str = "Accepted"


@router.route(
    "POST",
    LANGFUSE_SCORES,
    response_type=(LangfuseScore, LangfuseAccepted, LangfuseScoreResults),
    responses={
        202: {"description": "All scores were accepted"},
        207: {"description": "Some scores were rejected"},
    },
)
def send_langfuse_scores(
    body: Annotated[Any, Body(description="A score, or a list of them.")], context: RequestContext
) -> Response:
    """Store scores. Like Langfuse, returns 200 for one, 202 for a list and 207 if any is
    rejected.
    """
    if type(body) is dict:
        score = body | {"id": body.get("id") or secrets.token_hex(8)}
        with _record_rejection(context, "scores"):
            if rejection := store_langfuse_score(context, score):
                raise InvalidInputError(rejection)
        return build_json_response(LangfuseScore(score["id"]))
    if type(body) is not list or len(body) > _MAX_SCORES or any(type(s) is not dict for s in body):
        with _record_rejection(context, "requests"):
            raise InvalidInputError(
                f"The body has to be a score, or a list of {_MAX_SCORES:,} at most."
            )
    errors = [
        LangfuseRefusal(reason)
        for score in body
        if (reason := store_langfuse_score(context, score))
    ]
    if errors:
        record_rejections(context, "scores", RejectionCounts(error.message for error in errors))
        return build_json_response(
            LangfuseScoreResults(len(body) - len(errors), len(errors), errors), 207
        )
    return build_json_response(LangfuseAccepted(), 202)


class LangfuseEvent(BaseModel):
    id: str
    type: str
    timestamp: str | None = None
    body: dict[str, Any]


class LangfuseBatch(BaseModel):
    batch: list[LangfuseEvent] = Field(max_length=_MAX_SCORES)


class LangfuseSuccess(Struct):
    id: str
    status: int = 201


class LangfuseEventResults(Struct):
    successes: list[LangfuseSuccess]
    errors: list[LangfuseRefusal]


@router.route("POST", LANGFUSE_INGESTION, 207)
def send_langfuse_events(body: LangfuseBatch, context: RequestContext) -> LangfuseEventResults:
    """Store `score-create` events from older Langfuse SDKs. Other event types are rejected."""
    results = LangfuseEventResults([], [])
    for event in body.batch:
        rejection: str | None = "type: only score-create is taken here. Send traces as OTLP."
        if event.type == "score-create":
            rejection = store_langfuse_score(context, {"timestamp": event.timestamp} | event.body)
        if rejection:
            results.errors.append(LangfuseRefusal(rejection, event.id))
        else:
            results.successes.append(LangfuseSuccess(event.id))
    record_rejections(context, "events", RejectionCounts(error.message for error in results.errors))
    return results


class LangfuseUploadUrl(Struct, rename="camel"):
    media_id: str
    upload_url: str


@router.route("POST", LANGFUSE_MEDIA, 201)
def create_langfuse_upload_url(
    body: Annotated[dict[str, Any], Body(description="The span, and the file's type and hash.")],
    request: Request,
    context: RequestContext,
) -> LangfuseUploadUrl:
    """Return a signed URL, valid for an hour, that attaches one file to one span."""
    with _record_rejection(context, "media_files"):
        try:
            media = langfuse_media.LangfuseMediaRequest.model_validate(body)
        except ValidationError as error:
            first = error.errors()[0]
            raise InvalidInputError(f"{first['loc'][0]}: {first['msg']}.") from error
        media_id, token = langfuse_media.grant_upload(context, media)
    base_url = str(request.base_url).rstrip("/") + request.scope.get("turnlog.base_path", "")
    return LangfuseUploadUrl(media_id, f"{base_url}{LANGFUSE_MEDIA}/{media_id}?token={token}")


@router.route("PUT", LANGFUSE_MEDIA_FILE)
async def upload_langfuse_media(media_id: ItemId, request: Request, token: str = "") -> None:
    """Store the body as a media file. `token`, from the upload URL, replaces the credential."""
    deployment = request.app.state.host.deployment
    context, grant = await run_sync(langfuse_media.verify_upload_token, deployment, token)
    content = await read_body(request)

    def store_content() -> None:
        with _record_rejection(context, "media_files"):
            langfuse_media.store_media(context, grant, content)

    await run_sync(store_content)


@router.route("PATCH", LANGFUSE_MEDIA_FILE, 204)
def report_langfuse_upload(
    media_id: ItemId,
    context: RequestContext,
    status: Annotated[int | None, Body(alias="uploadHttpStatus", embed=True)] = None,
) -> None:
    """Record an upload failure that the SDK reports and the server did not observe."""
    if status and status >= 300 and status != 422:
        reason = f"the media upload failed with HTTP status {status}"
        record_rejections(context, "media_files", RejectionCounts([reason]))


@contextmanager
def _record_rejection(context: Context, kind: EventKind) -> Iterator[None]:
    """Record an `InvalidInputError` as a rejection of `kind` for the Arrivals page.

    The error message must contain no user data.
    """
    try:
        yield
    except InvalidInputError as error:
        record_rejections(context, kind, RejectionCounts([str(error)]))
        raise
