"""The commands' HTTP client. Each failure is raised as a one-line `TurnlogError`."""

import os
import time
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import quote

import httpx2
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_random_exponential

from turnlog.errors import (
    Forbidden,
    InvalidInputError,
    NotFound,
    TurnlogError,
    Unauthenticated,
    Unavailable,
)

DEFAULT_URL = "http://127.0.0.1:4318"


class _ServerBusyError(Unavailable):
    pass


# An AWS account at its Lambda concurrency limit responds with 503.
_retry_while_busy = retry(
    retry=retry_if_exception_type(_ServerBusyError),
    stop=stop_after_delay(15),
    wait=wait_random_exponential(0.5, 3),
    reraise=True,
)


def wait_for_retry_after(response: httpx2.Response) -> None:
    """Sleep for the `Retry-After` of `response`."""
    time.sleep(float(response.headers.get("Retry-After", 0)))


def build_conversation_path(conversation_id: str) -> str:
    return f"/agents/conversations/{_encode_segment(conversation_id)}"


def build_turn_path(conversation_id: str, turn_id: str) -> str:
    return f"{build_conversation_path(conversation_id)}/debug-log/{_encode_segment(turn_id)}"


def build_step_path(turn_path: str, step_id: str) -> str:
    return f"{turn_path}/steps/{_encode_segment(step_id)}"


def build_agent_path(agent_id: str, conversation_id: str | None = None) -> str:
    suffix = "" if conversation_id is None else f"/conversations/{_encode_segment(conversation_id)}"
    return f"/agents/{_encode_segment(agent_id)}{suffix}"


def build_problem_path(agent_id: str, problem_id: str) -> str:
    return f"{build_agent_path(agent_id)}/problems/{_encode_segment(problem_id)}"


def _encode_segment(identifier: str) -> str:
    # An unescaped `..` would be resolved as the parent path.
    return (
        quote(identifier, safe="", errors="replace")
        if identifier.strip(".")
        else "%2E" * len(identifier)
    )


def get_server_url() -> str:
    return os.environ.get("TURNLOG_URL", "").strip().rstrip("/") or DEFAULT_URL


class Client:
    def __init__(self, url: str | None = None, key: str | None = None) -> None:
        self.url = url or get_server_url()
        key = key or os.environ.get("TURNLOG_KEY", "").strip()
        if not key:
            raise Unauthenticated("Set TURNLOG_KEY to a key; `turnlog keys create` makes one.")
        if not (key.isascii() and key.isprintable()):
            raise Unauthenticated("TURNLOG_KEY contains non-ASCII or control characters.")
        if not self.url.startswith(("http://", "https://")):
            raise InvalidInputError(
                f"TURNLOG_URL must start with http:// or https://, as in {DEFAULT_URL}."
            )
        with self._translate_errors():
            self._http = httpx2.Client(
                base_url=self.url,
                headers={"Authorization": f"Bearer {key}"},
                timeout=httpx2.Timeout(60, connect=5),
                follow_redirects=True,
            )
        weakref.finalize(self, self._http.close).atexit = False

    def get(self, path: str, **query: Any) -> Any:
        return self.call("GET", path, params={k: v for k, v in query.items() if v is not None})

    def call(self, method: str, path: str, **options: Any) -> Any:
        return self.parse_json(self.request(method, path, **options))

    def parse_json(self, response: httpx2.Response) -> Any:
        try:
            return response.json()
        except ValueError as error:
            raise InvalidInputError(
                f"{self.url} did not return turnlog's JSON. Check TURNLOG_URL."
            ) from error

    @_retry_while_busy
    def request(self, method: str, path: str, **options: Any) -> httpx2.Response:
        with self._translate_errors():
            return self._raise_for_status(self._http.request(method, path, **options))

    def iter_items(self, path: str, field: str, **query: Any) -> Iterator[Any]:
        query = {"limit": 500, **query}
        while True:
            page = self.get(path, **query)
            yield from page[field]
            if not (cursor := page["next_cursor"]):
                return
            query["cursor"] = cursor

    @contextmanager
    def download(self, path: str, **query: Any) -> Iterator[Iterator[bytes]]:
        params = {name: value for name, value in query.items() if value is not None}
        # A Parquet export sends no bytes until it is complete.
        timeout = httpx2.Timeout(3600, connect=5)
        with self._translate_errors():
            response = self._open_stream(path, params=params | {"poll": True}, timeout=timeout)
            while response.status_code == 202:  # on AWS a slow export continues in the background
                response.close()
                wait_for_retry_after(response)
                result_url = response.url.join(response.headers["Location"])
                response = self._open_stream(result_url, timeout=timeout)
            with closing(response):
                yield response.iter_bytes()

    def iter_events(self, path: str, **query: Any) -> Iterator[httpx2.ServerSentEvent]:
        """Yield the events at `path` until `end`, reconnecting whenever the stream closes."""
        headers, params = {"Accept": "text/event-stream"}, query | {"poll": True}
        while True:
            with (
                self._translate_errors(),
                closing(self._open_stream(path, params=params, headers=headers)) as response,
            ):
                for event in httpx2.EventSource(response):
                    if event.event == "end":
                        return
                    if event.data:
                        headers["Last-Event-ID"] = event.id
                        yield event
            wait_for_retry_after(response)

    @_retry_while_busy
    def _open_stream(self, url: str | httpx2.URL, **options: Any) -> httpx2.Response:
        """GET `url`, and return the response with its body unread."""
        request = self._http.build_request("GET", url, **options)
        return self._raise_for_status(self._http.send(request, stream=True))

    def resolve_agent_path(self, conversation_id: str) -> str:
        agent_id = self.get(build_conversation_path(conversation_id))["conversation"]["agent_id"]
        return build_agent_path(agent_id, conversation_id)

    def resolve_turn_id(self, conversation_id: str, index_or_id: str | None) -> str:
        """Return the id of the turn `index_or_id`, or of the latest turn if that is None."""
        if index_or_id is not None and not (index_or_id.isdecimal() and len(index_or_id) < 10):
            return index_or_id
        turn_id = None
        for row in self.iter_items(
            f"{build_conversation_path(conversation_id)}/debug-log", "turns"
        ):
            if (
                index_or_id is None
                or row["id"] == index_or_id
                or (not turn_id and row["turn_index"] == int(index_or_id))
            ):
                turn_id = str(row["id"])
        if turn_id is None:
            raise NotFound("No such turn.")
        return turn_id

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx2.ConnectError as error:
            raise Unavailable(
                f"Cannot reach turnlog at {self.url} ({error}). Is it running?"
            ) from error
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise Unavailable(
                f"The call to {self.url} failed: {error or type(error).__name__}"
            ) from error

    def _raise_for_status(self, response: httpx2.Response) -> httpx2.Response:
        if response.is_success:
            return response
        status, detail = response.status_code, _read_error_detail(response)
        if status == 401:
            raise Unauthenticated(f"{self.url} refused TURNLOG_KEY. {detail}")
        raise {403: Forbidden, 404: NotFound, 503: _ServerBusyError}.get(status, TurnlogError)(
            detail
        )


def _read_error_detail(response: httpx2.Response) -> str:
    body, content_type = response.read(), response.headers.get("content-type", "")
    if "problem+json" in content_type:
        return str(response.json().get("detail"))
    if "protobuf" in content_type:
        from google.rpc.status_pb2 import Status

        return str(Status.FromString(body).message)
    return f"The server answered {response.status_code} {response.reason_phrase}."
