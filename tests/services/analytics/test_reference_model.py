"""Every count and sum equals the traffic generator's ground truth.

`TRAFFIC_SEED` sets the seed, and `TRAFFIC_CONVERSATIONS` the number of conversations.
"""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from statistics import quantiles
from typing import Any

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.aws.support.lambdas import run_lambdas_on_moto
from tests.support.client import ApiClient, build_conversation_path
from tests.support.product import run_in_process

SHARED_DIRECTORY = Path(__file__).resolve().parents[4] / "shared"
SEED = int(os.environ.get("TRAFFIC_SEED", "1"))
TURNS_PATH, STATS_PATH = "/agents/support/turns", "/agents/support/stats"

pytestmark = pytest.mark.skipif(
    not (SHARED_DIRECTORY / "traffic.py").exists(), reason="needs ../shared"
)

Plan = Any
Prices = dict[str, tuple[float, float, float]]  # USD per million input, cached and output tokens


@pytest.fixture
def traffic(monkeypatch: pytest.MonkeyPatch) -> Any:
    monkeypatch.syspath_prepend(SHARED_DIRECTORY)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return import_module("traffic")


@dataclass
class Host:
    owner: ApiClient
    conversations: int  # the default; moto's query time grows with it
    settle: Callable[[], None]  # runs the host's background work


@pytest.fixture(params=["sqlite", "aws"])
def host(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Host]:
    if request.param == "sqlite":
        with run_in_process("sqlite", tmp_path) as product:
            yield Host(product.owner, 150, product.run_jobs)
        return

    def settle() -> None:
        lambdas.invoke_indexer()
        lambdas.invoke("schedule", {})
        assert lambdas.drain_queue("TURNLOG_HOUSEKEEPING_QUEUE", "housekeeping") == []
        assert lambdas.drain_queue("TURNLOG_INDEX_QUEUE", "index_worker") == []
        lambdas.invoke_indexer()

    with run_lambdas_on_moto() as lambdas:
        yield Host(lambdas.owner, 25, settle)


