"""A scripted mock of OpenAI's and Anthropic's APIs, so that the examples need no account.

It calls the first tool with the order id in the user's message, then reports the tool's result.
Token counts are fixed. Python examples call `start_server`. For any other program, run
`python scripted_model.py COMMAND...`, which sets OPENAI_BASE_URL and OPENAI_API_KEY for COMMAND.
"""

import json
import os
import re
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


def start_server() -> str:
    """Serve on loopback until the process exits, and return the base URL."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"


def _choose_reply(messages: list[Any]) -> tuple[str | dict[str, str], int, int]:
    """Return the answer or the tool's arguments, then the input and output token counts."""
    # Each framework wraps a tool's result differently, so search the serialised message.
    if status := re.search(r"delivered|(not )?refunded|unknown", str(messages[-1])):
        return f"Your order is {status[0]}.", 160, 10
    return {"order_id": re.findall(r"[A-Z]-\d+", str(messages))[-1]}, 120, 20


def _build_completion(request: dict[str, Any]) -> dict[str, Any]:
    content, input_tokens, output_tokens = _choose_reply(request["messages"])
    tool_names = [tool["function"]["name"] for tool in request["tools"]]
    tool_name = tool_names[0]
    if isinstance(content, str) and "final_answer" in tool_names:  # smolagents answers with a tool
        tool_name, content = "final_answer", {"answer": content}
    reply: dict[str, Any] = {"role": "assistant", "content": content}
    finish_reason = "stop"
    if isinstance(content, dict):
        function = {"name": tool_name, "arguments": json.dumps(content)}
        call = {"id": f"call_{tool_name}", "type": "function", "function": function}
        reply |= {"content": None, "tool_calls": [call]}
        finish_reason = "tool_calls"
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": 1_800_000_000,
        "model": request["model"],
        "choices": [{"index": 0, "message": reply, "finish_reason": finish_reason}],
        "usage": {
            "prompt_tokens": input_tokens,
            "completion_tokens": output_tokens,
            "total_tokens": input_tokens + output_tokens,
        },
    }


def _build_anthropic_message(request: dict[str, Any]) -> dict[str, Any]:
    content, input_tokens, output_tokens = _choose_reply(request["messages"])
    block: dict[str, Any] = {"type": "text", "text": content}
    stop_reason = "end_turn"
    if isinstance(content, dict):
        tool_name = request["tools"][0]["name"]
        block = {"type": "tool_use", "id": "call_1", "name": tool_name, "input": content}
        stop_reason = "tool_use"
    return {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": [block],
        "stop_reason": stop_reason,
        "usage": {"input_tokens": input_tokens, "output_tokens": output_tokens},
    }


def _encode_event_stream(completion: dict[str, Any]) -> str:
    """Encode `completion` as server-sent events: the message, the finish reason and the usage."""
    [choice] = completion["choices"]
    for index, tool_call in enumerate(choice["message"].get("tool_calls", [])):
        tool_call["index"] = index
    base = completion | {"object": "chat.completion.chunk", "usage": None}
    chunks = [
        base | {"choices": [{"index": 0, "delta": choice["message"], "finish_reason": None}]},
        base | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
        base | {"choices": [], "usage": completion["usage"]},
    ]
    return "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        build = _build_anthropic_message if self.path == "/v1/messages" else _build_completion
        completion = build(request)
        if request.get("stream"):
            content_type, body = "text/event-stream", _encode_event_stream(completion)
        else:
            content_type, body = "application/json", json.dumps(completion)
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


if __name__ == "__main__":
    variables = {"OPENAI_BASE_URL": start_server(), "OPENAI_API_KEY": "none"}
    sys.exit(subprocess.call(sys.argv[1:], env=os.environ | variables))
