"""Writes responses that exceed Lambda's payload limit to S3, and redirects the client there."""

import json
import secrets
from contextlib import ExitStack
from urllib.parse import unquote

from fastapi import Request, Response
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message

from turnlog.aws.callers import get_caller
from turnlog.services.common import storage_keys
from turnlog.storage.s3 import Bucket, MultipartUpload

# Lambda's limit is 6 MiB, including the headers and the envelope.
_MAX_PAYLOAD_BYTES = 6_000_000
_MAX_ESCAPE_LENGTH = len(r"\u0000")
_S3_PARAMETER_BY_HEADER = {
    "content-encoding": "ContentEncoding",
    "content-type": "ContentType",
    "content-disposition": "ContentDisposition",
}


async def respond_or_redirect(app: ASGIApp, request: Request, bucket: Bucket) -> Response:
    return await _ResponseSpool(request, bucket, None).run(app)


async def respond_via_bucket(name: str, app: ASGIApp, request: Request, bucket: Bucket) -> Response:
    """Write a successful response to `bucket` as `name`, regardless of its size."""
    return await _ResponseSpool(request, bucket, name).run(app)


def get_request_download_prefix(request: Request) -> str:
    """Return the conversation's download prefix, which is deleted with the conversation."""
    event = request.scope["aws.event"]
    segments = zip(event["resource"].split("/"), _get_path(request).split("/"), strict=False)
    conversation_id = unquote(dict(segments).get("{conversationId}", ""))
    return storage_keys.get_download_prefix(get_caller(event).tenant, conversation_id)


def build_redirect(url: str) -> Response:
    return Response(status_code=303, headers={"Location": url, "Cache-Control": "no-store"})


def _get_path(request: Request) -> str:
    return str(request.scope["raw_path"].decode())


class _ResponseSpool:
    """Buffers a response, and spills it to S3 when it exceeds the payload limit."""

    def __init__(self, request: Request, bucket: Bucket, name: str | None) -> None:
        self._request, self._bucket, self._name = request, bucket, name
        self._start_message: Message = {}
        self._body = bytearray()
        self._upload: MultipartUpload | None = None
        self._exit_stack = ExitStack()

    async def run(self, app: ASGIApp) -> Response:
        with self._exit_stack:
            await app(self._request.scope, self._request.receive, self._send)
            must_upload = self._name is not None and self._start_message["status"] == 200
            if not self._upload and (must_upload or not _is_within_payload_limit(self._body)):
                self._spill()
        if self._upload and self._name:
            return build_redirect(self._bucket.create_presigned_url(self._name))
        response = Response(bytes(self._body), self._start_message["status"])
        response.raw_headers = list(self._start_message["headers"])
        return response

    async def _send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._start_message = message
        elif self._upload:
            self._upload.write(message.get("body", b""))
        else:
            self._body += message.get("body", b"")
            if len(self._body) > _MAX_PAYLOAD_BYTES:
                self._spill()

    def _spill(self) -> None:
        self._name = (
            self._name or f"{get_request_download_prefix(self._request)}/{secrets.token_hex(16)}"
        )
        headers = Headers(raw=self._start_message["headers"])
        s3_parameters = {
            field: headers[name]
            for name, field in _S3_PARAMETER_BY_HEADER.items()
            if name in headers
        }
        upload = self._bucket.start_upload(self._name, CacheControl="no-store", **s3_parameters)
        self._upload = self._exit_stack.enter_context(upload)
        self._upload.write(self._body)
        self._body = bytearray()


def _is_within_payload_limit(body: bytearray) -> bool:
    """Return True if `body` is within the limit both as base64 and as a JSON string."""
    if len(body) * _MAX_ESCAPE_LENGTH <= _MAX_PAYLOAD_BYTES:
        return True
    if len(body) * 4 / 3 > _MAX_PAYLOAD_BYTES:
        return False
    return len(json.dumps(body.decode(errors="ignore"))) <= _MAX_PAYLOAD_BYTES
