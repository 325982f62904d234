"""API helpers for the evaluators of the agent `support`."""

from typing import Any

from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_simple_turn

EVALUATORS = "/agents/support/evaluators"


def send_answer(
    product: AppHarness, answer: str, conversation: str = "conv", minute: float = 0, **agent: Any
) -> TraceBuilder:
    trace = build_simple_turn(conversation, minute, answer=answer, **agent)
    product.owner.send_spans(trace.spans)
    return trace


def put_rule(product: AppHarness, name: str, checks: dict[str, Any], **fields: Any) -> Any:
    body = {"type": "rule", "checks": checks, **fields}
    return product.owner.call("PUT", f"{EVALUATORS}/{name}", body)["evaluator"]


def get_evaluator(product: AppHarness, name: str) -> Any:
    return product.owner.get(f"{EVALUATORS}/{name}")["evaluator"]


def run_evaluator(product: AppHarness, name: str, **body: Any) -> None:
    product.owner.call("POST", f"{EVALUATORS}/{name}/runs", body)
    product.run_jobs()


def list_score_values(product: AppHarness, name: str) -> list[Any]:
    """Return each turn's score `name` or None, oldest first."""
    turns = product.owner.get_all_pages("/agents/support/turns", "turns")
    return [turn["score_values"].get(name) for turn in reversed(turns)]


def post_verdict(product: AppHarness, trace: TraceBuilder, conversation: str, value: int) -> None:
    path = f"/agents/conversations/{conversation}/debug-log/{trace.id}/scores"
    product.owner.call("POST", path, {"name": "verdict", "value": value})
