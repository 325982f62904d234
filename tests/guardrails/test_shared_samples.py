"""Tests against the sample cases and captured traces stored outside the repository."""

import importlib
import random
from pathlib import Path

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.corpus import CAPTURES
from turnlog.guardrails import Rules, scrubber_for

SHARED_DIRECTORY = Path(__file__).parents[3] / "shared"
SCRUBBER = scrubber_for(Rules())


@pytest.mark.skipif(not SHARED_DIRECTORY.is_dir(), reason="no ../shared directory")
def test_sample_cases_pass_on_fresh_seeds(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.syspath_prepend(SHARED_DIRECTORY)
    samples = importlib.import_module("secret_cases")
    first = random.randrange(10**9)
    for seed in range(first, first + 5):
        for case in samples.cases(seed):
            scrubbed = SCRUBBER.scrub(case.payload)
            assert (case.leaked(scrubbed), case.lost(scrubbed)) == ([], []), (seed, case.kind)


def test_nothing_is_removed_from_captured_traces() -> None:
    for path in sorted(path for capture in CAPTURES for path in capture.glob("*.pb")):
        request = MessageToDict(ExportTraceServiceRequest.FromString(path.read_bytes()))
        assert SCRUBBER.review(request)[1] == [], path
