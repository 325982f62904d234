"""Builds and posts batches of scores."""

from typing import Any

from tests.support.client import ApiClient
from tests.support.spans import TraceBuilder

SCORES = "/agents/support/scores"


def build_entry(trace: TraceBuilder, name: str, **fields: Any) -> dict[str, Any]:
    return {"conversation_id": trace.conversation, "turn_id": trace.id, "name": name, **fields}


def post_scores(client: ApiClient, *entries: dict[str, Any]) -> None:
    result = client.call("POST", SCORES, {"scores": entries})
    assert result == {"accepted": len(entries), "errors": []}
