"""The analytics index stays consistent with the table."""

import random
from collections import Counter
from contextlib import suppress
from datetime import datetime
from statistics import median
from typing import Any
from zoneinfo import ZoneInfo

import pytest

from tests.support.client import ApiClient, build_conversation_path
from tests.support.product import AppHarness
from tests.support.residue import read_stored_bytes
from tests.support.spans import TraceBuilder, build_simple_turn
from turnlog.errors import Unavailable
from turnlog.services.analytics import segments
from turnlog.services.analytics.manifest import build_file_path, load_day_manifests
from turnlog.services.common.context import Context
from turnlog.services.common.jobs import LEASE_SECONDS
from turnlog.services.common.roles import create_system_caller

TURNS_PATH, STATS_PATH = "/agents/support/turns", "/agents/support/stats"


def generate_traffic(seed: int, turns: int) -> list[TraceBuilder]:
    rng, traces = random.Random(seed), []
    for _ in range(turns):
        trace = TraceBuilder(f"c{rng.randrange(turns // 2 + 1)}", -rng.uniform(0, 3000))
        for number in range(rng.randint(1, 2)):
            tokens = (rng.randint(100, 900), rng.randint(1, 90))
            trace.add_model_call(
                100 * number + 1, 100 * number + 90, tokens, rng.choice(["gpt-4o", "mine"])
            )
        if rng.random() < 0.6:
            trace.add_tool_call(
                rng.choice(["a", "b"]), error="down" if rng.random() < 0.3 else None
            )
        labels = {
            "user.id": f"u{rng.randrange(5)}",
            "metadata": {"plan": rng.choice(["free", "pro"])},
        }
        trace.add_agent(
            end=rng.randint(800, 3000),
            attributes=labels,
            error="no" if rng.random() < 0.2 else None,
        )
        traces.append(trace)
    return traces


def collect_spans(traces: list[TraceBuilder]) -> list[Any]:
    return [span for trace in traces for span in trace.spans]


def list_table_rows(client: ApiClient) -> list[Any]:
    conversations = client.get_all_pages("/agents/support/conversations", "conversations")
    return [row for conversation in conversations for row in client.get_rows(conversation["id"])]


def assert_index_matches_table(client: ApiClient) -> None:
    rows, answer = list_table_rows(client), client.get(STATS_PATH, group_by="user")
    assert answer["pending"] == 0
    assert {group["key"]["user"] for group in answer["groups"]} == {row["user_id"] for row in rows}
    for group in answer["groups"]:
        user_rows = [row for row in rows if row["user_id"] == group["key"]["user"]]
        expected = {
            "turns": len(user_rows),
            "conversations": len({row["conversation_id"] for row in user_rows}),
            "failed": sum(row["status"] == "failed" for row in user_rows),
            "tool_calls": sum(row["tool_call_count"] for row in user_rows),
            "tool_errors": sum(row["tool_error_count"] for row in user_rows),
            "input_tokens": sum(row["input_tokens"] or 0 for row in user_rows),
            "unpriced_turns": sum(bool(row["unpriced_models"]) for row in user_rows),
            "latency_p50_ms": median(row["latency_ms"] for row in user_rows),
        }
        assert {name: group[name] for name in expected} == expected
        assert (group["cost_cents"] or 0) == pytest.approx(
            sum(row["cost_cents"] or 0 for row in user_rows)
        )
    result = client.get_all_pages(TURNS_PATH, "turns", limit=17)
    newest_first = sorted(rows, key=lambda row: row["created_at"], reverse=True)
    assert [{name: row[name] for name in rows[0]} for row in result] == newest_first


def test_index_matches_table_after_late_spans_repricing_deletion_and_rebuild(
    product: AppHarness,
) -> None:
    owner, traces = product.owner, generate_traffic(1, 16)
    owner.send_spans([trace.spans[0] for trace in traces[:8]] + collect_spans(traces[8:]))
    assert owner.get(TURNS_PATH)["total"] == 16
    owner.send_spans(collect_spans(traces[:8]))
    assert_index_matches_table(owner)

    price = {"input_usd_per_mtok": 3, "output_usd_per_mtok": 7}
    owner.call(
        "PATCH",
        "/agents/support/settings",
        {"models": {"mine": price}, "tools": {"a": {"price_cents": 2}}},
    )
    owner.call("DELETE", build_conversation_path(traces[0].conversation))
    assert_index_matches_table(owner)

    owner.call("POST", "/agents/support/index/rebuild")
    assert owner.get(STATS_PATH)["pending"] > 0
    product.run_jobs()
    assert_index_matches_table(owner)


