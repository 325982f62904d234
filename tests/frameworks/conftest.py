"""Real frameworks on a scripted model, in runs with unusual structure."""

import asyncio
from collections.abc import Iterator

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from tests.frameworks.harness import FrameworkHarness
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver


@pytest.fixture
def bench(server: AppHarness, receiver: MockReceiver) -> Iterator[FrameworkHarness]:
    headers = {"Authorization": f"Bearer {server.create_client('agent').key}"}
    provider = TracerProvider()
    provider.add_span_processor(
        SimpleSpanProcessor(OTLPSpanExporter(f"{server.url}/v1/traces", headers=headers))
    )
    with asyncio.Runner():  # a framework's `run_sync` would create an event loop and leave it open
        yield FrameworkHarness(server, receiver, provider)
    provider.shutdown()
