"""Tests the token counts, costs and durations of turns."""

from datetime import UTC, datetime
from typing import Any

import genai_prices
import pytest

from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_simple_turn, encode_request


def ingest_row(product: AppHarness, trace: TraceBuilder) -> Any:
    product.owner.send_spans(trace.spans)
    return next(row for row in product.owner.get_rows() if row["id"] == trace.id)


def compute_list_price(
    trace: TraceBuilder, model: str, provider: str | None = None, **usage: int
) -> Any:
    timestamp = datetime.fromtimestamp(trace.start_ns / 1e9, UTC)
    price = genai_prices.calc_price(
        genai_prices.Usage(**usage), model, provider_id=provider, genai_request_timestamp=timestamp
    )
    return pytest.approx(float(price.total_price) * 100, abs=1e-6)


@pytest.mark.parametrize(
    ("kind", "agent", "model", "inputs", "outputs"),
    [
        (
            "gen_ai.operation.name",
            "invoke_agent",
            "chat",
            "gen_ai.usage.input_tokens",
            "gen_ai.usage.output_tokens",
        ),
        (
            "openinference.span.kind",
            "AGENT",
            "LLM",
            "llm.token_count.prompt",
            "llm.token_count.completion",
        ),
    ],
)
def test_agents_total_is_not_added_to_its_calls(
    product: AppHarness, kind: str, agent: str, model: str, inputs: str, outputs: str
) -> None:
    trace = TraceBuilder()
    trace.add_span(
        "agent",
        0,
        50,
        {kind: agent, inputs: 113, outputs: 11, "session.id": "conv"},
        parent=b"",
        span_id=trace.root_id,
    )
    trace.add_span("one", 1, 20, {kind: model, inputs: 56, outputs: 5})
    trace.add_span("two", 21, 40, {kind: model, inputs: 57, outputs: 6})
    for span in [*trace.spans, trace.spans[1]]:
        product.owner.send_spans([span])
    assert (
        ingest_row(product, trace)["tokens_used"]
        == product.owner.get_conversation()["tokens_used"]
        == 124
    )


def test_usage_on_agent_alone_counts(local: AppHarness) -> None:
    trace = TraceBuilder()
    trace.add_agent(
        attributes={
            "gen_ai.usage.input_tokens": 1000,
            "gen_ai.usage.output_tokens": 100,
            "gen_ai.request.model": "gpt-4o",
        }
    )
    row = ingest_row(local, trace)
    assert (row["tokens_used"], row["model"]) == (1100, "gpt-4o")
    assert row["cost_cents"] == compute_list_price(
        trace, "gpt-4o", input_tokens=1000, output_tokens=100
    )


def test_call_that_two_instrumentations_record_counts_once(local: AppHarness) -> None:
    trace = TraceBuilder()
    outer = trace.add_model_call(100, 300, attributes={"operation.cost": 0.5})
    trace.add_model_call(110, 290, parent=outer)
    sibling = trace.add_model_call(400, 600, (70, 7))
    duplicate = trace.add_model_call(401, 599, (70, 7))
    trace.add_agent()
    local.owner.send_spans(encode_request([duplicate], scope="another"))
    trace.spans.remove(duplicate)
    row = ingest_row(local, trace)
    assert (row["tokens_used"], row["model_ms"]) == (1177, 400)
    steps = {step["id"]: step for step in local.owner.get_turn(trace.id)["steps"]}
    assert sum(step["cost_cents"] or 0 for step in steps.values()) == pytest.approx(
        row["cost_cents"]
    )
    assert row["cost_cents"] == pytest.approx(50 + steps[sibling.span_id.hex()]["cost_cents"])


def test_identical_parallel_calls_each_count(local: AppHarness) -> None:
    trace = TraceBuilder()
    trace.add_model_call(), trace.add_model_call(), trace.add_agent()
    assert ingest_row(local, trace)["tokens_used"] == 2200


@pytest.mark.parametrize(
    ("read", "written"),
    [
        ("gen_ai.usage.cache_read_tokens", "gen_ai.usage.cache_write_tokens"),
        ("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_creation.input_tokens"),
        ("gen_ai.usage.cache_read_input_tokens", "gen_ai.usage.cache_creation_input_tokens"),
        ("llm.token_count.prompt_details.cache_read", "llm.token_count.prompt_details.cache_write"),
    ],
)
@pytest.mark.parametrize("stated_input", [130_213, 5], ids=["inside", "beside"])
def test_cached_tokens_have_their_own_prices(
    local: AppHarness, read: str, written: str, stated_input: int
) -> None:
    trace = TraceBuilder()
    trace.add_model_call(
        tokens=(stated_input, 40), name="claude-sonnet-4", attributes={read: 128_955, written: 1253}
    )
    trace.add_agent()
    row = ingest_row(local, trace)
    assert row["input_tokens"] == 130_213
    assert row["cost_cents"] == compute_list_price(
        trace,
        "claude-sonnet-4",
        input_tokens=130_213,
        output_tokens=40,
        cache_read_tokens=128_955,
        cache_write_tokens=1253,
    )


