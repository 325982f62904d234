"""`turnlog import` reads the download formats of other tracing tools."""

import json
from pathlib import Path
from typing import Any

import pytest
from google.protobuf.json_format import MessageToDict

from tests.services.ingest.test_log_records import build_log_record, get_logged_contents
from tests.support.process import run_turnlog
from tests.support.product import AppHarness
from tests.support.spans import build_simple_turn, encode_request
from tests.support.trace_files import read_traces
from turnlog.cli.trace_import.parse import FileContents
from turnlog.traces.otlp import logs

DOWNLOADS_DIRECTORY = Path(__file__).with_name("downloads")
SENDERS = ("base64-ids", "jaeger", "langfuse", "tempo")


def load_download(name: str) -> Any:
    return json.loads((DOWNLOADS_DIRECTORY / f"{name}.json").read_text())


def parse_document(document: Any) -> FileContents:
    return read_traces(json.dumps(document).encode())


def test_each_download_becomes_its_turn_once(server: AppHarness) -> None:
    files = [DOWNLOADS_DIRECTORY / f"{name}.json" for name in SENDERS]
    result = run_turnlog("import", *files, *files, client=server.owner)
    assert (result.returncode, result.stderr) == (0, "")
    for name in SENDERS:
        [row] = server.owner.get_rows(f"import-{name}")
        turn = server.owner.get_turn(row["id"], f"import-{name}")
        matches = turn["user_message"], turn["assistant_response"], turn["tokens_used"]
        assert matches == ("Where is parcel P-7731?", "It reaches Tromsø on Friday.", 1100), name


def test_log_records_in_file_join_their_spans(server: AppHarness, tmp_path: Path) -> None:
    trace = build_simple_turn()
    first, second = (
        build_log_record(trace.spans[0], "one"),
        build_log_record(trace.spans[0], "two", after=2),
    )
    lines = {"resourceLogs": [{"scopeLogs": [{"logRecords": [MessageToDict(first)]}]}]}
    (tmp_path / "logs.json").write_text(json.dumps(lines))
    (tmp_path / "logs.pb").write_bytes(logs.encode_request([second.SerializeToString()]))
    (tmp_path / "spans.pb").write_bytes(encode_request(trace.spans))
    files = [tmp_path / name for name in ("logs.json", "spans.pb", "logs.pb")]
    result = run_turnlog("import", *files, client=server.owner)
    assert result.stdout == "Imported 2 spans of 1 traces, and 2 log records.\n", result.stderr
    assert get_logged_contents(server.owner, trace.id) == ["one", "two"]


def test_tempo_ids_may_lack_their_leading_zeros() -> None:
    document = load_download("tempo")
    for span in document["batches"][0]["instrumentationLibrarySpans"][0]["spans"]:
        span["spanId"] = span["spanId"].lstrip("0")
    assert [span.id[-1] for span in parse_document(document).spans] == [1, 2]


@pytest.mark.parametrize("wrapper", ["trace", "result"])
def test_otlp_inside_api_response_is_imported(wrapper: str) -> None:
    assert len(parse_document({wrapper: load_download("base64-ids")[0]}).spans) == 2


def test_jaeger_span_keeps_error_and_invalid_span_is_skipped() -> None:
    document = load_download("jaeger")
    spans = document["data"][0]["spans"]
    spans[1]["tags"] += [{"key": "error", "value": True}, {"key": "span.kind", "value": "client"}]
    fields = [{"key": "event", "value": "exception"}, {"key": "exception.type", "value": "Timeout"}]
    spans[1]["logs"] = [{"timestamp": spans[1]["startTime"], "fields": fields}]
    spans += [spans[0] | {"spanID": "not hex"}, spans[0] | {"startTime": -1}, {}]
    contents = parse_document(document)
    root, call = contents.spans
    assert (call.parent_id, call.status_code, call.kind) == (root.id, 2, 3)
    assert (call.events[0].name, call.events[0].attributes) == (
        "exception",
        {"exception.type": "Timeout"},
    )
    assert len(contents.problems) == 3


def test_langfuse_api_response_equals_its_download() -> None:
    document = load_download("langfuse")
    from_api = document["trace"] | {"observations": document["observations"]}
    from_api |= {name: json.loads(from_api[name]) for name in ("input", "output")}
    expected = [span.encoded for span in parse_document(document).spans]
    assert [span.encoded for span in parse_document({"data": [from_api]}).spans] == expected


def test_older_langfuse_trace_with_arbitrary_ids_is_imported() -> None:
    document = load_download("langfuse")
    document["trace"]["id"] = "order-lookup-17"
    call = document["observations"][0]
    call |= {"id": "5f0c7c9e-3d0a-4d55-9d7e-0b1f6f6b2a11", "level": "ERROR", "usageDetails": None}
    call["usage"] = {"input": 7, "output": 2, "unit": "TOKENS"}
    document["observations"].append({"id": "no start"})
    contents = parse_document(document)
    model, root_span = contents.spans
    assert (model.trace_id, model.parent_id, model.status_code) == (
        root_span.trace_id,
        root_span.id,
        2,
    )
    assert json.loads(model.attributes["langfuse.observation.usage_details"]) == {
        "input": 7,
        "output": 2,
    }
    assert "startTime" in contents.problems[0]
