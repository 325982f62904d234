"""Tests responses that exceed Lambda's payload limit or the gateway's timeout."""

import json
import random
import time
from collections.abc import Iterator
from typing import Any

import httpx
import pytest

from tests.aws.support.lambdas import LambdaHarness
from tests.support.client import build_agent_path, build_conversation_path
from tests.support.spans import TraceBuilder, build_simple_turn
from turnlog.aws import async_downloads
from turnlog.errors import Unavailable
from turnlog.services.export import traces
from turnlog.storage.aws_clients import get_aws_client

EXPORT_PATH = f"{build_agent_path('conv')}/execution-trace/export?scrub=false"


def _send_output(lambdas: LambdaHarness, output: str, minute: int = 0) -> TraceBuilder:
    trace = TraceBuilder(minute=minute)
    trace.add_tool_call(result=output)
    trace.add_agent()
    lambdas.owner.send_spans(trace.spans)
    return trace


@pytest.mark.parametrize(
    ("output", "redirects"),
    # An output is in a turn twice. Quotes double in JSON, and again in Lambda's envelope.
    [("x" * 1_000_000, 0), ("x" * 3_500_000, 1), ('x"' * 550_000, 1), ("é" * 600_000, 1)],
    ids=["fits", "large", "escaped", "not ASCII"],
)
def test_response_is_redirected_to_s3_only_when_too_large(
    lambdas: LambdaHarness, output: str, redirects: int
) -> None:
    trace = _send_output(lambdas, output)
    path = f"{build_conversation_path('conv')}/debug-log/{trace.id}"
    response = lambdas.owner.request("GET", path, headers={"Accept-Encoding": "identity"})
    assert [redirect.status_code for redirect in response.history] == [303] * redirects
    assert response.headers["Content-Type"] == "application/json"
    assert response.json()["turn"]["tool_calls"][0]["output"] == output


def test_large_export_keeps_file_name_and_is_deleted_with_conversation(
    lambdas: LambdaHarness,
) -> None:
    outputs = [letter * 3_000_000 for letter in "abc"]
    for minute, output in enumerate(outputs):
        _send_output(lambdas, output, minute)

    response = lambdas.owner.request("GET", EXPORT_PATH)
    assert response.headers["Content-Disposition"] == 'attachment; filename="conv.unscrubbed.json"'
    assert [turn["tool_calls"][0]["output"] for turn in response.json()["turns"]] == outputs
    assert len(lambdas.list_object_keys("downloads/")) == 1

    lambdas.owner.call("DELETE", build_conversation_path("conv"))
    assert lambdas.list_object_keys("") == []


def test_export_failing_midway_returns_error_and_leaves_no_file(
    lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    def fail_midway(*_: object) -> Iterator[bytes]:
        yield b"x" * (9 << 20)
        raise Unavailable("The table is throttled.")

    lambdas.owner.send_spans(build_simple_turn().spans)
    monkeypatch.setattr(traces.export_json, "stream_trace_export", fail_midway)
    assert lambdas.owner.request("GET", EXPORT_PATH).status_code == 503
    assert lambdas.list_object_keys("downloads/") == []
    assert "Uploads" not in get_aws_client("s3").list_multipart_uploads(Bucket="turnlog-files")


class SlowExport:
    """An export whose first attempt timed out. The test triggers the second attempt."""

    def __init__(self, lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch) -> None:
        self._lambdas, invocations = lambdas, []
        for minute in range(3):
            lambdas.owner.send_spans(build_simple_turn(minute=minute).spans)
        self.expected = lambdas.owner.request("GET", EXPORT_PATH)
        document = traces.export_json.stream_trace_export

        def export_slowly(*arguments: Any) -> Iterator[bytes]:
            time.sleep(0.4)
            yield from document(*arguments)

        monkeypatch.setattr(traces.export_json, "stream_trace_export", export_slowly)
        monkeypatch.setattr(async_downloads, "SYNC_TIMEOUT_SECONDS", 0.2)
        monkeypatch.setattr(async_downloads, "WAIT_SECONDS", 0)
        monkeypatch.setattr(
            get_aws_client("lambda"), "invoke", lambda **call: invocations.append(call)
        )
        lambdas.http.follow_redirects = False
        self.url = str(lambdas.owner.request("GET", EXPORT_PATH).next_request.url)
        (self.invocation,) = invocations

    def finish(self) -> None:
        self._lambdas.invoke("export", json.loads(self.invocation["Payload"]))

    def poll_download(self) -> httpx.Response:
        return self._lambdas.owner.request("GET", self.url)


@pytest.fixture
def slow(lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch) -> SlowExport:
    return SlowExport(lambdas, monkeypatch)


def test_slow_export_still_completes(lambdas: LambdaHarness, slow: SlowExport) -> None:
    assert slow.invocation["InvocationType"] == "Event"
    assert lambdas.owner.key not in slow.invocation["Payload"]
    assert slow.poll_download().next_request.url.path == httpx.URL(slow.url).path

    slow.finish()
    response = lambdas.http.send(slow.poll_download().next_request)
    assert response.json()["turns"] == slow.expected.json()["turns"]
    assert response.headers["Content-Disposition"] == slow.expected.headers["Content-Disposition"]


def test_download_is_restricted_to_its_creator(lambdas: LambdaHarness, slow: SlowExport) -> None:
    slow.finish()
    for other in (lambdas.create_client("developer"), lambdas.create_client("owner", "globex")):
        assert other.request("GET", slow.url).status_code == 404
    assert lambdas.create_client("member").request("GET", slow.url).status_code == 403


def test_slow_export_failure_is_reported(slow: SlowExport, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(traces.export_json, "stream_trace_export", lambda *_: 1 / 0)
    slow.finish()
    assert slow.poll_download().status_code == 503


def test_deletion_during_slow_export_leaves_no_file(
    lambdas: LambdaHarness, slow: SlowExport, monkeypatch: pytest.MonkeyPatch
) -> None:
    def export_during_deletion(*_: object) -> Iterator[bytes]:
        lambdas.deployment.files.delete_directory("downloads")  # as the deletion's sweep does
        yield b"{}"

    monkeypatch.setattr(traces.export_json, "stream_trace_export", export_during_deletion)
    slow.finish()
    assert lambdas.list_object_keys("downloads/") == []
    assert slow.poll_download().status_code == 404


def test_large_compressed_response_is_redirected_intact(lambdas: LambdaHarness) -> None:
    output = random.Random(0).randbytes(3_000_000).hex(" ", 8)
    trace = _send_output(lambdas, output)
    path = f"{build_conversation_path('conv')}/debug-log/{trace.id}"
    response = lambdas.owner.request("GET", path, headers={"Accept-Encoding": "gzip"})
    assert [redirect.status_code for redirect in response.history] == [303]
    assert response.headers["Content-Encoding"] == "gzip"
    assert output in response.text
