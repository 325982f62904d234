"""Searching for a chunk by its index or by its vector store id."""

from typing import Any

import pytest

from tests.support.client import build_agent_path
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder


@pytest.mark.parametrize(
    ("metadata", "index", "chunk_id"),
    [
        ({"chunk_id": "faq#returns/2"}, None, "faq#returns/2"),
        ({"chunk": "3.2"}, None, "3.2"),
        ({"chunk_id": "12e4"}, None, "12e4"),
        ({"chunk_id": 2**60}, None, str(2**60)),
        ({"chunk_id": "4"}, 4, None),
        ({"chunk_index": 0, "chunk_id": "c-9"}, 0, "c-9"),
    ],
)
def test_chunk_is_shown_and_found(
    local: AppHarness, metadata: dict[str, Any], index: int | None, chunk_id: str | None
) -> None:
    owner, traces = local.owner, [TraceBuilder(), TraceBuilder(minute=1)]
    for trace, chunk_metadata in zip(traces, (metadata, {"chunk_id": "other"}), strict=True):
        documents = [{"id": "doc", "content": "Text", "metadata": chunk_metadata}]
        attributes = {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": documents}
        owner.send_spans([trace.add_span("retrieval", 0, 9, attributes), trace.add_agent()])

    (hit,) = owner.get_turn(traces[0].id)["retrievals"]
    assert (hit["chunkIndex"], hit["chunkId"]) == (index, chunk_id)
    for chunk in {index, chunk_id} - {None}:
        result = owner.get_all_pages("/agents/support/turns", "turns", document="doc", chunk=chunk)
        assert [row["id"] for row in result] == [traces[0].id]


@pytest.mark.parametrize("field", ["chunkId", "chunkIndex"])
def test_posted_hit_links_to_its_chunk(product: AppHarness, field: str) -> None:
    owner = product.owner
    pattern = "https://kb.example/{documentId}?chunk={chunkIndex}"
    owner.call("PATCH", "/agents/support/settings", {"knowledge_base_url": pattern})
    posted = {"id": "t", "user_message": "Hi", "retrievals": [{"documentId": "d", field: "a&b"}]}
    (hit,) = owner.call("POST", f"{build_agent_path('conv')}/turns", posted)["turn"]["retrievals"]

    assert (hit["chunkId"], hit["url"]) == ("a&b", "https://kb.example/d?chunk=a%26b")
    assert [
        row["id"] for row in owner.get_all_pages("/agents/support/turns", "turns", chunk="a&b")
    ] == ["t"]


def test_string_chunk_id_finds_its_turn(local: AppHarness) -> None:
    documents = [{"id": "doc", "content": "Text", "metadata": {"chunk_id": "intro"}}]
    attributes = {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": documents}
    trace = TraceBuilder()
    local.owner.send_spans([trace.add_span("retrieval", 0, 9, attributes), trace.add_agent()])
    result = local.owner.get_all_pages(
        "/agents/support/turns", "turns", document="doc", chunk="intro"
    )
    assert [row["id"] for row in result] == [trace.id]
