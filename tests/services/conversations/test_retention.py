"""Expiry and deletion."""

import random

from tests.support.client import build_agent_path, build_conversation_path
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver
from tests.support.residue import read_stored_bytes
from tests.support.spans import TraceBuilder, build_simple_turn

PATH = build_conversation_path("conv")
MARKER = "telltale"


def store_marker_in_all_records(
    product: AppHarness, receiver: MockReceiver
) -> tuple[TraceBuilder, str]:
    """Store a turn with a blob, an approval, an explanation and a fork, and an unlisted trace."""
    owner, trace, unlisted = (
        product.owner,
        build_simple_turn(question=f"{MARKER} question"),
        TraceBuilder(),
    )
    trace.add_tool_call(result=MARKER + random.Random(1).randbytes(60_000).hex())
    unlisted.add_span("request", 0, 1, {"session.id": "conv", "body": MARKER})
    owner.send_spans(trace.spans + unlisted.spans)
    asked = {"turn_id": trace.id, "tool": "refund", "input": MARKER}
    approval = owner.call("POST", f"{build_agent_path('conv')}/approvals", asked)["approval"]
    owner.call(
        "POST", f"/approvals/{approval['id']}/decision", {"decision": "reject", "reason": MARKER}
    )
    owner.call("POST", f"{PATH}/debug-log/{trace.id}/explanation")
    product.run_jobs()
    owner.call("PATCH", "/agents/support/settings", {"webhook_url": receiver.url})
    fork_id = owner.call("POST", f"{PATH}/fork")["conversation"]["id"]
    owner.call(
        "POST",
        f"{build_conversation_path(fork_id)}/messages",
        {"text": f"{MARKER} again", "allow_unguarded_tools": True},
    )
    assert MARKER.encode() in read_stored_bytes(product)
    return trace, fork_id


def test_deletion_erases_text_and_rejects_late_spans(
    product: AppHarness, receiver: MockReceiver
) -> None:
    (trace, fork_id), owner = store_marker_in_all_records(product, receiver), product.owner
    owner.send_spans(build_simple_turn("kept").spans)
    late_turn = build_simple_turn(minute=1, question=MARKER)
    late_turn.add_tool_call(result=MARKER)
    owner.send_spans(late_turn.spans[2:])

    assert owner.request("DELETE", PATH).status_code == 204
    result = owner.send_spans([trace.add_tool_call(result=MARKER), *late_turn.spans[:2]])
    product.run_jobs()

    assert (result.rejected_spans, result.error_message) == (
        3,
        "3 refused: the conversation was deleted",
    )
    assert MARKER.encode() not in read_stored_bytes(product)
    for path in (PATH, build_conversation_path(fork_id), build_conversation_path(late_turn.id)):
        assert (
            owner.request("GET", path).status_code
            == owner.request("DELETE", path).status_code
            == 404
        )
    assert [c["id"] for c in owner.get("/agents/support/conversations")["conversations"]] == [
        "kept"
    ]
    assert [row["conversation_id"] for row in owner.get("/agents/support/turns")["turns"]] == [
        "kept"
    ]
    assert owner.get("/approvals", status="rejected")["approvals"] == []


def test_deleted_conversation_id_is_reusable_by_later_turn(local: AppHarness) -> None:
    local.owner.send_spans(build_simple_turn().spans)
    local.owner.call("DELETE", PATH)
    local.owner.send_spans(build_simple_turn(minute=24 * 60).spans)
    assert [row["turn_index"] for row in local.owner.get_rows()] == [0]


def test_expiry_erases_text_from_files(local: AppHarness, receiver: MockReceiver) -> None:
    store_marker_in_all_records(local, receiver)
    local.advance_clock(days=30.01)
    local.deployment.store.table.purge(local.clock())
    assert MARKER.encode() not in read_stored_bytes(local)


def test_turns_expire_individually_and_keep_indexes(product: AppHarness) -> None:
    owner, old = product.owner, build_simple_turn(question=MARKER)
    owner.send_spans(old.spans)
    product.advance_clock(days=20)
    owner.send_spans(
        build_simple_turn(minute=1).spans + (latest := build_simple_turn(minute=2)).spans
    )
    fork_id = owner.call("POST", f"{PATH}/fork")["conversation"]["id"]
    product.advance_clock(days=11)

    assert [row["turn_index"] for row in owner.get_rows(limit=1)] == [1, 2]
    assert (owner.get_turn(latest.id)["turn_index"], owner.get(f"{PATH}/debug-log")["total"]) == (
        2,
        2,
    )
    assert (owner.get_conversation()["turn_count"], owner.get_conversation()["tokens_used"]) == (
        2,
        2200,
    )
    assert owner.request("GET", f"{PATH}/debug-log/{old.id}").status_code == 404
    copied = owner.get(f"{build_conversation_path(fork_id)}/transcript")["messages"]
    assert [message["turn_index"] for message in copied] == [1, 1, 2, 2]

    product.advance_clock(days=20)
    assert owner.request("GET", PATH).status_code == 404
    assert owner.get("/agents")["agents"] == owner.get("/agents/support/turns")["turns"] == []
    owner.send_spans(old.spans)
    assert [(row["id"], row["turn_index"]) for row in owner.get_rows()] == [(old.id, 0)]
