"""A trace without agent spans is retained for one day."""

from tests.support.product import AppHarness
from tests.support.residue import read_stored_bytes
from tests.support.spans import TraceBuilder


def test_health_check_trace_expires_after_one_day(local: AppHarness) -> None:
    check = TraceBuilder(None)
    local.owner.send_spans([check.add_span("GET /healthz", 0, 1, parent=b"")])
    assert b"GET /healthz" in read_stored_bytes(local)
    local.advance_clock(days=1.1)
    local.deployment.store.table.purge(local.clock())
    assert b"GET /healthz" not in read_stored_bytes(local)


def test_early_spans_get_retention_of_their_turn(product: AppHarness) -> None:
    trace = TraceBuilder()
    product.owner.send_spans([trace.add_span("SELECT", 0, 1)])
    product.owner.send_spans([trace.add_span("UPDATE", 1, 2)])
    product.owner.send_spans([trace.add_model_call(), trace.add_agent()])
    product.advance_clock(days=29)
    names = [step["name"] for step in product.owner.get_turn(trace.id)["steps"]]
    assert names == ["invoke_agent", "SELECT", "UPDATE", "chat gpt-4o"]
