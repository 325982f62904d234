"""True and false positives of findings."""

import random
from collections.abc import Callable
from typing import Any

from benchmarks import workload
from tests.support.client import build_conversation_path
from tests.support.product import AppHarness
from tests.support.spans import BASE_NS, TraceBuilder


def get_findings(product: AppHarness, name: str = "conv") -> list[Any]:
    return product.owner.get(f"{build_conversation_path(name)}/findings")["findings"]


def send_turns(
    product: AppHarness, turns: int, fill: Callable[[TraceBuilder, int], object], name: str = "conv"
) -> None:
    traces = [TraceBuilder(name, minute) for minute in range(turns)]
    for index, trace in enumerate(traces):
        fill(trace, index)
        trace.add_agent(
            end=max(span.end_time_unix_nano - trace.start_ns for span in trace.spans) / 1e6
        )
    product.owner.send_spans([span for trace in traces for span in trace.spans])


def test_only_injected_faults_are_found(local: AppHarness) -> None:
    for seed in range(10):
        for body in workload.encode_batches(
            workload.generate_conversation(seed, f"conv{seed}", 60, BASE_NS)
        ):
            local.owner.send_spans(body)
        # The workload's ids and numbers are random, so they correctly have no source.
        result = [f for f in get_findings(local, f"conv{seed}") if f["kind"] != "unsourced_value"]
        assert [(f["turn_index"], f["kind"], f["culprit"]) for f in result] == [
            (11, "slow_prep", "returns-policy.pdf"),
            (11, "slow_graph", "gpt-4o"),
            (12, "cost_spike", "search_web"),
        ]
    assert result[2]["message"].startswith("Turn 12 cost 3.")
    assert result[2]["message"].endswith("; search_web accounts for 3.30¢.")


def test_noisy_ordinary_conversations_raise_few_findings(local: AppHarness) -> None:
    rng = random.Random(1)

    def fill_ordinary_turn(trace: TraceBuilder, index: int) -> None:
        clock = rng.lognormvariate(4.8, 0.4)
        trace.add_retrieval([("guide.pdf", 1, rng.uniform(0.55, 0.9), "text")], 0, clock)
        for _ in range(rng.choice([1, 1, 1, 2, 2, 3])):
            trace.add_model_call(
                clock,
                clock := clock + rng.lognormvariate(6.3, 0.4),
                (600 + 90 * index, rng.randint(20, 300)),
            )

    for number in range(10):
        send_turns(local, 30, fill_ordinary_turn, f"conv{number}")
    assert sum(len(get_findings(local, f"conv{number}")) for number in range(10)) <= 6


def test_each_other_finding_kind_names_its_cause(product: AppHarness) -> None:
    def fill_faulty_turn(trace: TraceBuilder, index: int) -> None:
        trace.add_retrieval([("faq.md", 1, 0.2 if index == 3 else 0.85, "text")])
        trace.add_model_call(tokens=(9000 if index >= 7 else 1000, 10), name="house-7b")
        if index == 1:
            trace.add_tool_call("refund", error="declined")
        for _ in range(3 * (index == 2)):
            trace.add_tool_call("poll", arguments={"job": 1})

    send_turns(product, 10, fill_faulty_turn)
    assert [(f["turn_index"], f["kind"], f["culprit"]) for f in get_findings(product)] == [
        (1, "tool_error", "refund"),
        (2, "tool_loop", "poll"),
        (3, "weak_retrieval", "faq.md"),
        (7, "context_growth", "house-7b"),
    ]


def test_tool_price_set_later_explains_spike(local: AppHarness) -> None:
    send_turns(
        local,
        8,
        lambda trace, index: (
            trace.add_model_call(),
            trace.add_tool_call("search_web" if index == 5 else "stock"),
        ),
    )
    assert get_findings(local) == []
    local.owner.call(
        "PATCH", "/agents/support/settings", {"tools": {"search_web": {"price_cents": 3.3}}}
    )
    assert [(f["turn_index"], f["culprit"], f["culprit_kind"]) for f in get_findings(local)] == [
        (5, "search_web", "tool")
    ]
