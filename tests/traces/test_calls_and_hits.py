"""Each tool call is listed once, and the hits are those that the model received."""

from typing import Any

import pytest

from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_message

MCP_ATTRIBUTES = {"mcp.method.name": "tools/call"}
PAGE = {"url": "https://example.com/ferry", "title": "Ferries"}


def ingest_turn(product: AppHarness, trace: TraceBuilder) -> Any:
    trace.add_agent(answer=None)
    product.owner.send_spans(trace.spans)
    return product.owner.get_turn(trace.id)


def get_call_fields(turn: Any, *fields: str) -> list[tuple[Any, ...]]:
    return [tuple(call[field] for field in fields) for call in turn["tool_calls"]]


@pytest.mark.parametrize("is_nested", [True, False])
def test_spans_of_mcp_call_are_one_call(local: AppHarness, is_nested: bool) -> None:
    trace = TraceBuilder()
    for start, failure in ((10, {}), (12, {"error.type": "tool_error"})):
        outer = trace.add_tool_call("shop_track", start, 50)
        parent = outer if is_nested else None
        client = trace.add_span(
            "MCP send tools/call track", start + 1, 40, MCP_ATTRIBUTES, parent=parent
        )
        post = trace.add_span("POST", start + 2, 39, parent=client)
        route = trace.add_span("POST /mcp", start + 3, 38, parent=post)
        trace.add_tool_call(
            "track", start + 4, 37, {"id": start}, "Late", MCP_ATTRIBUTES | failure, parent=route
        )

    assert get_call_fields(ingest_turn(local, trace), "tool", "type", "input", "status") == [
        ("shop_track", "mcp", {"id": 10}, "ok"),
        ("shop_track", "mcp", {"id": 12}, "error"),
    ]


def test_tool_fails_by_its_error_type_or_exception(local: AppHarness) -> None:
    trace = TraceBuilder()
    trace.add_tool_call("typed", 1, 2, attributes={"error.type": "Timeout"})
    trace.add_tool_call("raised", 3, 4, error="No such order").status.Clear()
    trace.add_tool_call("retried", 5, 6, result="Found", error="Busy").status.code = 1

    assert get_call_fields(ingest_turn(local, trace), "status", "error") == [
        ("error", "Timeout"),
        ("error", "No such order"),
        ("ok", None),
    ]


def test_result_recorded_only_in_next_prompt_is_shown(local: AppHarness) -> None:
    trace = TraceBuilder()
    tool_request = {
        "role": "assistant",
        "parts": [{"type": "tool_call", "id": "c", "name": "track"}],
    }
    result = {
        "role": "tool",
        "parts": [{"type": "tool_call_response", "id": "c", "response": "Late"}],
    }
    trace.add_model_call(1, 2, attributes={"gen_ai.output.messages": [tool_request]})
    trace.add_tool_call("track", 3, 4)
    trace.add_model_call(
        5,
        6,
        attributes={"gen_ai.input.messages": [build_message("user", "Hi"), tool_request, result]},
    )

    assert get_call_fields(ingest_turn(local, trace), "tool", "output") == [("track", "Late")]


@pytest.mark.parametrize(
    ("tool", "response"),
    [
        (
            "file_search_call",
            {
                "output": [
                    {
                        "type": "file_search_call",
                        "id": "f",
                        "queries": ["ferry"],
                        "results": [{"filename": "Ferries"}],
                    },
                    {
                        "type": "message",
                        "role": "assistant",
                        "content": [{"type": "output_text", "text": "It runs."}],
                    },
                ]
            },
        ),
        (
            "web_search",
            {
                "role": "assistant",
                "content": [
                    {"type": "text", "text": "Let me look."},
                    {
                        "type": "server_tool_use",
                        "id": "s",
                        "name": "web_search",
                        "input": {"query": "ferry"},
                    },
                    {"type": "web_search_tool_result", "tool_use_id": "s", "content": [PAGE]},
                    {"type": "text", "text": "It "},
                    {"type": "text", "text": "runs.", "citations": [PAGE]},
                ],
            },
        ),
        (
            "google_search",
            {
                "candidates": [
                    {
                        "content": {"role": "model", "parts": [{"text": "It runs."}]},
                        "grounding_metadata": {
                            "web_search_queries": ["ferry"],
                            "grounding_chunks": [{"web": PAGE}],
                        },
                    }
                ]
            },
        ),
    ],
)
def test_providers_search_is_a_call_with_hits(local: AppHarness, tool: str, response: Any) -> None:
    trace = TraceBuilder()
    trace.add_model_call(attributes={"output.value": response})
    turn = ingest_turn(local, trace)

    assert get_call_fields(turn, "tool", "type", "status") == [(tool, "knowledge_search", "ok")]
    assert "ferry" in str(get_call_fields(turn, "input"))
    assert "Ferries" in str(get_call_fields(turn, "output"))
    assert [hit["documentName"] for hit in turn["retrievals"]] == ["Ferries"]
    assert (turn["assistant_response"], turn["retrieval_count"]) == ("It runs.", 1)


def build_reranked_turn(kept: list[str]) -> TraceBuilder:
    def build_documents(names: Any) -> list[dict[str, Any]]:
        return [
            {"document.id": f"doc-{n}", "document.content": n, "document.metadata": {"source": n}}
            for n in names
        ]

    trace = TraceBuilder()
    trace.add_retrieval([(name, 0, 0.5, name) for name in "abc"], 0, 10)
    trace.add_retrieval([("other", 0, 0.5, "Not reranked")], 0, 11)
    attributes = {
        "openinference.span.kind": "RERANKER",
        "reranker.input_documents": build_documents("abc"),
        "reranker.output_documents": build_documents(kept),
    }
    trace.add_span("rerank", 20, 30, attributes)
    trace.add_model_call()
    return trace


@pytest.mark.parametrize(("kept", "dropped"), [(["c", "a"], ["b"]), ([], ["a", "b", "c"])])
def test_reranker_output_determines_hits(
    product: AppHarness, kept: list[str], dropped: list[str]
) -> None:
    turn = ingest_turn(product, build_reranked_turn(kept))

    assert [hit["documentName"] for hit in turn["retrievals"]] == ["other", *kept]
    assert turn["retrieval_count"] == 1 + len(kept)
    step = next(step for step in turn["steps"] if step["name"] == "rerank")
    assert [hit["documentName"] for hit in step["output"]["dropped"]] == dropped


def test_cited_pages_are_hits_when_results_are_not_included(local: AppHarness) -> None:
    trace, cited = TraceBuilder(), {"type": "url_citation", **PAGE}
    text = {"type": "output_text", "text": "It runs.", "annotations": [cited, cited]}
    items = [{"type": "web_search_call", "id": "s"}, {"role": "assistant", "content": [text]}]
    trace.add_model_call(attributes={"output.value": {"output": items}})

    (hit,) = ingest_turn(local, trace)["retrievals"]
    assert (hit["documentName"], hit["url"]) == ("Ferries", PAGE["url"])
