"""Responses that take longer than API Gateway's timeout.

The function invokes itself to write the response to S3, and redirects the client to the same route
with a `download` id. That URL waits, then redirects to the finished object or to itself. With
`poll=true` the client gets 202 and the URL instead, which occupies no function.
"""

import asyncio
import json
import os
import secrets
import time
from urllib.parse import urlencode

from fastapi import Request, Response
from starlette.types import ASGIApp

from turnlog.api import access
from turnlog.api.polling import set_retry_after
from turnlog.aws.callers import get_caller
from turnlog.aws.large_responses import (
    build_redirect,
    get_request_download_prefix,
    respond_or_redirect,
    respond_via_bucket,
)
from turnlog.errors import NotFound, Unavailable
from turnlog.services.common import storage_keys
from turnlog.storage.aws_clients import get_aws_client, translate_aws_errors
from turnlog.storage.s3 import Bucket

# API Gateway's timeout is 29 s, including a cold start.
SYNC_TIMEOUT_SECONDS = float(os.environ.get("TURNLOG_EXPORT_FIRST_TRY_SECONDS", "15"))
WAIT_SECONDS = 24.0
POLL_SECONDS = 0.5
_RETRY_AFTER_SECONDS = 2

_MAX_RUN_SECONDS = 21 * 60  # 5 minutes in Lambda's queue, plus its 15-minute timeout
_DOWNLOAD_ID_FIELD = "turnlog.download"  # an event field that API Gateway never sets


async def respond_with_async_download(app: ASGIApp, request: Request, bucket: Bucket) -> Response:
    if download_id := request.scope["aws.event"].get(_DOWNLOAD_ID_FIELD):
        return await _AsyncDownload(request, bucket, download_id).write(app)
    if download_id := request.query_params.get("download"):
        return await _AsyncDownload(request, bucket, download_id).wait()
    try:
        async with asyncio.timeout(SYNC_TIMEOUT_SECONDS):
            return await respond_or_redirect(app, request, bucket)
    except TimeoutError:
        return _AsyncDownload(request, bucket, secrets.token_hex(16)).start()


class _AsyncDownload:
    """An S3 prefix that contains `begun`, and later `file` or `failed`."""

    def __init__(self, request: Request, bucket: Bucket, download_id: str) -> None:
        self._request, self._bucket, self._id = request, bucket, download_id
        self._event = event = request.scope["aws.event"]
        self._is_polling = request.query_params.get("poll") == "true"
        caller = get_caller(event)
        access.check_role(request.method, event["resource"], caller.role)
        # Bind the id to the caller and route, so that it is invalid for any other caller or route.
        name = storage_keys.hash_text(repr((caller, event["resource"], download_id)))
        self._prefix = f"{get_request_download_prefix(request)}/{name}"
        self._started_key, self._file_key, self._failed_key = (
            f"{self._prefix}/{part}" for part in ("begun", "file", "failed")
        )

    def start(self) -> Response:
        self._bucket.write(self._started_key, [])
        # Forward the authorizer's result, but not the credential in the headers.
        event = self._event | {"headers": {}, "multiValueHeaders": {}, _DOWNLOAD_ID_FIELD: self._id}
        with translate_aws_errors("The function"):
            get_aws_client("lambda").invoke(
                FunctionName=self._request.scope["aws.context"].invoked_function_arn,
                InvocationType="Event",
                Payload=json.dumps(event),
            )
        return self._build_pending_response()

    async def write(self, app: ASGIApp) -> Response:
        try:
            return await respond_via_bucket(self._file_key, app, self._request, self._bucket)
        finally:
            modified_times = self._bucket.list_modified_times(self._prefix)
            if self._started_key not in modified_times:  # the conversation was deleted meanwhile
                self._bucket.delete_directory(self._prefix)
            elif self._file_key not in modified_times:
                self._bucket.write(self._failed_key, [])

    async def wait(self) -> Response:
        deadline = time.monotonic() + WAIT_SECONDS
        while True:
            modified_times = self._bucket.list_modified_times(self._prefix)
            if self._started_key not in modified_times:
                raise NotFound("No such download.")
            if self._file_key in modified_times:
                return build_redirect(self._bucket.create_presigned_url(self._file_key))
            if (
                self._failed_key in modified_times
                or time.time() - modified_times[self._started_key] > _MAX_RUN_SECONDS
            ):
                raise Unavailable("The export did not finish. Retry without `download`.")
            if self._is_polling or time.monotonic() >= deadline:
                return self._build_pending_response()
            await asyncio.sleep(POLL_SECONDS)

    def _build_pending_response(self) -> Response:
        # The URL is relative, to work under any stage or base path. The timestamp keeps clients
        # from detecting a redirect loop.
        route = self._event["resource"].rpartition("/")[2]
        url = f"{route}?{urlencode({'download': self._id, 'at': int(time.time())})}"
        if not self._is_polling:
            return build_redirect(url)
        headers = {"Location": f"{url}&poll=true", "Cache-Control": "no-store"}
        return set_retry_after(Response(status_code=202, headers=headers), _RETRY_AFTER_SECONDS)
