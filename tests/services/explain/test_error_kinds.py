"""Rule-based classification of provider errors, and of errors that resemble them."""

from typing import Any

import pytest

from tests.services.explain.test_explain import explain_turn
from tests.support.client import build_agent_path
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder
from turnlog.traces.findings import error_kinds as kinds

MESSAGES: dict[kinds.ErrorKind | None, list[str]] = {
    kinds.QUOTA_ERROR: [
        "Error code: 429 - {'error': {'message': 'You exceeded your current quota, please check "
        "your plan and billing details.', 'type': 'insufficient_quota'}}",
        "Error code: 400 - {'error': {'type': 'invalid_request_error', 'message': 'Your credit "
        "balance is too low to access the Anthropic API.'}}",
        "Error code: 402 - {'error': {'message': 'Insufficient Balance'}}",
        "Billing hard limit has been reached",
    ],
    kinds.RATE_LIMIT: [
        "429 Rate limit reached for model `llama-3.3-70b-versatile` on tokens per day (TPD): Limit "
        "100000. Upgrade to Dev Tier today at https://console.groq.com/settings/billing",
        "ClientError: 429 RESOURCE_EXHAUSTED. {'error': {'code': 429}}",
        '[API Error: [{"error": {"code": 429, "message": "Resource exhausted."}}]]',
        "You exceeded your current quota, please check your plan. Please retry in 21.3s.",
        "An error occurred (ThrottlingException) when calling the Converse operation (reached max "
        "retries: 4): Too many tokens, please wait before trying again.",
        "Client error '429 Too Many Requests' for url 'https://api.example.com/orders/404'",
        "litellm.RateLimitError: AnthropicException - slow down",
        "Request failed with status code 429",
        "API rate limit exceeded for user ID 500.",
        "Requests to the ChatCompletions_Create Operation have exceeded token rate limit",
    ],
    kinds.CREDENTIAL_ERROR: [
        "Error code: 401 - {'error': {'message': 'Incorrect API key provided: sk-ab***'}}",
        "400 INVALID_ARGUMENT. {'error': {'code': 400, 'message': 'API key not valid.'}}",
        '{"type":"error","error":{"type":"authentication_error","message":"invalid x-api-key"}}',
        "An error occurred (AccessDeniedException) when calling the InvokeModel operation",
        "403 Client Error: Forbidden for url: https://api.example.com/billing",
        "HTTP Error 401: Unauthorized",
        'FATAL: password authentication failed for user "app"',
        "[Errno 13] Permission denied: '/etc/timeout'",
    ],
    kinds.TIMEOUT_ERROR: [
        "Request timed out.",
        "HTTPSConnectionPool(host='api.example.com', port=443): Read timed out. (read timeout=500)",
        "timeout of 5000ms exceeded",
        "rpc error: context deadline exceeded",
        "Server error '504 Gateway Timeout' for url 'https://api.example.com'",
        "canceling statement due to statement timeout",
    ],
    kinds.PROMPT_TOO_LONG: [
        "Error code: 400 - {'error': {'message': \"This model's maximum context length is 8192 "
        "tokens.\", 'code': 'context_length_exceeded'}}",
        "prompt is too long: 200429 tokens > 200000 maximum",
        "An error occurred (ValidationException): Input is too long for requested model.",
        "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
    ],
    kinds.STEP_LIMIT: [
        "Recursion limit of 25 reached without hitting a stop condition.",
        "Max turns (10) exceeded",
        "The next request would exceed the request_limit of 50",
    ],
    kinds.NETWORK_ERROR: [
        "Connection error.",
        "connect ECONNREFUSED 10.0.0.7:443",
        "[Errno -2] Name or service not known",
        "[Errno 104] Connection reset by peer",
    ],
    kinds.PROVIDER_ERROR: [
        "Error code: 529 - {'type': 'error', 'error': {'type': 'overloaded_error'}}",
        "status_code: 503, model_name: gemini-2.5-flash, body: The model is overloaded.",
        "The server had an error while processing your request. Sorry about that!",
        "502 Bad Gateway",
    ],
    kinds.NOT_FOUND_ERROR: [
        "Order 429 not found",
        "Error code: 404 - {'error': {'message': 'The model `gpt-9` does not exist'}}",
        "Traceback (most recent call last):\n  retry('rate limit exceeded')\n"
        "FileNotFoundError: [Errno 2] No such file or directory: 'a.txt'",
    ],
    kinds.INVALID_REQUEST: [
        "Missing required field billing_address",
        "lookup() missing 1 required positional argument: 'timeout'",
        "Error code: 400 - {'error': {'message': \"Unknown parameter: 'rate_limit'.\"}}",
    ],
    None: [
        "Refund of $500 exceeds the order total",
        "500 units are out of stock",
        "Room 404 is occupied",
        "Customer has no 401(k) plan",
        "Invoice 402 is already paid",
        "Error code: 4290",
        "Promo code 500 has expired",
        "timeout must be a positive integer",
        "The offer's deadline has passed",
        "Your connection to Madrid was cancelled",
        "This item is unavailable in size M",
        "Delivery service unavailable in your area",
        "The permission slip is unsigned",
        "Interest rate limit exceeded for this loan",
        "The customer's credit balance is too low",
        "Sales quota exceeded, bonus already paid",
        "Lithium batteries are forbidden in checked bags",
        "No article matches 'request timed out'",
        "Invalid token in the expression at column 3",
        "The truck is overloaded",
        "KeyError: 'billing'",
        "",
    ],
}


@pytest.mark.parametrize(
    ("message", "kind"), [(text, kind) for kind, texts in MESSAGES.items() for text in texts]
)
def test_cause_is_classified_only_when_unambiguous(
    message: str, kind: kinds.ErrorKind | None
) -> None:
    result = kinds.classify_error(message, ["RuntimeError"], is_model=True)
    assert (result and result.description) == (kind and kind.description)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"raised": "openai.RateLimitError"}, "failed with a rate limit: "),
        ({"attributes": {"http.response.status_code": 403}}, "failed with an authentication"),
        ({"attributes": {"http.response.status_code": 402}}, "failed: "),
        ({}, 'failed: "Refund of $500 exceeds the order total".'),
    ],
)
def test_span_attributes_take_precedence_over_message(
    local: AppHarness, options: Any, words: str
) -> None:
    trace = TraceBuilder()
    (
        trace.add_tool_call("refund", error="Refund of $500 exceeds the order total", **options),
        trace.add_agent(),
    )
    local.owner.send_spans(trace.spans)
    assert words in explain_turn(local, trace.id)["diagnosis"]


def test_rejected_tool_is_not_reported_as_called(local: AppHarness) -> None:
    trace = TraceBuilder()
    trace.add_tool_call("lookup_order"), trace.add_agent()
    local.owner.send_spans(trace.spans)
    request = {"turn_id": trace.id, "tool": "refund", "input": {"cents": 500}}
    approval = local.owner.call("POST", f"{build_agent_path('conv')}/approvals", request)
    approval = approval.get("approval", approval)
    local.owner.call("POST", f"/approvals/{approval['id']}/decision", {"decision": "reject"})
    summary = explain_turn(local, trace.id)["summary"]
    assert "It called lookup_order. A request to call refund was rejected" in summary
