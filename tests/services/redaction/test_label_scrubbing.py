"""Scrubbed responses omit a secret or personal value that occurs in a label."""

import pytest

from tests.services.redaction.test_conversation_secrets import SECRET, build_revealing_turn
from tests.support.incidents import PROBLEMS_PATH, build_parcel_turns, send_traces
from tests.support.product import AppHarness
from tests.support.spans import build_simple_turn

LABELS = {
    "turnlog.tags": [f"retry-{SECRET}", "billing"],
    "metadata": {"note": f"sent {SECRET}"},
    "user.id": SECRET,
}


def get_group_keys(product: AppHarness, dimension: str, *, scrub: bool) -> set[str]:
    groups = product.owner.get("/agents/support/stats", group_by=dimension, scrub=scrub)["groups"]
    return {group["key"][dimension] for group in groups} - {None}


@pytest.mark.parametrize("is_same_turn", [True, False])
def test_stats_scrub_secret_repeated_in_label(product: AppHarness, is_same_turn: bool) -> None:
    labelled = build_simple_turn(minute=1, attributes=LABELS)
    if is_same_turn:
        labelled.add_tool_call("reset", result={"password": SECRET})
    else:
        product.owner.send_spans(build_revealing_turn().spans)
    product.owner.send_spans(
        labelled.spans + build_simple_turn("other", 0, attributes=LABELS).spans
    )

    assert get_group_keys(product, "tag", scrub=True) == {"retry-[redacted]", "billing"}
    assert get_group_keys(product, "meta.note", scrub=True) == {"sent [redacted]"}
    assert get_group_keys(product, "user", scrub=True) == {"[redacted]"}
    assert get_group_keys(product, "user", scrub=False) == {SECRET}


@pytest.mark.parametrize(("user_id", "expected"), [("ana@example.com", None), ("u-17", "u-17")])
def test_member_does_not_see_redacted_user_id(
    product: AppHarness, user_id: str, expected: str | None
) -> None:
    product.owner.call("PUT", "/guardrails", {"pii": True})
    product.owner.send_spans(build_simple_turn(attributes={"user.id": user_id}).spans)
    member = product.create_client("member")
    (listed,) = member.get("/agents/support/conversations")["conversations"]
    assert (member.get_conversation()["user_id"], listed["user_id"]) == (expected, expected)
    assert product.owner.get_conversation()["user_id"] == user_id


def test_problem_detail_scrubs_secret_repeated_in_label(product: AppHarness) -> None:
    failing = [build_simple_turn(f"failing-{n}", -n, attributes=LABELS) for n in range(1, 7)]
    for trace in failing:
        trace.add_tool_call("login", arguments={"password": SECRET}, error="connection refused")
    send_traces(product.owner, build_parcel_turns(range(-20, -10)) + failing)
    (problem,) = product.owner.get(PROBLEMS_PATH)["problems"]
    path = f"{PROBLEMS_PATH}/{problem['id']}"

    assert SECRET in str(product.owner.get(path)["traits"])
    assert SECRET not in str(product.owner.get(path, scrub=True))
