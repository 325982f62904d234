"""Lists, the transcript and search."""

from typing import Any

from tests.support.client import build_conversation_path
from tests.support.product import AppHarness
from tests.support.spans import BASE_NS, TraceBuilder, build_simple_turn
from turnlog.traces.json_values import format_iso_time

LOG_PATH = f"{build_conversation_path('conv')}/debug-log"


def test_list_pages_oldest_first_and_sorts_across_pages(product: AppHarness) -> None:
    turns = [
        build_simple_turn(minute=n, question=f"q{n}", end=2000 if n == 100 else 800)
        for n in range(101)
    ]
    product.owner.send_spans([span for turn in turns for span in turn.spans])
    first = product.owner.get(LOG_PATH)
    last = product.owner.get(LOG_PATH, cursor=first["next_cursor"])
    assert (len(first["turns"]), first["total"], last["next_cursor"]) == (100, 101, None)
    assert [(row["turn_index"], row["user_message"]) for row in first["turns"] + last["turns"]] == [
        (n, f"q{n}") for n in range(101)
    ]
    assert [row["turn_index"] for row in product.owner.get_rows(sort="latency_ms", limit=60)] == [
        100,
        *range(100),
    ]


def test_limit_and_cursor_are_validated(local: AppHarness) -> None:
    local.owner.send_spans(
        [span for n in range(501) for span in build_simple_turn(minute=n / 10).spans]
    )
    page = local.owner.get(LOG_PATH, limit=9999)
    assert len(page["turns"]) == 500
    for query in (
        "limit=0",
        "sort=colour",
        "cursor=nonsense",
        f"sort=cost_cents&cursor={page['next_cursor']}",
    ):
        response = local.owner.request("GET", f"{LOG_PATH}?{query}")
        assert (response.status_code, response.headers["content-type"]) == (
            422,
            "application/problem+json",
        )
        assert response.json()["detail"].startswith(query.split("&")[-1].partition("=")[0])


def test_turn_inserted_between_pages_does_not_shift_indexes(local: AppHarness) -> None:
    local.owner.send_spans(build_simple_turn(minute=1).spans + build_simple_turn(minute=2).spans)
    cursor = local.owner.get(LOG_PATH, limit=1)["next_cursor"]
    local.owner.send_spans(build_simple_turn(minute=0).spans)
    assert [row["turn_index"] for row in local.owner.get(LOG_PATH, cursor=cursor)["turns"]] == [2]


def test_row_truncates_message_and_omits_payloads(local: AppHarness) -> None:
    trace = build_simple_turn(question="é" * 700)
    local.owner.send_spans(trace.spans)
    (row,) = local.owner.get_rows()
    assert (row["user_message"], row["assistant_response"], "steps" in row) == (
        "é" * 500,
        None,
        False,
    )
    assert local.owner.get_turn(trace.id)["user_message"] == "é" * 700


def test_conversations_are_listed_newest_first_and_searchable(product: AppHarness) -> None:
    for minute, (name, user) in enumerate(
        [("Alpha", "u1"), ("beta", "u2"), ("gamma", "u1"), ("Alpha", "u1")]
    ):
        product.owner.send_spans(
            build_simple_turn(name, minute, attributes={"user.id": user}).spans
        )

    def search_ids(**query: Any) -> list[str]:
        return [
            c["id"]
            for c in product.owner.get_all_pages(
                "/agents/support/conversations", "conversations", limit=1, **query
            )
        ]

    assert (search_ids(), search_ids(user_id="u1"), search_ids(q="ALP"), search_ids(q="u2")) == (
        ["Alpha", "gamma", "beta"],
        ["Alpha", "gamma"],
        ["Alpha"],
        ["beta"],
    )


def test_transcript_is_paginated_by_message(product: AppHarness) -> None:
    failed = build_simple_turn(minute=1, question="two", error="it broke")
    product.owner.send_spans(
        build_simple_turn(question="one").spans
        + failed.spans
        + build_simple_turn(minute=2, question="three").spans
    )
    messages = product.create_client("member").get_all_pages(
        f"{build_conversation_path('conv')}/transcript", "messages", limit=1
    )
    assert [(m["turn_index"], m["role"], m["text"]) for m in messages] == [
        (0, "user", "one"),
        (0, "assistant", "On its way."),
        (1, "user", "two"),
        (2, "user", "three"),
        (2, "assistant", "On its way."),
    ]


def test_search_finds_turns_across_conversations(product: AppHarness) -> None:
    wrong, other, costly = TraceBuilder("a", 0), TraceBuilder("b", 1), TraceBuilder("a", 2)
    (
        wrong.add_retrieval([("returns.pdf", 4, 0.9, "old"), ("faq.md", 2, 0.5, "x")]),
        wrong.add_model_call(),
        wrong.add_agent("STRAẞE 100%_", end=1900),
    )
    (
        other.add_retrieval([("returns.pdf", 2, 0.9, "new")]),
        other.add_agent("\\u4f60", error="it broke"),
    )
    (
        costly.add_tool_call("search_web", attributes={"turnlog.cost_cents": 3}),
        costly.add_model_call(name="o3"),
        costly.add_agent("你好"),
    )
    product.owner.send_spans(wrong.spans + other.spans + costly.spans)

    def search_ids(**query: Any) -> list[tuple[str, int]]:
        rows = product.owner.get_all_pages("/agents/support/turns", "turns", limit=2, **query)
        return [(row["conversation_id"], row["turn_index"]) for row in rows]

    assert search_ids() == [("a", 1), ("b", 0), ("a", 0)]
    assert (
        search_ids(document="returns.pdf")
        == search_ids(document="doc-returns.pdf")
        == [("b", 0), ("a", 0)]
    )
    assert (
        search_ids(document="returns.pdf", chunk=4)
        == search_ids(q="straße 100%_")
        == search_ids(min_latency_ms=1000)
        == [("a", 0)]
    )
    assert (
        search_ids(tool="search_web")
        == search_ids(model="o3")
        == search_ids(q="你好")
        == search_ids(min_cost_cents=3)
        == [("a", 1)]
    )
    assert search_ids(status="failed") == [("b", 0)]
    assert search_ids(since=format_iso_time(BASE_NS + 60 * 10**9)) == [("a", 1), ("b", 0)]
    assert search_ids(q="%") == [("a", 0)]
    assert search_ids(tool="search") == search_ids(document="faq.md", chunk=4) == []


def test_search_attributes_turns_to_conversation_agent(
    product: AppHarness,
) -> None:
    first, second = (build_simple_turn(minute=n, attributes={"user.id": "u1"}) for n in range(2))
    product.owner.send_spans(first.spans)
    product.owner.send_spans(second.spans, service="billing")
    result = product.owner.get("/agents/support/turns?status=&tool=&since=")["turns"]
    assert [row["id"] for row in result] == [second.id, first.id]
