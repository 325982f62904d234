"""The mock LLM's response."""

import json

from tests.support.receiver import MockReply

SUMMARY = "The order look-up timed out."

_MESSAGE = {"content": json.dumps({"summary": SUMMARY})}
COMPLETION = MockReply(body=json.dumps({"choices": [{"message": _MESSAGE}]}).encode())
