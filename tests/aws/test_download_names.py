"""A download that is redirected to S3 keeps its file name."""

import re

import pytest

from tests.aws.support.lambdas import LambdaHarness
from tests.aws.support.template import get_properties
from tests.support.client import build_agent_path
from tests.support.spans import build_simple_turn
from turnlog.aws import large_responses


def test_link_and_file_name_omit_scrubbed_id(
    lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    lambdas.owner.call("PUT", "/guardrails", {"pii": True})
    lambdas.owner.send_spans(build_simple_turn("maria@example.com").spans)
    monkeypatch.setattr(large_responses, "_MAX_PAYLOAD_BYTES", 100)
    path = f"{build_agent_path('maria@example.com')}/execution-trace/export"
    response = lambdas.owner.request("GET", path)
    assert [earlier.status_code for earlier in response.history] == [303]
    assert "maria" not in str(response.url)
    assert re.search(r'"redacted-\w+\.trace\.json"', response.headers["Content-Disposition"])


def test_bucket_cors_exposes_file_name_header() -> None:
    (rule,) = get_properties("Bucket")["CorsConfiguration"]["CorsRules"]
    assert "Content-Disposition" in rule["ExposedHeaders"]
