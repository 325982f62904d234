"""The emulator enforces Lambda's payload limit, and the exporter stays within it."""

import gzip
import os
import pty
import re
import subprocess

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from scripts.sam import STACK_NAME
from scripts.tools import ROOT
from tests.aws.support.deployed import DeployedStack
from tests.support.client import PROTOBUF_HEADERS, ApiClient
from tests.support.sdk import export_spans, to_readable_span
from tests.support.spans import build_simple_turn, encode_request
from tests.support.tool_loops import build_tool_loop
from turnlog.recorder import Exporter


@pytest.mark.parametrize(("size", "status"), [(4_600_000, 200), (4_800_000, 413)])
def test_request_size_is_measured_decompressed_and_base64_encoded(
    owner: ApiClient, size: int, status: int
) -> None:
    body = encode_request(build_simple_turn(answer="x " * (size // 2)).spans)
    for content, headers in ((body, {}), (gzip.compress(body), {"Content-Encoding": "gzip"})):
        sent = owner.request(
            "POST", "/v1/traces", content=content, headers=PROTOBUF_HEADERS | headers
        )
        assert sent.status_code == status


def test_printed_exporter_settings_lose_no_span(
    stack: DeployedStack, owner: ApiClient, tenant: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    command = [ROOT / ".venv/bin/turnlog", "keys", "create", "--role", "agent", "--tenant", tenant]
    controller, terminal = pty.openpty()  # the settings are printed only to a terminal
    with os.fdopen(controller, "rb"), os.fdopen(terminal, "wb") as stdout:
        result = subprocess.run(
            [*command, "--stack", STACK_NAME],
            env=stack.emulator.get_process_environment() | {"TURNLOG_URL": stack.url},
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            check=True,
        ).stderr
    for name, value in re.findall(r"export (OTEL_\w+)=(\S+)", result):
        monkeypatch.setenv(name, value)
    run = build_tool_loop(40, "log line\n" * 1000, "long")
    assert len(encode_request(run.spans[-64:])) > 4_800_000

    processor = BatchSpanProcessor(OTLPSpanExporter(timeout=60))
    for span in run.spans:
        processor.on_end(to_readable_span(span))
    processor.force_flush()
    processor.shutdown()
    turn = owner.get_turn(run.id, "long")
    assert (len(turn["steps"]), turn["missing_step_count"]) == (len(run.spans), 0)


def test_five_long_runs_in_parallel_lose_no_span(stack: DeployedStack, owner: ApiClient) -> None:
    runs = [build_tool_loop(25, "log line\n" * 1000, f"run-{number}") for number in range(5)]
    spans = [
        span for span_group in zip(*(run.spans for run in runs), strict=True) for span in span_group
    ]
    export_spans(spans, Exporter(url=stack.url, key=owner.key))
    for number, run in enumerate(runs):
        turn = owner.get_turn(run.id, f"run-{number}")
        assert (len(turn["steps"]), turn["missing_step_count"]) == (len(run.spans), 0)