def format_start_time(plan: Plan, time_format: str = "%Y-%m-%dT%H:%M:%SZ") -> str:
    return datetime.fromtimestamp(plan.start_ns // 10**9, UTC).strftime(time_format)


DIMENSIONS: dict[str, Callable[[Plan], Iterable[str | None]]] = {
    "time": lambda plan: [format_start_time(plan, "%Y-%m-%dT00:00:00Z")],
    "release": lambda plan: [plan.release],
    "environment": lambda plan: [plan.environment],
    "prompt_version": lambda plan: [plan.prompt_version],
    "model": lambda plan: [plan.model],
    "tool": lambda plan: [plan.tool] if plan.tool else [],
    "document": lambda plan: {plan.document, plan.topic.document, plan.guide},
    "user": lambda plan: [plan.user],
    "tag": lambda plan: [plan.channel],
    "status": lambda plan: ["failed" if plan.failure else "succeeded"],
    "feedback": lambda plan: [plan.feedback],
    "meta.plan": lambda plan: [plan.plan],
}


def compute_expected_metrics(
    plans: Sequence[Plan], prices: Prices, by: Sequence[str] = ()
) -> dict[str, Any]:
    def count_tokens(plan: Plan) -> list[int]:
        item = plan.input_tokens, int(plan.input_tokens * plan.cached_share), plan.output_tokens
        return [0 if "tool" in by and "model" not in by else n * plan.model_calls for n in item]

    def compute_cents(plan: Plan) -> float:
        (input_tokens, cached, output), rates = count_tokens(plan), prices[plan.model]
        return ((input_tokens - cached) * rates[0] + cached * rates[1] + output * rates[2]) / 10_000

    sums = [sum(count_tokens(plan)[part] for plan in plans) for part in range(3)]
    expected = {
        "turns": len(plans),
        "conversations": len({plan.conversation for plan in plans}),
        "users": len({plan.user for plan in plans}),
        "failed": sum(bool(plan.failure) for plan in plans),
        "tool_calls": sum(plan.tool_calls for plan in plans),
        "tool_errors": sum(plan.tool_calls for plan in plans if plan.tool_error),
        **dict(zip(("input_tokens", "cached_input_tokens", "output_tokens"), sums, strict=True)),
        "cost_cents": pytest.approx(sum(map(compute_cents, plans)), abs=1e-4),
        "feedback_up": sum(plan.feedback == "up" for plan in plans),
        "feedback_down": sum(plan.feedback == "down" for plan in plans),
    }
    if len(plans) > 1:
        percentiles = quantiles([plan.latency_ms for plan in plans], n=20, method="inclusive")
        expected["latency_p50_ms"] = pytest.approx(percentiles[9], rel=0.02)
        expected["latency_p95_ms"] = pytest.approx(percentiles[18], rel=0.02)
    return expected


def assert_metrics(group: dict[str, Any], expected: dict[str, Any], query: object) -> None:
    group["cost_cents"] = group["cost_cents"] or 0
    assert {name: group[name] for name in expected} == expected, (query, group["key"])


def build_filter_cases(
    plans: Sequence[Plan],
) -> list[tuple[dict[str, Any], Callable[[Plan], object]]]:
    rotated = [*plans[len(plans) // 2 :], *plans[: len(plans) // 2]]
    sample_plan = max(rotated, key=lambda plan: (bool(plan.tool), bool(plan.feedback)))
    cases: list[tuple[dict[str, Any], Callable[[Plan], object]]] = [
        ({}, lambda p: True),
        (
            {"since": format_start_time(sample_plan)},
            lambda p: format_start_time(p) >= format_start_time(sample_plan),
        ),
        (
            {"until": format_start_time(sample_plan)},
            lambda p: format_start_time(p) < format_start_time(sample_plan),
        ),
        (
            {"min_latency_ms": sample_plan.latency_ms},
            lambda p: p.latency_ms >= sample_plan.latency_ms,
        ),
        ({"finding": "tool_error"}, lambda p: p.tool_error),
        ({"missing": "tool"}, lambda p: not p.tool),
        ({"id": sample_plan.conversation}, lambda p: p.conversation == sample_plan.conversation),
        ({"q": "RETURN"}, lambda p: "return" in p.question.lower()),
        ({"text": "30  days ", "in": "answer"}, lambda p: "30 days" in (p.answer or "")),
        ({"text": "accepted within 30 days"}, lambda p: "30 days" in p.fact),
        ({"text": "carrier node"}, lambda p: "carrier node" in (p.tool_error or "")),
        (
            {"text": sample_plan.ref},
            lambda p: p.ref == sample_plan.ref and (p.tool or p.ref in p.question),
        ),
        ({"document": "returns.md", "chunk": 0}, lambda p: p.document == "returns.md"),
        (
            {"tag": ["ios", "web"], "release": "1.5.0"},
            lambda p: p.channel != "android" and p.release == "1.5.0",
        ),
    ]

    def build_case(name: str) -> tuple[dict[str, Any], Callable[[Plan], object]]:
        values = (
            item
            for plan in [sample_plan, *plans]
            for item in sorted(filter(None, DIMENSIONS[name](plan)))
        )
        value = next(values, "up")  # only feedback can be missing from every turn
        return {name: value}, lambda plan: value in DIMENSIONS[name](plan)

    return cases + [build_case(name) for name in DIMENSIONS if name != "time"]


def assert_matches_reference(client: ApiClient, plans: Sequence[Plan], prices: Prices) -> None:
    pairs = [("time", "release"), ("tool", "environment"), ("tag", "model"), ("model", "tool")]
    for by in [*((name,) for name in DIMENSIONS), *pairs]:
        members = defaultdict(list)
        for plan in plans:
            for first in DIMENSIONS[by[0]](plan):
                for rest in DIMENSIONS[by[1]](plan) if by[1:] else [None]:
                    members[(first, rest)[: len(by)]].append(plan)
        answer = client.get(STATS_PATH, group_by=",".join(by), limit=10_000)
        groups = {tuple(group["key"].values()): group for group in answer["groups"]}
        assert (answer["pending"], groups.keys()) == (0, members.keys()), by
        for key, group in groups.items():
            assert_metrics(group, compute_expected_metrics(members[key], prices, by), by)
    for query, predicate in build_filter_cases(plans):
        matching = sorted(filter(predicate, plans), key=lambda plan: -plan.start_ns)
        assert_metrics(
            client.get(STATS_PATH, **query)["groups"][0],
            compute_expected_metrics(matching, prices),
            query,
        )
        page = client.get(TURNS_PATH, **query, limit=5)
        assert page["total"] == len(matching), query
        assert [row["id"] for row in page["turns"]] == [plan.id for plan in matching[:5]], query


def split_request(body: bytes) -> tuple[bytes, bytes]:
    """Split the spans of `body` into two requests, ignoring turn boundaries."""
    parts = [ExportTraceServiceRequest.FromString(body) for _ in range(2)]
    for number, part in enumerate(parts):
        for group in part.resource_spans:
            del group.scope_spans[0].spans[number::2]
    return parts[0].SerializeToString(), parts[1].SerializeToString()


def test_metrics_match_after_late_spans_repricing_deletion_and_rebuild(
    host: Host, traffic: Any
) -> None:
    owner = host.owner
    conversations = int(os.environ.get("TRAFFIC_CONVERSATIONS", host.conversations))
    plans = list(traffic.week(SEED, conversations, time.time_ns(), traffic.INCIDENTS))
    for plan in plans:
        hits = traffic.spans(plan)[0].attributes[-1].value.string_value
        plan.guide = "guide-" + hits.partition('"guide-')[2].partition('"')[0]
    prices: Prices = {"gpt-4o": (2.5, 1.25, 10), "gpt-4.1": (2, 0.5, 8)}
    split = [split_request(body) for body in traffic.requests(plans[::3])]
    for body in (
        *traffic.requests(plan for number, plan in enumerate(plans) if number % 3),
        *(early for early, _ in split),
    ):
        owner.send_spans(body)
    host.settle()
    assert owner.get(STATS_PATH)["pending"] == 0
    for _, late in split:
        owner.send_spans(late)
    host.settle()
    assert_matches_reference(owner, plans, prices)

    prices["gpt-4o"] = (7, 3, 31)
    price = {"input_usd_per_mtok": 7, "cached_input_usd_per_mtok": 3, "output_usd_per_mtok": 31}
    owner.call("PATCH", "/agents/support/settings", {"models": {"gpt-4o": price}})
    deleted = {plan.conversation for plan in plans[:: len(plans) // 8]}
    for conversation in deleted:
        owner.call("DELETE", build_conversation_path(conversation))
    plans = [plan for plan in plans if plan.conversation not in deleted]
    assert_matches_reference(owner, plans, prices)

    owner.call("POST", "/agents/support/index/rebuild")
    host.settle()
    assert_matches_reference(owner, plans, prices)
