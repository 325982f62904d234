"""Reads request bodies, with size limits and gzip decompression."""

import asyncio
import gzip
import io
import zlib
from typing import Any

from anyio.to_thread import run_sync
from starlette.requests import ClientDisconnect, Request

from turnlog.api.request_limits import BodyMemoryReservation
from turnlog.errors import MalformedInput, PayloadTooLarge, Unavailable, UnsupportedMediaType
from turnlog.traces.json_values import load_json

MAX_BODY_BYTES = 64 << 20

_GZIP_MAGIC = b"\x1f\x8b"
_DECOMPRESS_CHUNK_BYTES = 256 << 10
_READ_TIMEOUT_SECONDS = 30  # a stalled client must release its memory reservation


async def read_body(request: Request) -> bytes:
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "x-gzip", ""):
        raise UnsupportedMediaType("Content-Encoding must be gzip, or absent.")
    content_length = request.headers.get("content-length", "")
    if content_length.isdecimal() and int(content_length[:20]) > MAX_BODY_BYTES:
        raise _build_size_error()
    reservation: BodyMemoryReservation = request.scope["turnlog.held_bytes"]
    body = io.BytesIO()
    try:
        async with asyncio.timeout(_READ_TIMEOUT_SECONDS) as read_timeout:
            async for chunk in request.stream():
                _append_chunk(body, chunk, reservation)
                read_timeout.reschedule(asyncio.get_running_loop().time() + _READ_TIMEOUT_SECONDS)
    except ClientDisconnect as error:
        raise MalformedInput("The connection closed before the body ended.") from error
    except TimeoutError as error:
        raise Unavailable(
            f"Reading the request body timed out after {_READ_TIMEOUT_SECONDS} s."
        ) from error
    raw_body = body.getvalue()
    # API Gateway may decompress a body and keep the header, so check the magic bytes.
    return (
        await run_sync(_decompress_body, raw_body, reservation)
        if raw_body.startswith(_GZIP_MAGIC)
        else raw_body
    )


def _decompress_body(raw_body: bytes, reservation: BodyMemoryReservation) -> bytes:
    body, source = io.BytesIO(), gzip.GzipFile(fileobj=io.BytesIO(raw_body))
    try:
        while chunk := source.read(_DECOMPRESS_CHUNK_BYTES):
            _append_chunk(body, chunk, reservation)
    except (OSError, EOFError, zlib.error) as error:
        raise MalformedInput(f"The body is not valid gzip: {error}.") from error
    return body.getvalue()


def _append_chunk(body: io.BytesIO, chunk: bytes, reservation: BodyMemoryReservation) -> None:
    if (size := body.tell() + len(chunk)) > MAX_BODY_BYTES:
        raise _build_size_error()
    reservation.grow_to(size)
    body.write(chunk)


def _build_size_error() -> PayloadTooLarge:
    return PayloadTooLarge(
        f"The decompressed request body exceeds the {MAX_BODY_BYTES >> 20} MiB limit."
    )


class JsonRequest(Request):
    """A request whose body is already parsed as JSON, regardless of its `Content-Type`.

    The API uses no cookies, so requiring the content type would add no CSRF protection.
    """

    def __init__(self, scope: Any, body: bytes, document: Any) -> None:
        other_headers = [header for header in scope["headers"] if header[0] != b"content-type"]
        scope["headers"] = [*other_headers, (b"content-type", b"application/json")]
        super().__init__(scope)
        self._bytes, self._document = body, document

    async def body(self) -> bytes:
        return self._bytes

    async def json(self) -> Any:
        return self._document

    @classmethod
    async def from_request(cls, request: Request) -> JsonRequest:
        body = await read_body(request)
        return cls(request.scope, body, await run_sync(load_json, body) if body else None)
