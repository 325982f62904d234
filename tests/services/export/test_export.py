"""Exporting and re-importing conversations."""

import csv
import io
import json
from pathlib import Path
from typing import Any

import pytest
from markdown_it import MarkdownIt

from tests.support.client import ApiClient, build_agent_path, build_conversation_path
from tests.support.corpus import CAPTURES, send_capture
from tests.support.product import AppHarness
from tests.support.receiver import decode_spans
from tests.support.spans import TraceBuilder, build_simple_turn

EXPORT_PATH = f"{build_agent_path('conv')}/execution-trace/export"


def import_export(client: ApiClient, document: Any) -> list[int]:
    path = (
        f"{build_agent_path(document['conversation']['id'], document['conversation']['agent_id'])}/"
        f"turns"
    )
    return [client.request("POST", path, json=turn).status_code for turn in document["turns"]]


def test_export_equals_detail_view_and_is_scrubbed_by_default(product: AppHarness) -> None:
    owner, first, second = (
        product.owner,
        build_simple_turn(question="x" * 900),
        build_simple_turn(minute=1),
    )
    second.add_tool_call(arguments={"password": "Otter4471x"})
    owner.send_spans(first.spans + second.spans)
    raw = owner.get(EXPORT_PATH, scrub=False)
    assert (raw["format"], raw["turns"]) == (
        "turnlog.trace/1",
        [owner.get_turn(first.id), owner.get_turn(second.id)],
    )
    assert json.dumps(owner.get(EXPORT_PATH)) == json.dumps(raw).replace("Otter4471x", "[redacted]")
    assert owner.get(EXPORT_PATH, turn_id=second.id, scrub=False)["turns"] == raw["turns"][1:]
    assert (
        decode_spans(owner.request("GET", f"{EXPORT_PATH}?format=otlp&scrub=false").content)
        == first.spans + second.spans
    )
    assert (
        product.create_client("developer").request("GET", f"{EXPORT_PATH}?scrub=false").status_code
        == 403
    )
    assert [entry["action"] for entry in owner.get("/audit")["entries"]].count(
        "export.unscrubbed"
    ) == 3
    assert (
        owner.request(
            "GET", f"{build_agent_path('conv', 'another')}/execution-trace/export"
        ).status_code
        == 404
    )


@pytest.mark.parametrize("capture", CAPTURES, ids=lambda path: path.name)
def test_capture_round_trips_through_export_and_import(product: AppHarness, capture: Path) -> None:
    expected = json.loads((capture / "expected.json").read_text())
    name, other = expected["conversation_id"], product.create_client("owner", "globex")
    send_capture(product.owner, capture)
    document = product.owner.get(
        f"{build_agent_path(name, expected['service_name'])}/execution-trace/export"
    )
    assert (set(import_export(other, document)), set(import_export(other, document))) == (
        {201},
        {200},
    )
    assert other.get_rows(name) == product.owner.get_rows(name)


def test_prices_settlements_waits_and_posted_turns_round_trip(product: AppHarness) -> None:
    owner, trace = product.owner, TraceBuilder()
    unrecorded = {"role": "assistant", "parts": [{"type": "tool_call", "name": "search"}]}
    trace.add_model_call(10, 90, attributes={"gen_ai.output.messages": [unrecorded]})
    (
        trace.add_model_call(name="house-7b"),
        trace.add_tool_call("refund"),
        trace.add_agent(end=7 * 3600_000),
    )
    owner.send_spans(trace.spans)
    prices = {
        "models": {"house-7b": {"input_usd_per_mtok": 1, "output_usd_per_mtok": 2}},
        "tools": {"refund": {"price_cents": 3}, "search": {"price_cents": 5}},
    }
    owner.call("PATCH", "/agents/support/settings", prices)
    owner.call(
        "POST",
        "/agents/support/usage-callback",
        {"event_id": "e", "conversation_id": "conv", "turn_id": trace.id, "cost_cents": 9},
    )
    approval = owner.call(
        "POST", f"{build_agent_path('conv')}/approvals", {"turn_id": trace.id, "tool": "wire"}
    )["approval"]
    product.advance_clock(30)
    owner.call("POST", f"/approvals/{approval['id']}/decision", {"decision": "approve"})
    posted = {
        "id": "a/b",
        "user_message": "hi",
        "model": "house-7b",
        "input_tokens": 5,
        "output_tokens": 5,
        "latency_ms": 9,
        "tool_calls": [{"tool": "refund"}],
    }
    owner.call("POST", f"{build_agent_path('conv')}/turns", posted)
    document, rows = owner.get(EXPORT_PATH), owner.get_rows()
    product.advance_clock(days=45)
    other = product.create_client("owner", "globex")
    import_export(other, document)
    assert other.get_rows() == rows


def test_regression_case_contains_preceding_history(local: AppHarness) -> None:
    first, second = build_simple_turn(question="one"), build_simple_turn(minute=1, question="two")
    (
        second.add_retrieval([("a.pdf", 1, 0.9, "the chunk")]),
        second.add_tool_call(arguments={"id": 1}, result="sent"),
    )
    local.owner.send_spans(first.spans + second.spans)
    lines = local.owner.request("GET", f"{EXPORT_PATH}?format=evals").text.splitlines()
    assert (
        lines[1:]
        == local.owner.request(
            "GET", f"{EXPORT_PATH}?format=evals&turn_id={second.id}"
        ).text.splitlines()
    )
    case = json.loads(lines[1])
    assert case.pop("additional_metadata")["history"] == [
        {"role": "user", "content": "one"},
        {"role": "assistant", "content": "On its way."},
    ]
    assert case == {
        "input": "two",
        "actual_output": "On its way.",
        "expected_output": None,
        "retrieval_context": ["the chunk"],
        "tools_called": [{"name": "lookup_order", "input_parameters": {"id": 1}, "output": "sent"}],
    }


def test_user_text_is_escaped_in_every_transcript_format(local: AppHarness) -> None:
    name = '../"<b>\r\nX-Injected: 1'
    text = '=HYPERLINK("x")\n# Title\n<script>alert(1)</script>'
    text += " ![a](http://x.example) **b** `c`\n1. one\n---\n| a |"
    local.owner.send_spans(build_simple_turn(name, question=text).spans)
    files = {
        export_format: local.owner.request(
            "GET", f"{build_conversation_path(name)}/export?format={export_format}"
        )
        for export_format in ("md", "html", "csv", "json")
    }
    assert files["md"].headers["content-disposition"] == 'attachment; filename="b-X-Injected-1.md"'
    assert files["json"].json()["messages"][0]["text"] == text
    assert (
        list(csv.reader(io.StringIO(files["csv"].content.decode("utf-8-sig"))))[1][2] == f"'{text}"
    )
    assert "<script" not in files["html"].text
    assert "<b>" not in files["html"].text
    blocks = MarkdownIt("commonmark").enable("table").parse(files["md"].text)
    tags = [
        token.tag for block in blocks for token in (block, *(block.children or ())) if token.tag
    ]
    assert (set(tags), tags.count("h1"), tags.count("strong")) == (
        {"h1", "p", "strong", "blockquote", "br"},
        2,
        4,
    )
    rendered_text = "".join(
        token.content or "\n" for token in [b for b in blocks if b.type == "inline"][2].children
    )
    assert rendered_text == text