@pytest.mark.parametrize(("model", "stated"), [("gemini-2.5-flash", 20), ("o4-mini", 120)])
def test_reasoning_is_priced_as_output_once(local: AppHarness, model: str, stated: int) -> None:
    trace = TraceBuilder()
    trace.add_model_call(
        tokens=(10, stated), name=model, attributes={"gen_ai.usage.reasoning.output_tokens": 100}
    )
    trace.add_agent()
    row = ingest_row(local, trace)
    assert row["output_tokens"] == 120
    assert row["cost_cents"] == compute_list_price(trace, model, input_tokens=10, output_tokens=120)


@pytest.mark.parametrize(
    ("sent", "listed", "provider"),
    [
        ("openai/gpt-4o-mini", "gpt-4o-mini", None),
        ("openai:gpt-4o-mini", "gpt-4o-mini", None),
        ("gpt-4o-2024-08-06", "gpt-4o", None),
        ("models/gemini-2.5-pro", "gemini-2.5-pro", None),
        ("claude-sonnet-4-5", "claude-sonnet-4-5", None),
        ("deepseek-chat", "deepseek-chat", None),
        (
            "us.anthropic.claude-sonnet-4-20250514-v1:0",
            "us.anthropic.claude-sonnet-4-20250514-v1:0",
            "aws",
        ),
        ("bedrock/us.amazon.nova-lite-v1:0", "us.amazon.nova-lite-v1:0", "aws"),
    ],
)
@pytest.mark.parametrize("inputs", [900, 300_000], ids=["short", "long-context tier"])
def test_price_matches_genai_prices_calculation(
    local: AppHarness, sent: str, listed: str, provider: str | None, inputs: int
) -> None:
    trace = TraceBuilder()
    trace.add_model_call(0, 10, (inputs, 77), sent), trace.add_agent()
    assert ingest_row(local, trace)["cost_cents"] == compute_list_price(
        trace, listed, provider, input_tokens=inputs, output_tokens=77
    )


def test_unknown_model_costs_null_until_it_is_priced(product: AppHarness) -> None:
    trace = TraceBuilder()
    trace.add_model_call(name="house-7b"), trace.add_tool_call("search_web"), trace.add_agent()
    row, owner = ingest_row(product, trace), product.owner
    assert (row["cost_cents"], row["unpriced_models"], owner.get_conversation()["cost_cents"]) == (
        None,
        ["house-7b"],
        None,
    )

    prices = {
        "models": {"house-7b": {"input_usd_per_mtok": 10, "output_usd_per_mtok": 20}},
        "tools": {"search_web": {"price_cents": 3.3}},
    }
    owner.call("PATCH", "/agents/support/settings", prices)
    turn = owner.get_turn(trace.id)
    views = [
        owner.get_rows()[0],
        turn,
        owner.get_conversation(),
        owner.get("/agents/support/turns", min_cost_cents=4)["turns"][0],
    ]
    assert [(view["cost_cents"], view["unpriced_models"]) for view in views] == [(4.5, [])] * 4
    assert turn["tool_calls"][0]["cost_cents"] == 3.3


def test_reported_cost_overrides_settings(local: AppHarness) -> None:
    local.owner.call(
        "PATCH",
        "/agents/support/settings",
        {"models": {"gpt-4o": {"input_usd_per_mtok": 1, "output_usd_per_mtok": 1}}},
    )
    trace = TraceBuilder()
    trace.add_model_call(attributes={"llm.cost.total": 0.02}), trace.add_agent()
    assert ingest_row(local, trace)["cost_cents"] == 2


def test_missing_usage_is_null_and_embeddings_are_excluded(local: AppHarness) -> None:
    trace = TraceBuilder()
    trace.add_span(
        "embed",
        0,
        9,
        {
            "gen_ai.operation.name": "embeddings",
            "gen_ai.request.model": "text-embedding-3-small",
            "gen_ai.usage.input_tokens": 9,
        },
    )
    trace.add_agent()
    row = ingest_row(local, trace)
    assert (row["tokens_used"], row["cost_cents"], row["model"]) == (None, None, None)


