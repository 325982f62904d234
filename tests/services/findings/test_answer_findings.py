"""Findings about answers: before and after the indexer, in search, and in explanations."""

from typing import Any

import pytest

from tests.support.client import build_conversation_path
from tests.support.product import AppHarness
from tests.support.sourced_turns import NEW_POLICY, OLD_POLICY, ChatBuilder, list_findings
from turnlog.services.common import storage_keys
from turnlog.services.findings import answer_findings

CONFLICT_MESSAGE = (
    "The answer says 30 days, from returns-policy.pdf chunk 4; returns.md says 14 days."
)


def send_conversation(product: AppHarness) -> ChatBuilder:
    conversation = ChatBuilder(product)
    conversation.send_turn("Window?", OLD_POLICY[3], hits=[OLD_POLICY, NEW_POLICY])
    conversation.send_turn("Hello?", "Good morning!", hits=[OLD_POLICY])
    conversation.send_turn("Fee?", "The fee is $45.")
    for _ in range(6):  # a short conversation's findings are not stored
        conversation.send_turn("Bye.", "Goodbye.")
    return conversation


def search_user_messages(product: AppHarness, **filters: Any) -> list[str]:
    return [
        row["user_message"]
        for row in product.owner.get("/agents/support/turns", **filters)["turns"]
    ]


def test_findings_are_equal_before_and_after_indexing(
    product: AppHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    send_conversation(product)
    before = list_findings(product)
    assert [message for _, _, message in before] == [
        CONFLICT_MESSAGE,
        "The answer says $45, which appears in nothing that the model was given.",
    ]
    product.run_jobs()
    assert search_user_messages(product, finding="conflicting_sources") == ["Window?"]
    assert search_user_messages(product, finding="unsourced_value") == ["Fee?"]
    assert search_user_messages(product, document="returns-policy.pdf", chunk=4, followed=True) == [
        "Window?"
    ]
    assert search_user_messages(product, document="returns-policy.pdf", followed=False) == [
        "Hello?"
    ]
    assert search_user_messages(product, document="returns.md", followed=True) == []
    monkeypatch.delattr(answer_findings, "load_attribution")  # findings come from the index
    assert list_findings(product) == before

    product.owner.call("DELETE", build_conversation_path("conv"))
    assert product.deployment.store.count(storage_keys.get_checks_range("acme", "conv")) == 0


def test_explanation_names_source_of_answer(local: AppHarness) -> None:
    path = (
        f"{build_conversation_path('conv')}/debug-log/"
        f"{send_conversation(local).traces[0].id}/explanation"
    )
    local.owner.call("POST", path)
    local.run_jobs()
    explanation = str(local.owner.get(path))
    assert "The answer was based on returns-policy.pdf chunk 4." in explanation
    assert CONFLICT_MESSAGE in explanation
