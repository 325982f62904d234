"""A mock judge, and the API calls that tests of LLM evaluators share."""

import json
from typing import Any

from tests.support.client import ApiClient, build_conversation_path
from tests.support.receiver import MockReply

AGENT = "/agents/support"
EVALUATOR = f"{AGENT}/evaluators/helpful"
DEFINITION = {"type": "llm", "instructions": "Was the agent helpful?", "sample_rate": 1}


def build_judge_reply(content: Any = None, **fields: Any) -> MockReply:
    """Return a completion of 1,000 + 100 tokens, which costs 0.35 cents on gpt-4o."""
    content = content or json.dumps({"reason": "It helped.", "score": 0.75} | fields)
    body = {
        "choices": [{"message": {"content": content}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 1000, "completion_tokens": 100},
    }
    return MockReply(body=json.dumps(body).encode())


def get_evaluations(client: ApiClient, turn_id: str, conversation_id: str = "conv") -> list[Any]:
    path = f"{build_conversation_path(conversation_id)}/debug-log/{turn_id}/evaluations"
    return client.get(path)["evaluations"]
