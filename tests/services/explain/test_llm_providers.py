"""Request requirements of Bedrock and Azure, tested without connecting to either."""

import json
from collections.abc import Iterator
from typing import Any

import pytest
import urllib3

from tests.services.explain.test_explain import VALID_COMPLETION, explain_turn
from tests.services.explain.test_llm_responses import explain_with_replies
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver, MockReply
from tests.support.spans import build_simple_turn
from turnlog.services.common.settings import Settings
from turnlog.services.llm import client


@pytest.mark.parametrize(
    ("base_url", "limit"),
    [
        ("https://api.openai.com/v1", "max_completion_tokens"),
        ("https://mine.openai.azure.com/openai/v1/", "max_completion_tokens"),
        ("https://mine.cognitiveservices.azure.com/openai/v1", "max_completion_tokens"),
        ("https://mine.services.ai.azure.com/openai/v1", "max_completion_tokens"),
        ("https://api.openai.com.example.com/v1", "max_tokens"),
    ],
)
def test_token_limit_uses_provider_parameter_name(
    monkeypatch: pytest.MonkeyPatch, base_url: str, limit: str
) -> None:
    sent: list[Any] = []

    def request(method: str, address: str, json: Any, **_: Any) -> urllib3.HTTPResponse:
        sent.append(json)
        return urllib3.HTTPResponse(VALID_COMPLETION.body, status=200)

    monkeypatch.setattr(urllib3, "request", request)
    client.generate_completion(
        Settings(llm_model="gpt-5", llm_base_url=base_url), "Explain.", "A run."
    )
    assert [body.keys() - {"model", "messages"} for body in sent] == [{limit}]


def test_token_limit_is_retried_under_other_parameter_name(
    local: AppHarness, receiver: MockReceiver
) -> None:
    rejection = MockReply(
        400, b"'max_tokens' is not supported. Use 'max_completion_tokens' instead."
    )
    assert explain_with_replies(local, receiver, rejection, VALID_COMPLETION)["source"] == "model"
    assert receiver.calls[1].json()["max_completion_tokens"] == 16_000


def test_base_url_keeps_query_string(receiver: MockReceiver) -> None:
    receiver.set_replies(VALID_COMPLETION)
    base_url = f"{receiver.url}/openai/deployments/mine?api-version=2025-04-01"
    client.generate_completion(
        Settings(llm_model="mine", llm_base_url=base_url), "Explain.", "A run."
    )
    assert (
        receiver.calls[0].path == "/openai/deployments/mine/chat/completions?api-version=2025-04-01"
    )


@pytest.fixture
def bedrock(receiver: MockReceiver, monkeypatch: pytest.MonkeyPatch) -> Iterator[MockReceiver]:
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", receiver.url)
    client._create_bedrock_client.cache_clear()
    yield receiver
    client._create_bedrock_client.cache_clear()


@pytest.mark.parametrize(
    ("status", "code", "words"),
    [
        (403, "AccessDeniedException", "Not authorized: aws-marketplace:Subscribe. My otter."),
        (404, "ResourceNotFoundException", "Model use case details are missing. My otter."),
    ],
)
def test_subscription_error_is_explained_and_logged(
    local: AppHarness,
    bedrock: MockReceiver,
    caplog: pytest.LogCaptureFixture,
    status: int,
    code: str,
    words: str,
) -> None:
    bedrock.set_replies(
        MockReply(status, json.dumps({"message": words}).encode(), {"x-amzn-ErrorType": code})
    )
    local.deployment.settings.llm_model = "us.anthropic.claude"
    local.owner.send_spans((trace := build_simple_turn()).spans)
    result = explain_turn(local, trace.id)
    assert result["source"] == "rules"
    assert "playground in Bedrock's console" in result["error"]
    (line,) = caplog.messages
    assert line.startswith("The model failed")
    assert (code in line, "otter" in line) == (True, False)


def test_model_arn_selects_its_region(bedrock: MockReceiver) -> None:
    answer = {"output": {"message": {"content": [{"text": "{}"}]}}, "stopReason": "end_turn"}
    bedrock.set_replies(MockReply(body=json.dumps(answer).encode()))
    arn = "arn:aws:bedrock:eu-west-3:123456789012:application-inference-profile/abc"
    assert client.generate_completion(Settings(llm_model=arn), "Explain.", "A run.").text == "{}"
    assert "/eu-west-3/bedrock/" in bedrock.calls[0].headers["authorization"]
