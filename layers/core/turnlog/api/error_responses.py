"""Converts exceptions to HTTP and gRPC error responses."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import msgspec
from fastapi.exceptions import RequestValidationError
from google.rpc.status_pb2 import Status
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from turnlog import errors
from turnlog.api import access
from turnlog.services.common.error_logging import log_retryable, log_unexpected_error

PROTOBUF_MEDIA_TYPE = "application/x-protobuf"
PROBLEM_JSON = "application/problem+json"

_STATUS_BY_ERROR: dict[type[Exception], int] = {
    errors.MalformedInput: 400,
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.PayloadTooLarge: 413,
    errors.UnsupportedMediaType: 415,
    errors.InvalidInputError: 422,
    errors.UpstreamFailed: 502,
    errors.Unavailable: 503,
}
_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    503: {"Retry-After": "1"},
}
_GRPC_CODES = {401: 16, 403: 7, 413: 8, 503: 14}
_INVALID_ARGUMENT = 3

_logger = logging.getLogger(__name__)


class Problem(msgspec.Struct):
    """RFC 9457."""

    type: str
    title: str
    status: int
    detail: str


Problem.__module__ = "turnlog.api.problems"  # part of its published name in the OpenAPI document


async def build_error_response(request: Request, error: Exception) -> Response:
    status, detail, headers = _describe_error(error)
    if request.scope["path"] in access.OTLP_PATHS:
        # OTLP exporters drop a batch after a 500, but retry it after a 503.
        status = 503 if status == 500 else status
        return _build_otlp_error_response(
            request, status, detail, {**_HEADERS_BY_STATUS.get(status, {}), **headers}
        )
    problem = Problem("about:blank", HTTPStatus(status).phrase, status, detail)
    extensions = error.extensions if isinstance(error, errors.TurnlogError) else {}
    body = msgspec.json.encode({**msgspec.structs.asdict(problem), **extensions})
    return Response(body, status, {**_HEADERS_BY_STATUS.get(status, {}), **headers}, PROBLEM_JSON)


def get_grpc_status(error: Exception) -> tuple[int, str]:
    """Return the gRPC status code and message for `error`."""
    status, detail, _ = _describe_error(error)
    return _GRPC_CODES.get(503 if status == 500 else status, _INVALID_ARGUMENT), detail


def is_json(request: Request) -> bool:
    return "json" in request.headers.get("content-type", "").partition(";")[0].lower()


def _describe_error(error: Exception) -> tuple[int, str, Mapping[str, str]]:
    if isinstance(error, RequestValidationError):
        return 422, " ".join(map(_format_validation_error, error.errors()[:5])), {}
    if isinstance(error, HTTPException):
        return error.status_code, error.detail, error.headers or {}
    for error_type in type(error).__mro__:
        if status := _STATUS_BY_ERROR.get(error_type):
            if status == 503:
                log_retryable(_logger, "Answered 503", error)
            return status, str(error), {}
    log_unexpected_error(error)
    return 500, "Internal server error. See the server log for details.", {}


def _format_validation_error(error: Mapping[str, Any]) -> str:
    source, *path = error["loc"]
    message = error["msg"].removeprefix("Value error, ").rstrip(".")
    return f"{'.'.join(map(str, path))[:200] or source}: {message}."


def _build_otlp_error_response(
    request: Request, status: int, detail: str, headers: Mapping[str, str]
) -> Response:
    code = _GRPC_CODES.get(status, _INVALID_ARGUMENT)
    if is_json(request):
        body = msgspec.json.encode({"code": code, "message": detail})
        return Response(body, status, headers, "application/json")
    return Response(
        Status(code=code, message=detail).SerializeToString(), status, headers, PROTOBUF_MEDIA_TYPE
    )