@pytest.mark.parametrize("seed", range(3))
def test_crash_at_any_point_neither_loses_nor_duplicates_turns(
    local: AppHarness, monkeypatch: pytest.MonkeyPatch, seed: int
) -> None:
    rng, spans, deployment = (
        random.Random(seed),
        collect_spans(generate_traffic(seed, 20)),
        local.deployment,
    )
    rng.shuffle(spans)

    def inject_crashes(call: Any) -> Any:
        def wrapper(*arguments: Any) -> Any:
            result = None if (draw := rng.random()) < 0.04 else call(*arguments)
            if draw < 0.08:
                raise Unavailable("The process stopped here.")
            return result

        return wrapper

    for offset in range(0, len(spans), 6):
        local.owner.send_spans(spans[offset : offset + 6])
        with monkeypatch.context() as patch, suppress(Unavailable):
            for target, name in (
                (deployment.store.table, "commit"),
                (deployment.files, "write"),
                (deployment.files, "delete"),
            ):
                patch.setattr(target, name, inject_crashes(getattr(target, name)))
            deployment.feed.drain_changes("acme", 5)
            local.advance_clock(seconds=rng.choice([0, 0, LEASE_SECONDS + 1]))
            local.run_jobs()
    assert_index_matches_table(local.owner)

    for _ in range(3):
        local.advance_clock(seconds=3600)
        local.run_jobs()
    assert_index_matches_table(local.owner)
    assert {
        str(p.relative_to(local.data_directory)) for p in local.data_directory.rglob("*.parquet")
    } == set(list_index_files(local))


def list_index_files(product: AppHarness) -> list[str]:
    context = Context(product.deployment, create_system_caller("acme", "test"))
    return [
        build_file_path(context, day, segment.name, kind)
        for day in load_day_manifests(context, "support")
        for segment in day.segments
        for kind in segment.checksums
    ]


@pytest.mark.parametrize("content", [None, b"", b"PAR1 not what it was PAR1"])
def test_missing_or_corrupt_file_is_rebuilt(product: AppHarness, content: bytes | None) -> None:
    product.owner.send_spans(collect_spans(generate_traffic(2, 6)))
    product.owner.get(STATS_PATH)
    files, name = product.deployment.files, list_index_files(product)[0]
    files.delete([name])
    if content is not None:
        files.write(name, [content])

    assert product.owner.get(STATS_PATH)["pending"] > 0
    product.run_jobs()
    assert_index_matches_table(product.owner)


def test_deleted_turn_is_hidden_immediately_and_then_erased(product: AppHarness) -> None:
    owner, feed = product.owner, product.deployment.feed
    owner.send_spans(
        build_simple_turn("gone", question="Zebra stripes").spans + build_simple_turn("kept").spans
    )
    assert owner.get(TURNS_PATH, text="zebra")["total"] == 1
    assert b"Zebra" in read_stored_bytes(product)
    owner.call("DELETE", build_conversation_path("gone"))
    feed.drain_changes, catch_up = lambda *_: None, feed.drain_changes
    assert (
        owner.get(TURNS_PATH, text="zebra")["total"],
        owner.get(STATS_PATH)["groups"][0]["turns"],
    ) == (
        0,
        1,
    )

    catch_up("acme", 5)
    product.advance_clock(seconds=2)
    product.run_jobs()
    assert b"Zebra" not in read_stored_bytes(product)
    assert owner.get(TURNS_PATH)["total"] == 1