def test_nested_and_parallel_time_counts_once(local: AppHarness) -> None:
    trace = TraceBuilder()
    trace.add_retrieval([("a.pdf", 1, 0.9, "text")], 10, 600)
    trace.add_model_call(612, 1000)
    search = trace.add_tool_call("search", 1000, 1300)
    trace.add_retrieval([], 1100, 1200, parent=search)
    trace.add_tool_call("stock", 1250, 1400)
    trace.add_model_call(1400, 1840, (5, 5))
    trace.add_agent(end=1840)
    row = ingest_row(local, trace)
    names = ("latency", "prep_latency", "graph_latency", "retrieval", "model", "tool")
    assert [row[f"{name}_ms"] for name in names] == [1840, 612, 1228, 690, 828, 300]


def test_callback_cost_takes_precedence_and_is_idempotent(product: AppHarness) -> None:
    early, late, owner = build_simple_turn(), build_simple_turn(minute=1), product.owner

    def report(event_id: str, trace: TraceBuilder, cents: float) -> None:
        event = {
            "event_id": event_id,
            "conversation_id": "conv",
            "turn_id": trace.id,
            "cost_cents": cents,
        }
        owner.call("POST", "/agents/support/usage-callback", event)

    report("before-its-turn", early, 2)
    assert owner.get("/agents")["agents"] == []
    owner.send_spans(early.spans + late.spans)
    estimate = owner.get_rows()[1]["cost_cents"]
    report("second", early, 0.5), report("second", early, 0.5)
    assert [(row["cost_cents"], row["settled_cost_cents"]) for row in owner.get_rows()] == [
        (estimate, 2.5),
        (estimate, None),
    ]
    assert owner.get_conversation()["cost_cents"] == pytest.approx(2.5 + estimate)


@pytest.mark.parametrize(
    ("patch", "field"),
    [
        ({"tools": {"x": {"price_cents": -1}}}, "tools.x.price_cents"),
        ({"tools": {"x": {"price": 1}}}, "tools.x.price"),
        ({"models": {"m": {"input_usd_per_mtok": 1}}}, "models.m.output_usd_per_mtok"),
        ({"knowledge_base_url": "javascript:alert({documentId})"}, "knowledge_base_url"),
        ({"knowledge_base_url": "https://kb.example/{docId}"}, "knowledge_base_url"),
        ({"webhook_url": "ftp://example.com"}, "webhook_url"),
    ],
)
def test_invalid_setting_is_rejected_by_name(local: AppHarness, patch: Any, field: str) -> None:
    response = local.owner.request("PATCH", "/agents/support/settings", json=patch)
    assert (response.status_code, response.json()["detail"].partition(":")[0]) == (422, field)


def test_settings_merge_and_link_hits(product: AppHarness) -> None:
    owner, path = product.owner, "/agents/support/settings"
    owner.call("PATCH", path, {"tools": {"a": {"price_cents": 1}, "b": {"price_cents": 2}}})
    link = "https://kb.example/{documentId}#{chunkIndex}"
    assert owner.call(
        "PATCH",
        path,
        {"tools": {"a": {"requires_approval": True}, "b": None}, "knowledge_base_url": link},
    ) == {
        "knowledge_base_url": link,
        "webhook_url": None,
        "tools": {"a": {"price_cents": 1, "requires_approval": True}},
        "models": {},
    }
    trace = TraceBuilder()
    trace.add_retrieval([("a b/c", 4, 0.9, "text")]), trace.add_agent()
    owner.send_spans(trace.spans)
    assert owner.get_turn(trace.id)["retrievals"][0]["url"] == "https://kb.example/doc-a%20b%2Fc#4"


@pytest.mark.parametrize(("start", "end", "output"), [(110, 690, 99), (10, 90, 100)])
def test_provider_span_of_streamed_call_counts_once(
    local: AppHarness, start: int, end: int, output: int
) -> None:
    trace, response = TraceBuilder(), {"gen_ai.response.id": "msg_1"}
    answer = {"gen_ai.output.messages": [{"role": "assistant", "content": "On its way."}]}
    trace.add_model_call(attributes=response | answer)
    trace.add_agent(answer=None)
    provider_span = trace.add_model_call(start, end, (1000, output), attributes=response)
    local.owner.send_spans(trace.spans[:-1])
    local.owner.send_spans(encode_request([provider_span], scope="anthropic"))
    turn = local.owner.get_turn(trace.id)
    assert (turn["tokens_used"], turn["assistant_response"]) == (1100, "On its way.")
