"""Captures the real recorder's requests, and simulates a slow destination."""

import json
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

from benchmarks import workload
from benchmarks.aws_prices import DESTINATION_SECONDS
from turnlog.recorder import Hit, Recorder


class Request(NamedTuple):
    at: float
    body: bytes
    headers: dict[str, str]


@contextmanager
def run_server(handle_request: Callable[[bytes, Any], Mapping[str, str]]) -> Iterator[str]:
    """Serve on loopback. `handle_request` maps a body and headers to response headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            response_headers = handle_request(
                self.rfile.read(int(self.headers["Content-Length"])), self.headers
            )
            self.send_response(200)
            for name, value in {**response_headers, "content-length": "0"}.items():
                self.send_header(name, value)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def run_destination() -> Iterator[tuple[str, Callable[[], float]]]:
    """Yield the URL, and a function that returns and resets the accumulated wait time."""
    lock, waited, busy_until = threading.Lock(), 0.0, 0.0

    def handle_request(body: bytes, headers: Any) -> dict[str, str]:
        nonlocal waited, busy_until
        with lock:
            now = time.monotonic()
            waited += now + DESTINATION_SECONDS - max(now, busy_until)
            busy_until = now + DESTINATION_SECONDS
        time.sleep(DESTINATION_SECONDS)
        return {}

    def pop_wait_seconds() -> float:
        nonlocal waited
        seconds, waited = waited, 0.0
        return seconds

    with run_server(handle_request) as url:
        yield url, pop_wait_seconds


@contextmanager
def _capture_requests(
    response_headers: Mapping[str, str], clock: Callable[[], int] = time.time_ns
) -> Iterator[tuple[Recorder, list[Request]]]:
    """Yield a default recorder that has received one response with the stack's headers."""
    requests: list[Request] = []

    def handle_request(body: bytes, headers: Any) -> Mapping[str, str]:
        kept = {name: headers[name] for name in ("Content-Encoding",) if name in headers}
        requests.append(Request(clock() / 1e9, body, kept))
        return response_headers

    with (
        run_server(handle_request) as url,
        Recorder(workload.AGENT, url=url, key="k", clock=clock) as recorder,
    ):
        with recorder.turn("first", "Hello"):
            pass
        requests.clear()
        yield recorder, requests


def record_support_turns(
    response_headers: Mapping[str, str], seconds: float, conversations: int, turns: int
) -> list[Request]:
    """Record the workload's five steps in real time, with one recorder per conversation."""

    def run_conversation(name: str) -> list[Request]:
        rng = random.Random(name)
        history = [("system", workload.generate_prose(random.Random(1), 580))]
        with _capture_requests(response_headers) as (recorder, requests):
            for _ in range(turns):
                history[1:] = history[1:][-4:]
                history += _record_support_turn(recorder, name, rng, history, seconds / 4)
        return requests

    names = [f"conversation-{seconds}-{number}" for number in range(conversations)]
    with ThreadPoolExecutor(conversations) as pool:
        return sorted(
            request
            for conversation_requests in pool.map(run_conversation, names)
            for request in conversation_requests
        )


def _record_support_turn(
    recorder: Recorder, name: str, rng: random.Random, earlier: list[Any], delay_seconds: float
) -> list[tuple[str, str]]:
    def generate_text(min_length: int, max_length: int) -> str:
        return workload.generate_prose(rng, rng.randint(min_length, max_length))

    def call_model(prompt: list[tuple[str, str]], output: str) -> None:
        messages = [{"role": role, "content": content} for role, content in prompt]
        with recorder.model("gpt-4o", messages, provider="openai") as call:
            time.sleep(delay_seconds)
            call.output, call.output_tokens = output, len(output) // 4
            call.input_tokens = sum(len(content) for _, content in prompt) // 4

    question, answer = generate_text(30, 110), generate_text(170, 350)
    hits = [
        Hit(generate_text(300, 470), "guide.pdf", "guide", rng.randrange(40), 0.8) for _ in range(3)
    ]
    prompt = [*earlier, ("user", "\n".join([*(hit.content for hit in hits), question]))]
    order = {"order_id": f"A-{rng.randint(10_000, 99_999)}"}
    result = {"status": "shipped", "notes": generate_text(120, 340)}
    with recorder.turn(name, question) as turn:
        with recorder.retrieval(question) as retrieval:
            time.sleep(delay_seconds)
            retrieval.hits = hits
        call_model(prompt, json.dumps(order))
        with recorder.tool("lookup_order", order) as call:
            time.sleep(delay_seconds)
            call.output = result
        call_model(
            [*prompt, ("assistant", json.dumps(order)), ("tool", json.dumps(result))], answer
        )
        turn.output = answer
    return [("user", question), ("assistant", answer)]


def record_coding_run(response_headers: Mapping[str, str], run: Any, start: float) -> list[Request]:
    """Replay `run` at its recorded times. Each model call exceeds the batch delay."""
    messages, now = run["messages"], start
    first_at = next(message["at"] for message in messages if "at" in message)
    task = next(message["content"] for message in messages if message["role"] == "user")
    history = [{k: v for k, v in m.items() if k not in ("at", "usage")} for m in messages]
    with (
        _capture_requests(response_headers, lambda: int(now * 1e9)) as (recorder, requests),
        recorder.turn(run["id"], task) as turn,
    ):
        arguments = {}
        for number, message in enumerate(messages):
            if message["role"] == "assistant":
                recorder.flush()
                with recorder.model(run["model"], history[:number]) as call:
                    now = max(now + 1, start + message.get("at", 0) - first_at)
                    call.output, usage = history[number], message.get("usage") or {}
                    call.input_tokens, call.output_tokens = usage.get("input"), usage.get("output")
                turn.output = message.get("content")
                arguments = {c["id"]: c["function"] for c in message.get("tool_calls", ())}
            elif message["role"] == "tool":
                tool_arguments = arguments[call_id := message["tool_call_id"]]["arguments"]
                with recorder.tool(
                    message["name"], json.loads(tool_arguments), call_id=call_id
                ) as tool:
                    tool.output = message["content"]
    return requests