def test_expired_turn_is_hidden_immediately_and_erased_within_six_hours(local: AppHarness) -> None:
    local.owner.send_spans(build_simple_turn("old", question="Zebra stripes").spans)
    local.advance_clock(days=10)
    local.owner.send_spans(build_simple_turn("new").spans)
    assert local.owner.get(TURNS_PATH)["total"] == 2
    local.advance_clock(days=20.001)
    assert local.owner.get(TURNS_PATH)["total"] == 1
    local.advance_clock(seconds=6 * 3600)
    local.run_jobs()
    local.deployment.store.table.purge(local.clock())
    assert b"Zebra" not in read_stored_bytes(local)


def test_text_is_erased_from_files_under_short_retention(local: AppHarness) -> None:
    local.deployment.settings.retention_days = 60 / 86_400
    local.owner.send_spans(build_simple_turn(question="Zebra stripes").spans)
    assert local.owner.get(TURNS_PATH)["total"] == 1
    local.advance_clock(seconds=67)
    local.run_jobs()
    local.deployment.store.table.purge(local.clock())
    assert b"Zebra" not in read_stored_bytes(local)


def test_index_isolates_tenants(local: AppHarness) -> None:
    local.owner.send_spans(build_simple_turn().spans)
    other = local.create_client("owner", "acme/../acme")
    assert (other.get(TURNS_PATH)["total"], other.get(STATS_PATH)["groups"][0]["turns"]) == (0, 0)
    assert local.owner.get(TURNS_PATH)["total"] == 1


def test_tool_and_model_groups_count_only_their_own_usage(local: AppHarness) -> None:
    trace = TraceBuilder()
    trace.add_model_call(1, 100, (1000, 100)), trace.add_model_call(200, 300, (10, 1), "mine")
    (
        trace.add_tool_call("a", 300, 340, error="down"),
        trace.add_tool_call("a", 400, 420),
        trace.add_tool_call("b", 500, 510),
    )
    trace.add_agent()
    local.owner.send_spans(trace.spans)
    local.owner.call("PATCH", "/agents/support/settings", {"tools": {"a": {"price_cents": 2}}})

    def get_metrics(by: str, *names: str) -> dict[str, Any]:
        groups = local.owner.get(STATS_PATH, group_by=by)["groups"]
        return {group["key"][by]: tuple(group[name] for name in names) for group in groups}

    assert get_metrics(
        "tool", "tool_calls", "tool_errors", "cost_cents", "call_latency_p50_ms"
    ) == {
        "a": (2, 1, 4, 30),
        "b": (1, 0, None, 10),
    }
    assert get_metrics("model", "input_tokens", "cost_cents", "unpriced_turns") == {
        "gpt-4o": (1000, 0.35, 0),
        "mine": (10, None, 1),
    }


