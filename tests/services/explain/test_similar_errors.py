"""An application error that resembles a provider error is not classified as a provider error."""

import pytest

from tests.services.explain.test_explain import explain_turn
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder


@pytest.mark.parametrize(
    ("error", "wrong_cause"),
    [
        ("Missing required field billing_address", "quota"),
        ("Order 429 not found", "rate limit"),
        ("Refund of $500 exceeds the order total", "provider"),
    ],
    ids=["billing", "429", "500"],
)
def test_error_is_quoted_without_wrong_classification(
    local: AppHarness, error: str, wrong_cause: str
) -> None:
    trace = TraceBuilder()
    trace.add_tool_call("refund", error=error), trace.add_agent()
    local.owner.send_spans(trace.spans)
    result = explain_turn(local, trace.id)
    assert wrong_cause not in f"{result['diagnosis']} {result['suggested_fix']}"
    assert error in result["diagnosis"]
