"""HTTP requests with no retries or default headers, for checking exact statuses and bytes."""

from collections.abc import Mapping

import httpx2

from turnlog.errors import Unavailable

PROTOBUF_MEDIA_TYPE = "application/x-protobuf"


def send_raw_request(
    method: str, url: str, headers: Mapping[str, str] | None = None, body: bytes = b""
) -> httpx2.Response:
    try:
        with httpx2.Client(timeout=httpx2.Timeout(60, connect=5)) as http:
            http.headers.clear()
            return http.request(method, url, headers=headers, content=body)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise Unavailable(f"Cannot reach {url}: {error or type(error).__name__}") from error


def read_error_detail(response: httpx2.Response) -> str | None:
    """Return the `detail` of `response` if it is one of turnlog's error responses."""
    is_problem_json = "problem+json" in response.headers.get("content-type", "")
    return str(response.json().get("detail")) if is_problem_json else None
