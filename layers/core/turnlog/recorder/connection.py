"""The server's URL and API key, and an HTTP connection pool for it."""

import logging
import os
from collections.abc import Mapping

import urllib3
from opentelemetry.util.re import parse_env_headers

logger = logging.getLogger("turnlog.recorder")

_DEFAULT_URL = "http://127.0.0.1:4318"
_BEARER_PREFIX = "Bearer "
_KEY_PREFIX = "tlk_"
_CONNECT_TIMEOUT_SECONDS = 2
_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.1, 5.0
# One immediate retry, for a stale keep-alive connection. Every request is idempotent.
_RETRY_POLICY = urllib3.Retry(
    1, allowed_methods=None, redirect=False, respect_retry_after_header=False
)


class TransientError(Exception):
    """A request failure that a retry may resolve."""

    def __init__(self, reason: str, *, by_gateway: bool = False) -> None:
        super().__init__(reason)
        self.by_gateway = by_gateway


def compute_backoff(previous_seconds: float) -> float:
    """Return the next exponential backoff in seconds.

    `previous_seconds` is 0 for the first retry.
    """
    return min(previous_seconds * 2 or _INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS)


class Connection:
    def __init__(self, url: str | None, key: str | None) -> None:
        url, key = url or os.getenv("TURNLOG_URL"), key or os.getenv("TURNLOG_KEY")
        if not url and not key:
            url, key = _read_otel_variables()
        self.url, self.key = (url or _DEFAULT_URL).strip().rstrip("/"), (key or "").strip()
        self.batch_delay_seconds = 0.0  # from the server's last `Turnlog-Gather-Seconds` header
        self.reset_pool()

    def reset_pool(self) -> None:
        self._pool = urllib3.PoolManager(maxsize=16)

    def close(self) -> None:
        self._pool.clear()

    def request(
        self,
        method: str,
        path: str,
        timeout_seconds: float,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> urllib3.BaseHTTPResponse:
        try:
            response = self._pool.request(
                method,
                self.url + path,
                body=body,
                headers={"Authorization": _BEARER_PREFIX + self.key, **(headers or {})},
                timeout=urllib3.Timeout(
                    connect=min(timeout_seconds, _CONNECT_TIMEOUT_SECONDS), read=timeout_seconds
                ),
                retries=_RETRY_POLICY,
                redirect=False,
            )
        except urllib3.exceptions.HTTPError as error:
            raise TransientError(type(getattr(error, "reason", error)).__name__) from error
        if response.status in (408, 429, 502, 503, 504):
            # turnlog responds to OTLP in protobuf, so a JSON body comes from the gateway.
            by_gateway = "json" in response.headers.get("Content-Type", "")
            raise TransientError(f"HTTP {response.status}", by_gateway=by_gateway)
        return response


def _read_otel_variables() -> tuple[str | None, str | None]:
    """Return the OTLP endpoint and key, only if the key is turnlog's and not another backend's."""
    headers = parse_env_headers(os.getenv("OTEL_EXPORTER_OTLP_HEADERS", ""), liberal=True)
    key = headers.get("authorization", "").removeprefix(_BEARER_PREFIX)
    if key.startswith(_KEY_PREFIX):
        return os.getenv("OTEL_EXPORTER_OTLP_ENDPOINT"), key
    return None, None
