"""The debug log and the transcript can start at any turn, and paginate in both directions."""

import random
from typing import Any

import pytest

from tests.support.client import ApiClient, build_conversation_path
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder

LOG_PATH, TRANSCRIPT_PATH = (
    f"{build_conversation_path('conv')}/{name}" for name in ("debug-log", "transcript")
)


def send_turns(client: ApiClient, numbers: range, conversation: str = "conv") -> list[TraceBuilder]:
    traces = [TraceBuilder(conversation, number / 20) for number in numbers]
    for number, trace in zip(numbers, traces, strict=True):
        trace.add_model_call(0, 10, (number * 7 % 5 + 1, 1))
        trace.add_agent(f"question {number}", f"answer {number}", 20)
    client.send_spans([span for trace in traces for span in trace.spans])
    return traces


def page_both_directions(
    client: ApiClient, path: str, name: str, **query: Any
) -> tuple[list[Any], list[Any]]:
    """Return the first page, and all items reachable through its two cursors."""
    first = client.get(path, **query)
    items = list(first[name])
    for link in ("previous_cursor", "next_cursor"):
        page = first
        while page[link]:
            page = client.get(path, **query, cursor=page[link])
            assert page[name]
            items = items + page[name] if link == "next_cursor" else page[name] + items
    return first[name], items


@pytest.mark.parametrize("reverse", [False, True])
def test_any_start_yields_complete_ordered_list(product: AppHarness, reverse: bool) -> None:
    owner, rng = product.owner, random.Random(1)
    traces = send_turns(owner, range(11))
    lists: list[tuple[str, str, dict[str, str]]] = [
        (LOG_PATH, "turns", {}),
        (LOG_PATH, "turns", {"sort": "tokens_used"}),
        (TRANSCRIPT_PATH, "messages", {}),
    ]
    for path, name, query in lists:
        expected = owner.get(path, **query)[name][:: -1 if reverse else 1]
        assert page_both_directions(owner, path, name, limit=5, reverse=reverse, **query) == (
            expected[:5],
            expected,
        )
        for index in (0, rng.randrange(1, 5), rng.randrange(5, 10), 10):
            start = rng.choice([{"start": index}, {"start_id": traces[index].id}])
            limit = rng.randint(3, 7)
            first, items = page_both_directions(
                owner, path, name, limit=limit, reverse=reverse, **query, **start
            )
            assert (first[0]["turn_index"], items) == (index, expected)


def test_previous_page_links_forward(product: AppHarness) -> None:
    owner = product.owner
    send_turns(owner, range(9))
    for path, name in ((LOG_PATH, "turns"), (TRANSCRIPT_PATH, "messages")):
        page = owner.get(path, start=5, limit=3)
        before = owner.get(path, limit=3, cursor=page["previous_cursor"])
        assert owner.get(path, limit=3, cursor=before["next_cursor"])[name] == page[name]


def test_out_of_range_start_is_clamped(product: AppHarness) -> None:
    owner = product.owner
    send_turns(owner, range(3))
    product.advance_clock(days=20)
    send_turns(owner, range(3, 6))
    product.advance_clock(days=15)
    for path, name in ((LOG_PATH, "turns"), (TRANSCRIPT_PATH, "messages")):
        oldest, newest = owner.get(path, start=1), owner.get(path, start=10**30)
        assert (oldest[name][0]["turn_index"], oldest["previous_cursor"]) == (3, None)
        assert (newest[name][0]["turn_index"], newest["next_cursor"]) == (5, None)


def test_indexes_are_stable_when_turn_arrives_between_pages(product: AppHarness) -> None:
    owner = product.owner
    send_turns(owner, range(1, 7))
    page = owner.get(LOG_PATH, reverse=True, limit=2)
    send_turns(owner, range(1))
    next_page = owner.get(LOG_PATH, reverse=True, cursor=page["next_cursor"])["turns"]
    assert [(row["turn_index"], row["user_message"]) for row in next_page] == [
        (number, f"question {number}") for number in (4, 3, 2, 1, 0)
    ]


def test_fork_transcript_can_start_in_copied_turns(product: AppHarness) -> None:
    owner = product.owner
    fork_point = {"before_turn_id": send_turns(owner, range(6))[4].id}
    fork = owner.call("POST", f"{build_conversation_path('conv')}/fork", fork_point)[
        "conversation"
    ]["id"]
    path = f"{build_conversation_path(fork)}/transcript"
    assert [m["text"] for m in owner.get(path, start=99)["messages"]] == ["question 3", "answer 3"]
    send_turns(owner, range(10, 12), fork)
    expected = owner.get(path)["messages"]
    for index in (0, 3, 4, 5):
        first, items = page_both_directions(owner, path, "messages", start=index, limit=3)
        assert (first[0], items) == (expected[2 * index], expected)


def test_invalid_start_is_rejected(product: AppHarness) -> None:
    owner = product.owner
    turn_id = send_turns(owner, range(3))[0].id
    cursor = owner.get(LOG_PATH, limit=1)["next_cursor"]
    expected_statuses = {
        "start=-1": 422,
        f"start=1&start_id={turn_id}": 422,
        f"reverse=true&cursor={cursor}": 422,
        "start_id=nothing": 404,
    }
    for path in (LOG_PATH, TRANSCRIPT_PATH):
        assert {
            q: owner.request("GET", f"{path}?{q}").status_code for q in expected_statuses
        } == expected_statuses
