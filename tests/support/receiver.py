"""A loopback HTTP server that mocks a webhook, a destination or an LLM."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span


@dataclass
class ReceivedRequest:
    path: str
    headers: dict[str, str]
    body: bytes
    status: int | None = None

    def json(self) -> Any:
        return json.loads(self.body)


@dataclass
class MockReply:
    status: int | None = 200  # None drops the connection
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class MockReceiver:
    url: str = ""
    calls: list[ReceivedRequest] = field(default_factory=list)
    reply: Callable[[ReceivedRequest], MockReply] = lambda call: MockReply()

    def set_replies(self, *replies: MockReply) -> None:
        """Respond with `replies` in order, repeating the last."""
        remaining = list(replies)
        self.reply = lambda call: remaining.pop(0) if len(remaining) > 1 else remaining[0]

    def get_spans(self) -> list[Span]:
        """Return the spans of the accepted OTLP requests."""
        return [
            span for call in self.calls if call.status == 200 for span in decode_spans(call.body)
        ]


def decode_spans(body: bytes) -> list[Span]:
    groups = ExportTraceServiceRequest.FromString(body).resource_spans
    return [span for group in groups for scoped in group.scope_spans for span in scoped.spans]


@contextmanager
def run_receiver() -> Iterator[MockReceiver]:
    receiver = MockReceiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            size = int(self.headers["Content-Length"])
            if len(body := self.rfile.read(size)) < size:
                return
            call = ReceivedRequest(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
            reply = receiver.reply(call)
            call.status = reply.status
            receiver.calls.append(call)
            if reply.status is not None:
                self.send_response(reply.status)
                for name, value in {**reply.headers, "Content-Length": len(reply.body)}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(reply.body)

        def log_message(self, *arguments: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        receiver.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield receiver
        finally:
            server.shutdown()
