"""Uploads the contents of trace files, in requests within Lambda's payload limit."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import Any, cast

from msgspec import Struct
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from rich.console import Console
from rich.progress import Progress

from turnlog.cli.client import Client, build_agent_path
from turnlog.cli.trace_import.parse import FileContents, stream_traces
from turnlog.errors import Forbidden, TurnlogError, Unauthenticated, Unavailable
from turnlog.traces.otlp import logs, protobuf
from turnlog.traces.otlp.span import Span

_MAX_REQUEST_BYTES = 2 << 20
_MAX_REQUEST_SPANS = 1000
_PROTOBUF_HEADERS = {"Content-Type": "application/x-protobuf"}
_EMPTY_PAYLOADS = {"input": None, "output": None}


class ImportReport(Struct):
    spans: int = 0
    traces: int = 0
    problems: list[str] = []
    settled_costs_dropped: int = 0  # turns whose billed cost this key may not set
    log_records: int = 0


type _Request = tuple[str, Callable[[], str]]  # the prefix of its error message, and its sender


class _RequestBuffer[T]:
    """Collects items into requests of at most `_MAX_REQUEST_BYTES`. A larger item is sent alone."""

    def __init__(self, get_weight: Callable[[T], int], send: Callable[[list[T]], str]) -> None:
        self._get_weight, self._send = get_weight, send
        self._items: list[T] = []
        self._total_weight = 0

    def extend(self, items: Sequence[T]) -> Iterator[_Request]:
        for item in items:
            weight = self._get_weight(item)
            if self._total_weight + weight > _MAX_REQUEST_BYTES:
                yield from self.flush()
            self._items.append(item)
            self._total_weight += weight

    def flush(self) -> Iterator[_Request]:
        items, self._items, self._total_weight = self._items, [], 0
        if items:
            yield "", partial(self._send, items)


class Importer:
    def __init__(self) -> None:
        self._client, self._report = Client(), ImportReport()
        self._traces: set[object] = set()

    def run(self, files: Sequence[Path]) -> ImportReport:
        console = Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            bar = progress.add_task("Importing", total=len(files))
            for index, path in enumerate(files):
                problems: list[str] = []
                try:
                    with nullcontext(_get_stdin()) if str(path) == "-" else path.open("rb") as file:
                        size = file.seekable() and os.fstat(file.fileno()).st_size
                        for subject, send in self._build_requests(file, problems):
                            problems += _try_request(subject, send)
                            if size:
                                progress.update(bar, completed=index + file.tell() / size)
                except OSError as error:
                    problems.append(f"{error.strerror}.")
                self._report.problems += [
                    f"{path}: {problem}" for problem in dict.fromkeys(problems)
                ]
        self._report.traces = len(self._traces)
        return self._report

    def _build_requests(self, file: BufferedReader, problems: list[str]) -> Iterator[_Request]:
        """Yield each request as soon as it is full. Append parse errors to `problems`."""
        spans = _RequestBuffer(lambda span: _get_weight(span.encoded), self._send_spans)
        records = _RequestBuffer(_get_weight, self._send_records)
        is_empty = True
        for contents in stream_traces(file):
            is_empty = is_empty and contents == FileContents()
            problems += [f"{problem}." for problem in contents.problems]
            yield from spans.extend(contents.spans)
            yield from records.extend(contents.records)
            for export in contents.exports:
                for turn in export["turns"]:
                    send = partial(self._send_turn, export["conversation"], turn)
                    yield f"turn {turn.get('id')}: ", send
        yield from spans.flush()
        yield from records.flush()
        if is_empty:
            problems.append("it holds no spans.")

    def _send_spans(self, spans: list[Span]) -> str:
        body = protobuf.encode_request(spans)
        response = self._client.request(
            "POST", "/v1/traces", content=body, headers=_PROTOBUF_HEADERS
        )
        partial_success = ExportTraceServiceResponse.FromString(response.content).partial_success
        self._report.spans += len(spans) - partial_success.rejected_spans
        self._traces.update(span.trace_id for span in spans)
        return partial_success.error_message

    def _send_records(self, records: list[bytes]) -> str:
        body = logs.encode_request(records)
        response = self._client.request("POST", "/v1/logs", content=body, headers=_PROTOBUF_HEADERS)
        partial_success = ExportLogsServiceResponse.FromString(response.content).partial_success
        self._report.log_records += len(records) - partial_success.rejected_log_records
        return partial_success.error_message

    def _send_turn(self, conversation: dict[str, Any], turn: dict[str, Any]) -> str:
        steps = turn.get("steps")
        if type(steps) is list and steps and all(type(s) is dict and s.get("otel") for s in steps):
            # The server derives the other fields from the steps' attributes.
            stripped_steps = [step | _EMPTY_PAYLOADS for step in steps]
            priced = _select_priced_calls(turn.get("tool_calls"))
            turn = turn | {"tool_calls": priced, "retrievals": [], "steps": stripped_steps}
        agent_id = str(turn.get("agent_id") or conversation["agent_id"])
        response = self._client.request(
            "POST",
            f"{build_agent_path(agent_id, conversation['id'])}/turns",
            content=json.dumps(turn),
        )
        if turn.get("settled_cost_cents") is not None:
            stored = response.json()["turn"]
            self._report.settled_costs_dropped += stored["settled_cost_cents"] is None
        self._report.spans += len(steps or ())
        self._traces.add((conversation["id"], turn.get("id")))
        return ""


def _select_priced_calls(calls: Any) -> list[dict[str, Any]]:
    """Return the `calls` that have a cost, which no span attribute records."""
    return [
        call | _EMPTY_PAYLOADS
        for call in (calls if type(calls) is list else ())
        if type(call) is dict and call.get("tool") and call.get("cost_cents") is not None
    ]


def _get_weight(encoded: bytes) -> int:
    """Return the size of `encoded`, with a minimum, since each item has a fixed cost."""
    return max(len(encoded), _MAX_REQUEST_BYTES // _MAX_REQUEST_SPANS)


def _get_stdin() -> BufferedReader:
    return cast("BufferedReader", sys.stdin.buffer)


def _try_request(error_prefix: str, send: Callable[[], str]) -> list[str]:
    """Call `send`, and return its error message, if any, as a list."""
    try:
        problem = send()
    except Unauthenticated, Forbidden, Unavailable:
        raise  # every later request would fail too
    except TurnlogError as error:
        problem = f"{error_prefix}{error}"
    return [problem] if problem else []
