"""Findings that compare a short conversation with the agent's similar turns."""

import random
from collections import Counter
from typing import Any

import pytest

from tests.support.client import ApiClient, build_conversation_path
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder

TURNS_PATH, STATS_PATH = "/agents/support/turns", "/agents/support/stats"
KINDS = ("slow_prep", "slow_graph", "cost_spike", "weak_retrieval", "context_growth")


def build_turn_spans(
    conversation: str,
    minute: float = 0,
    *,
    prep: int = 100,
    tool: tuple[str, int] = ("lookup", 100),
    tokens: int = 1000,
    score: float = 0.9,
) -> list[Any]:
    trace, answer_ms = TraceBuilder(conversation, minute), prep + 2000
    trace.add_retrieval([("faq.md", 0, score, "Yes.")], 0, prep)
    trace.add_model_call(prep, answer_ms, (tokens, 50))
    trace.add_tool_call(tool[0], answer_ms, answer_ms + tool[1])
    trace.add_agent(end=answer_ms + tool[1])
    return trace.spans


def get_findings(client: ApiClient, conversation: str) -> list[Any]:
    return client.get(f"{build_conversation_path(conversation)}/findings")["findings"]  # type: ignore[no-any-return]


def test_single_turn_is_compared_with_later_similar_turns(product: AppHarness) -> None:
    owner = product.owner
    owner.send_spans(
        build_turn_spans("slow", tool=("lookup", 1900))
        + build_turn_spans("heavy", tool=("report", 9000))
    )
    assert get_findings(owner, "slow") == []
    owner.send_spans(
        [span for number in range(12) for span in build_turn_spans(f"c{number}", number)]
    )

    assert [(item["message"], item["culprit"]) for item in get_findings(owner, "slow")] == [
        (
            "Turn 0 spent 3,900 ms in the graph against a usual 2,100 ms for turns like it;"
            " lookup took 1,900 ms.",
            "lookup",
        )
    ]
    assert get_findings(owner, "heavy") == []
    (result,) = owner.get(TURNS_PATH, finding="slow_graph")["turns"]
    assert (result["conversation_id"], result["findings"]) == ("slow", ["slow_graph"])


def test_price_change_creates_no_cost_spike(local: AppHarness) -> None:
    owner = local.owner
    owner.send_spans([span for number in range(12) for span in build_turn_spans(f"c{number}")])
    owner.send_spans(build_turn_spans("dear", tokens=9000))
    assert owner.get(TURNS_PATH, finding="cost_spike")["total"] == 1
    price = {"input_usd_per_mtok": 250, "output_usd_per_mtok": 1000}
    owner.call("PATCH", "/agents/support/settings", {"models": {"gpt-4o": price}})

    assert get_findings(owner, "c1") == []
    assert owner.get(TURNS_PATH, finding="cost_spike")["total"] == 1
    assert [item["culprit"] for item in get_findings(owner, "dear")] == ["gpt-4o"]


@pytest.mark.parametrize("seed", range(2))
def test_search_and_stats_match_conversation_findings(local: AppHarness, seed: int) -> None:
    rng, owner, turns = random.Random(seed), local.owner, []

    def sample_around(usual: int) -> int:
        return int(usual * rng.lognormvariate(0, 0.2) * rng.choice([1] * 12 + [3, 9, 40]))

    for number in range(50):
        growth_index = rng.choice([3, 4, 6, 99])
        for index in range(rng.choice([1, 1, 2, 4, 5, 6, 9])):
            turns.append(
                build_turn_spans(
                    f"c{number}",
                    index * 400 - 4000,
                    prep=sample_around(100),
                    tool=(rng.choice("ab"), sample_around(200)),
                    tokens=sample_around(1000) * (12 if index >= growth_index else 1),
                    score=80 / sample_around(100),
                )
            )
    rng.shuffle(turns)
    for start in range(0, len(turns), 70):
        owner.send_spans([span for spans in turns[start : start + 70] for span in spans])
        groups = owner.get(STATS_PATH, group_by="finding")["groups"]

    expected = {(f["turn_id"], f["kind"]) for n in range(50) for f in get_findings(owner, f"c{n}")}
    assert {kind for _, kind in expected} == set(KINDS)
    assert {g["key"]["finding"]: g["turns"] for g in groups} == Counter(
        kind for _, kind in expected
    )
    rows = owner.get_all_pages(TURNS_PATH, "turns", limit=40)
    assert {(row["id"], kind) for row in rows for kind in row["findings"]} == expected
    since = rows[len(rows) // 2]["created_at"]
    late = {row["id"] for row in rows if row["created_at"] >= since}
    for kind in KINDS:
        result = owner.get_all_pages(TURNS_PATH, "turns", finding=kind, since=since)
        assert {row["id"] for row in result} == {name for name, k in expected if k == kind} & late