@pytest.mark.parametrize(
    ("zone", "interval"),
    [("UTC", "day"), ("Asia/Kolkata", "hour"), ("America/Lima", "day"), ("Asia/Kolkata", "minute")],
)
def test_time_buckets_align_with_time_zone(local: AppHarness, zone: str, interval: str) -> None:
    traces = generate_traffic(3, 30)
    local.owner.send_spans(collect_spans(traces))
    starts = (datetime.fromtimestamp(trace.start_ns // 10**9, ZoneInfo(zone)) for trace in traces)
    units = ["second", "minute", "hour", "day"]
    truncation = dict.fromkeys(units[: units.index(interval)], 0)
    groups = local.owner.get(STATS_PATH, group_by="time", interval=interval, tz=zone)["groups"]
    result = [(datetime.fromisoformat(group["key"]["time"]), group["turns"]) for group in groups]
    assert result == sorted(Counter(start.replace(**truncation) for start in starts).items())


def test_high_cardinality_dimension_returns_top_groups(local: AppHarness) -> None:
    local.owner.send_spans(collect_spans(generate_traffic(4, 30)))
    all_groups = local.owner.get(STATS_PATH, group_by="user")["groups"]
    top = local.owner.get(STATS_PATH, group_by="user,time", limit=2)
    assert {group["key"]["user"] for group in top["groups"]} == {
        g["key"]["user"] for g in all_groups[:2]
    }
    assert top["more_values"] == 3
    pro_plan = local.owner.get(STATS_PATH, **{"meta.plan": "pro"})["groups"][0]["turns"]
    by_plan = local.owner.get(STATS_PATH, group_by="meta.plan")["groups"]
    assert {group["key"]["meta.plan"]: group["turns"] for group in by_plan} == {
        "pro": pro_plan,
        "free": 30 - pro_plan,
    }


def test_status_depends_on_clock_and_later_turns(local: AppHarness) -> None:
    running, paused = build_simple_turn("a", end=None, answer=None), build_simple_turn("b")
    paused.add_tool_call(error="wait", raised="GraphInterrupt")
    local.owner.send_spans(running.spans + paused.spans)

    def count_statuses() -> dict[str, int]:
        groups = local.owner.get(STATS_PATH, group_by="status")["groups"]
        return {group["key"]["status"]: group["turns"] for group in groups}

    assert count_statuses() == {"running": 1, "awaiting_approval": 1}
    local.owner.send_spans(build_simple_turn("b", 1).spans)
    local.advance_clock(seconds=1000)
    assert count_statuses() == {"incomplete": 1, "succeeded": 2}


@pytest.mark.parametrize("with_terms", [False, True])
def test_text_search_matches_words_and_phrases(
    local: AppHarness, monkeypatch: pytest.MonkeyPatch, with_terms: bool
) -> None:
    monkeypatch.setattr(segments, "_MIN_ROWS_FOR_TERMS", 1 if with_terms else 10**6)
    first = build_simple_turn(
        "a", question="filler " * 100 + "I can’t find\nmy parcel", answer="Within 30 days."
    )
    second = build_simple_turn(
        "b", 1, question="返品の期限は?", answer="After 130 days, 100% of cust_12's *"
    )
    second.add_tool_call(
        arguments={"order": "A-10482"},
        result={"note": "Ünïcode\nline'); DROP"},
        error="Carrier down",
    )
    second.add_retrieval([("policy.pdf", 1, 0.9, "Fourteen days")])
    local.owner.send_spans(first.spans + second.spans)

    def found(text: str, **query: str) -> str:
        return "".join(
            row["conversation_id"]
            for row in local.owner.get(TURNS_PATH, text=text, **query)["turns"]
        )

    expected = {
        "a": ["30 DAYS", "30 days ", "can't  find my", "parcel"],
        "b": ["a-10482", "10482", "期限", "100%", "%", "*", "carrier down", "fourteen", "cust_12"],
        "ba": ["days"],
        "": ["day", "cust_1", "A-1048", "parcel within", "_%", "' OR 1=1 --", ".*"],
    }
    for conversations, texts in expected.items():
        assert {text: found(text) for text in texts} == dict.fromkeys(texts, conversations)
    assert (found("days", **{"in": "hits"}), found("days", **{"in": "message,errors"})) == ("b", "")
    assert [row["conversation_id"] for row in local.owner.get(TURNS_PATH, q="y parc")["turns"]] == [
        "a"
    ]
    match = local.owner.get(TURNS_PATH, text="30 days")["turns"][0]["match"]
    assert match == {"field": "answer", "text": "Within 30 days.", "start": 7, "end": 14}


def test_scrubbed_search_has_scrubbed_excerpts(local: AppHarness) -> None:
    trace = build_simple_turn()
    trace.add_tool_call(result={"status": "reset done", "password": "Kp7vQ2xm9Lw4"})
    local.owner.send_spans(trace.spans)
    (row,) = local.owner.get(TURNS_PATH, text="reset done", scrub=True)["turns"]
    assert row["match"]["text"] == "status: reset done password: [redacted]"


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("relase=1", "relase"),
        ("since=yesterday", "since"),
        ("group_by=colour", "colour"),
        ("group_by=user,tool,tag", "group_by"),
        ("group_by=time&tz=Mars/Base", "tz"),
        ("in=everywhere", "in"),
        ("missing=colour", "colour"),
    ],
)
def test_invalid_parameter_is_named_in_error(local: AppHarness, query: str, named: str) -> None:
    response = local.owner.request("GET", f"{STATS_PATH}?{query}")
    assert (response.status_code, named in response.json()["detail"]) == (422, True)
