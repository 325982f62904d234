"""ministack, with Lambda's request size limit and an optional second listening address.

This file runs on ministack's own interpreter.
"""

import gzip
import json
import os
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import Any

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

_MAX_EVENT_BYTES = 6 * 2**20
_EVENT_FIELDS_BYTES = 2000  # roughly what the gateway adds besides the headers


def estimate_event_size(body: bytes, headers: list[tuple[bytes, bytes]]) -> int:
    """Return the worst-case Lambda event size: `body` decompressed, then base64-encoded."""
    if (b"content-encoding", b"gzip") in headers and body.startswith(b"\x1f\x8b"):
        body = gzip.decompress(body)
    # An event lists each header twice.
    header_bytes = 2 * sum(len(name) + len(value) for name, value in headers)
    return (len(body) + 2) // 3 * 4 + header_bytes + _EVENT_FIELDS_BYTES


def with_size_limit(app: App) -> App:
    async def serve(scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith("/_aws/execute-api/"):
            return await app(scope, receive, send)
        received = [await receive()]
        while received[-1].get("more_body"):
            received.append(await receive())
        body = b"".join(message.get("body", b"") for message in received)

        async def replay() -> Message:
            return received.pop(0) if received else await receive()

        if estimate_event_size(body, list(scope["headers"])) <= _MAX_EVENT_BYTES:
            return await app(scope, replay, send)
        problem = {
            "type": "about:blank",
            "title": "Refused by the gateway",
            "detail": "The request is over Lambda's limit of 6 MB.",
        }
        headers = [(b"content-type", b"application/problem+json")]
        await send({"type": "http.response.start", "status": 413, "headers": headers})
        return await send({"type": "http.response.body", "body": json.dumps(problem).encode()})

    return serve


def add_listening_address(address: str) -> None:
    """Listen on `address` as well as on loopback. ministack's `BIND_HOST` takes only one."""
    hypercorn: Any = import_module("hypercorn.asyncio")
    serve = hypercorn.serve

    async def serve_on_both(app: App, config: Any) -> None:
        config.bind = [*config.bind, f"{address}:{os.environ['GATEWAY_PORT']}"]
        await serve(app, config)

    hypercorn.serve = serve_on_both


if __name__ == "__main__":
    if bridge_address := os.environ.get("STACK_BRIDGE"):
        add_listening_address(bridge_address)
    ministack: Any = import_module("ministack.app")
    ministack.app = with_size_limit(ministack.app)
    ministack.main()
