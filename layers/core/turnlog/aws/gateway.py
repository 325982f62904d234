"""The API behind API Gateway."""

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any
from urllib.parse import quote

from aws_lambda_powertools.utilities.data_classes import APIGatewayProxyEvent
from fastapi import Request, Response
from mangum import Mangum
from mangum.adapter import DEFAULT_TEXT_MIME_TYPES
from starlette.types import ASGIApp, Receive, Scope, Send

from turnlog.api import access, error_responses
from turnlog.api.app import create_app
from turnlog.api.routing import Host
from turnlog.aws.callers import get_caller, get_oidc_client_id
from turnlog.aws.large_responses import respond_or_redirect
from turnlog.aws.resources import open_bucket, open_deployment
from turnlog.aws.telemetry import (
    Event,
    Handler,
    logger,
    record_rejected_traces,
    with_lambda_logging,
)
from turnlog.errors import NotFound
from turnlog.services.common.roles import Caller
from turnlog.storage.s3 import Bucket

Respond = Callable[[ASGIApp, Request, Bucket], Awaitable[Response]]

_TEXT_TYPES = [*DEFAULT_TEXT_MIME_TYPES, "json", "+xml"]


def create_api_handler(groups: Sequence[str], respond: Respond = respond_or_redirect) -> Handler:
    """Create a Lambda handler that serves the modules of `api.routes` named in `groups`."""
    deployment, bucket = open_deployment(), open_bucket()
    # Only the dashboard needs the origin, and computing it requires an S3 client.
    origin = bucket.get_presigned_origin() if "dashboard" in groups else None
    app = create_app(Host(deployment, _identify_caller, origin), groups)

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        scope["raw_path"] = _get_raw_path(scope["aws.event"]).encode()
        scope["turnlog.base_path"] = _get_base_path(scope["aws.event"])
        request = Request(scope, receive)
        try:
            if (request.method, scope["aws.event"]["resource"]) not in access.ROLES_BY_ROUTE:
                raise NotFound("No such route.")
            response = await respond(app, request, bucket)
        except Exception as error:
            # The response is buffered, so a failed stream never looks complete to the client.
            response = await error_responses.build_error_response(request, error)
        if scope["aws.event"]["resource"] == "/v1/traces":
            # Each request is billed, so increase the recorder's batching delay.
            response.headers["Turnlog-Gather-Seconds"] = "2"
        await response(scope, receive, send)

    adapter = Mangum(serve, lifespan="off", text_mime_types=_TEXT_TYPES)

    def handle(event: Event, context: Any) -> Event:
        settings, started_at = deployment.settings, time.monotonic()
        settings.oidc_client_id = settings.oidc_client_id or get_oidc_client_id(event)
        request = APIGatewayProxyEvent(event)
        caller = request.request_context.authorizer
        logger.append_keys(
            method=request.http_method,
            route=request.resource,
            request_id=request.request_context.get("requestId"),
            tenant=caller.get("tenant"),
            actor=caller.get("actor"),
        )
        proxy_response = adapter(event, context)
        duration_ms = round((time.monotonic() - started_at) * 1000)
        logger.info("Answered", status=proxy_response["statusCode"], duration_ms=duration_ms)
        if 400 <= proxy_response["statusCode"] < 500:
            record_rejected_traces(event, proxy_response["statusCode"])
        return proxy_response

    return with_lambda_logging(handle)


async def _identify_caller(request: Request) -> Caller:
    return get_caller(request.scope["aws.event"])


def _get_base_path(event: Event) -> str:
    """Return the URL prefix before the route: a stage, or a custom domain's base path."""
    full_path: str = event["requestContext"].get("path") or event["path"]
    return full_path.rstrip("/").rsplit("/", event["resource"].rstrip("/").count("/"))[0]


def _get_raw_path(event: Event) -> str:
    """Return the percent-encoded request path, without a custom domain's base path."""
    depth = event["resource"].rstrip("/").count("/")
    segments = [segment for segment in event["path"].split("/") if segment]
    path = "/" + "/".join(segments[max(0, len(segments) - depth) :])
    return quote(path + "/" if depth and event["path"].endswith("/") else path, safe="/%")
