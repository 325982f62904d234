"""`turnlog import` streams JSON Lines, and preserves all data in a download."""

import gzip
import io
import json
import tracemalloc

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.process import run_turnlog
from tests.support.spans import build_simple_turn, encode_request
from tests.support.trace_files import read_traces
from turnlog.cli.trace_import import parse
from turnlog.traces.analysis.scores import collect_scores
from turnlog.traces.conventions.span_reader import SpanReader

PHOENIX_SPAN = {
    "name": "search",
    "context": {"trace_id": "a" * 32, "span_id": "b" * 16},
    "span_kind": "RETRIEVER",
    "start_time": "2027-01-05T10:00:01+00:00",
    "end_time": "2027-01-05T10:00:02+00:00",
}
DOCUMENTS = [{"document": {"content": "14 days", "metadata": {"source": "returns.md"}}}]


def build_otlp_json(question="Where is my order?", **options):
    request = ExportTraceServiceRequest.FromString(
        encode_request(build_simple_turn("Zoë", question=question).spans)
    )
    return json.dumps(MessageToDict(request), ensure_ascii=False, **options)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_memory_does_not_grow_with_file(compress):
    line = f"{build_otlp_json('x' * 100_000)}\n".encode()
    file = io.BufferedReader(io.BytesIO(compress(line * 400)))
    tracemalloc.start()
    try:
        span_count = sum(len(contents.spans) for contents in parse.stream_traces(file))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert span_count == 800
    assert peak_bytes < len(line) * 400 / 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("indent", [None, 0, 2])
def test_result_is_independent_of_block_size(monkeypatch, encoding, newline, indent):
    documents = [build_otlp_json(indent=indent) for _ in range(6)]
    documents[3] = documents[3][:-1]
    data = "\n".join(documents).replace("\n", newline).encode(encoding)
    expected = read_traces(data)
    assert (len(expected.spans), len(expected.problems)) == (10, 1)
    for block_bytes in (5, 97, 1009):
        monkeypatch.setattr(parse, "_BLOCK_BYTES", block_bytes)
        actual = read_traces(data)
        assert [span.encoded for span in actual.spans] == [span.encoded for span in expected.spans]
        assert actual.problems[0].partition(":")[0] == expected.problems[0].partition(":")[0]


def test_invalid_byte_affects_only_its_line():
    lines = [build_otlp_json().encode(encoding) for encoding in ("utf-8", "latin-1", "utf-8")]
    contents = read_traces(b"\n".join(lines))
    assert len(contents.spans) == 4
    assert contents.problems == ["line 2: it is not UTF-8; save the file as UTF-8"]


def test_corrupt_gzip_imports_nothing():
    data = bytearray(gzip.compress(f"{build_otlp_json('x' * 100_000)}\n".encode() * 30))
    data[-6] ^= 1
    contents = read_traces(bytes(data))
    assert (contents.spans, contents.problems[0][:20]) == ([], "it is not valid gzip")


def test_file_larger_than_one_request_is_imported_whole(server, tmp_path):
    path = tmp_path / "traces.jsonl"
    path.write_text("\n".join(build_otlp_json("x" * 300_000) for _ in range(16)))
    result = run_turnlog("import", path, client=server.owner)
    assert (result.returncode, result.stderr, len(server.owner.get_rows("Zoë"))) == (0, "", 16)


@pytest.mark.parametrize(
    "document",
    [
        PHOENIX_SPAN | {"attributes": {"retrieval": {"documents": DOCUMENTS}}},
        {"data": [PHOENIX_SPAN | {"attributes": {"retrieval.documents": DOCUMENTS}}]},
        {
            "context.trace_id": "a" * 32,
            "context.span_id": "b" * 16,
            "span_kind": "RETRIEVER",
            "start_time": 1799143201000,
            "attributes.input.value": None,
            "attributes.retrieval.documents": DOCUMENTS,
        },
    ],
)
def test_phoenix_layouts_give_same_hits(document):
    [span] = read_traces(json.dumps(document).encode()).spans
    [hit] = SpanReader(span).read_hits()
    assert (span.start_ns, hit.document_name, hit.content) == (
        1799143201 * 10**9,
        "returns.md",
        "14 days",
    )


def test_langfuse_score_list_is_imported_and_bare_ids_are_reported():
    score = {"id": "s", "traceId": "a" * 32, "sessionId": None, "timestamp": "2027-01-05T10:01:00Z"}
    score |= {"name": "tone", "dataType": "CATEGORICAL", "value": 0, "stringValue": "polite"}
    trace = {"id": "a" * 32, "timestamp": score["timestamp"], "input": "Hi", "scores": ["other"]}
    contents = read_traces(json.dumps({"data": [score, trace]}).encode())
    assert [(s.name, s.value, s.label) for s in collect_scores(contents.spans)] == [
        ("tone", None, "polite")
    ]
    assert ["only the id of a score" in problem for problem in contents.problems] == [True]
