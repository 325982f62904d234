"""An agent with no framework, recorded by hand.

pip install ./recorder
"""

import json
from typing import Any

import scripted_model
import urllib3

from turnlog.recorder import Recorder

recorder = Recorder("support")  # reads the variables that `turnlog serve` prints

COMPLETIONS = f"{scripted_model.start_server()}/chat/completions"
PARAMETERS = {"type": "object", "properties": {"order_id": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "lookup_order", "parameters": PARAMETERS}}]


# This records each call. In a what-if run, it also stops the call until it is allowed.
@recorder.guarded(type="api_call")
def lookup_order(order_id: str) -> str:
    """Return the status of an order."""
    return {"A-10482": "delivered"}.get(order_id, "unknown")


def call_model(messages: list[Any]) -> Any:
    with recorder.model("gpt-4o", messages, provider="openai") as call:
        request = {"model": "gpt-4o", "messages": messages, "tools": TOOLS}
        reply = urllib3.request("POST", COMPLETIONS, json=request).json()
        call.output = reply["choices"][0]["message"]
        call.input_tokens = reply["usage"]["prompt_tokens"]
        call.output_tokens = reply["usage"]["completion_tokens"]
    return call.output


def run_tool(request: Any) -> Any:
    result = lookup_order(**json.loads(request["function"]["arguments"]))
    return {"role": "tool", "tool_call_id": request["id"], "content": str(result)}


with recorder.turn("example-recorder", "Where is my order A-10482?") as turn:
    messages = [{"role": "user", "content": turn.message}]
    while (reply := call_model(messages)).get("tool_calls"):
        messages += [reply, *map(run_tool, reply["tool_calls"])]
    turn.output = reply["content"]
print(turn.output)
