"""Explanations, and the scrubbing before them."""

import json
import random
import string
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.client import build_agent_path, build_conversation_path
from tests.support.corpus import CAPTURES, send_capture
from tests.support.product import AppHarness, run_in_process
from tests.support.receiver import MockReceiver, MockReply, run_receiver
from tests.support.residue import read_stored_bytes
from tests.support.spans import TraceBuilder, build_key_values, build_simple_turn, encode_request
from tests.support.waiting import wait_until
from turnlog.errors import Unavailable
from turnlog.guardrails import Scrubber


def build_completion(content: str, finish_reason: str = "stop") -> MockReply:
    choice = {"message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}
    return MockReply(body=json.dumps({"choices": [choice]}).encode())


VALID_COMPLETION = build_completion('{"summary": "It looked the order up."}')


def configure_model(product: AppHarness, receiver: MockReceiver, *replies: MockReply) -> None:
    product.deployment.settings.llm_model = "narrator"
    product.deployment.settings.llm_base_url = f"{receiver.url}/v1/"
    receiver.set_replies(*replies)


def get_explanation_path(trace_id: str, conversation_id: str = "conv") -> str:
    return f"{build_conversation_path(conversation_id)}/debug-log/{trace_id}/explanation"


def explain_turn(product: AppHarness, trace_id: str, conversation_id: str = "conv") -> Any:
    path = get_explanation_path(trace_id, conversation_id)
    explanation = product.owner.call("POST", path)["explanation"]
    while explanation["status"] == "pending":
        try:
            product.run_jobs()
        except Unavailable:
            product.advance_clock(10)
        explanation = product.owner.get(path)["explanation"]
    return explanation


def test_llm_explanation_is_cached_per_turn_version(
    product: AppHarness, receiver: MockReceiver
) -> None:
    trace = build_simple_turn()
    step_id = trace.spans[0].span_id.hex()
    result = {
        "summary": "S",
        "diagnosis": "D",
        "suggested_fix": "F",
        "step_ids": [step_id, "made-up"],
    }
    configure_model(
        product, receiver, build_completion(f"Here it is:\n```json\n{json.dumps(result)}\n```")
    )
    product.owner.send_spans(trace.spans)
    assert product.owner.request("GET", get_explanation_path(trace.id)).status_code == 404
    expected = result | {
        "step_ids": [step_id],
        "status": "ready",
        "source": "model",
        "error": None,
        "model": "narrator",
    }
    assert explain_turn(product, trace.id) == explain_turn(product, trace.id) == expected
    assert [call.path for call in receiver.calls] == ["/v1/chat/completions"]

    product.owner.send_spans([trace.add_tool_call()])
    assert product.owner.request("GET", get_explanation_path(trace.id)).status_code == 404
    explain_turn(product, trace.id)
    product.owner.call("PUT", "/guardrails", {"keys": ["order_id"]})
    assert product.owner.request("GET", get_explanation_path(trace.id)).status_code == 404
    explain_turn(product, trace.id)
    assert len(receiver.calls) == 3


def test_concurrent_requests_call_llm_once(server: AppHarness, receiver: MockReceiver) -> None:
    trace = build_simple_turn()
    configure_model(server, receiver, VALID_COMPLETION)
    server.owner.send_spans(trace.spans)
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(lambda _: server.owner.call("POST", get_explanation_path(trace.id)), range(8))
        )
    wait_until(
        lambda: server.owner.get(get_explanation_path(trace.id))["explanation"]["status"] == "ready"
    )
    assert len(receiver.calls) == 1


@pytest.mark.parametrize(
    ("reply", "tries", "words"),
    [
        (MockReply(429, b"slow down"), 3, "429: slow down"),
        (MockReply(None), 3, "did not answer"),
        (MockReply(401, b"bad key"), 1, "401: bad key"),
        (MockReply(200, b"<html>"), 1, "chat completion"),
        (build_completion("I cannot help with that."), 1, "not the JSON"),
        (build_completion('{"summary": "It ran out of', "length"), 1, "(length)"),
    ],
)
def test_llm_failure_falls_back_to_rules_and_is_retryable(
    local: AppHarness, receiver: MockReceiver, reply: MockReply, tries: int, words: str
) -> None:
    trace = build_simple_turn()
    local.owner.send_spans(trace.spans)
    configure_model(local, receiver, reply)
    explanation = explain_turn(local, trace.id)
    assert (explanation["status"], explanation["source"], len(receiver.calls)) == (
        "ready",
        "rules",
        tries,
    )
    assert words in explanation["error"]
    receiver.set_replies(VALID_COMPLETION)
    assert explain_turn(local, trace.id)["source"] == "model"


def test_llm_calls_are_limited_per_tenant_and_day(
    local: AppHarness, receiver: MockReceiver
) -> None:
    configure_model(local, receiver, VALID_COMPLETION)
    local.deployment.settings.llm_daily_explanations = 1
    first, second = build_simple_turn(), build_simple_turn()
    local.owner.send_spans(first.spans + second.spans)
    assert [explain_turn(local, trace.id)["source"] for trace in (first, second)] == [
        "model",
        "rules",
    ]
    local.advance_clock(days=1)
    assert explain_turn(local, second.id)["source"] == "model"


def test_nothing_is_sent_if_scrubber_fails(
    local: AppHarness, receiver: MockReceiver, monkeypatch: pytest.MonkeyPatch
) -> None:
    trace = build_simple_turn()
    configure_model(local, receiver, VALID_COMPLETION)
    local.owner.send_spans(trace.spans)
    monkeypatch.setattr(Scrubber, "scrub", lambda self, value: 1 / 0)
    assert (explain_turn(local, trace.id)["status"], receiver.calls) == ("failed", [])


def test_long_run_is_truncated_around_its_error(local: AppHarness, receiver: MockReceiver) -> None:
    trace = TraceBuilder()
    for n in range(1500):
        trace.add_tool_call(
            f"tool{n}", n, n + 1, result="语" * 900, error="disk full" if n == 700 else None
        )
    trace.add_agent(end=2000)
    configure_model(local, receiver, VALID_COMPLETION)
    local.owner.send_spans(trace.spans)
    explain_turn(local, trace.id)
    instructions, data = (message["content"] for message in receiver.calls[0].json()["messages"])
    assert len((instructions + data).encode()) <= 12_000 * 3
    assert {f"execute_tool tool{n}" for n in range(698, 703)} <= {
        step["name"] for step in json.loads(data)["steps"]
    }


@pytest.mark.parametrize(
    ("error", "words"),
    [
        ("429 Too Many Requests", "rate limit"),
        ("401 Unauthorized", "authentication"),
        ("Read timed out", "time-out"),
    ],
)
def test_rules_report_root_error_with_tool_and_arguments(
    local: AppHarness, error: str, words: str
) -> None:
    trace = TraceBuilder()
    for n in range(3):
        trace.add_tool_call("poll", n, n + 1, {"job": 1})
    failed_tool = trace.add_tool_call(
        "refund", arguments={"order": "A-1", "api_key": "k9Xw2LmQ7pZr4TnV"}, error=error
    )
    trace.add_agent(error="The run failed")
    local.owner.send_spans(trace.spans)
    result = explain_turn(local, trace.id)
    assert (result["source"], result["error"], failed_tool.span_id.hex() in result["step_ids"]) == (
        "rules",
        None,
        True,
    )
    for expected in (
        "refund",
        '"order":"A-1"',
        '"api_key":"[redacted]"',
        error,
        words,
        "poll was called 3 times",
    ):
        assert expected in result["diagnosis"]


@pytest.mark.parametrize("capture", CAPTURES, ids=lambda path: path.name)
def test_rules_report_root_cause_of_each_capture(local: AppHarness, capture: Path) -> None:
    expected = json.loads((capture / "expected.json").read_text())
    send_capture(local.owner, capture)
    (failed,) = (turn for turn in expected["turns"] if turn["status"] == "failed")
    diagnosis = explain_turn(local, failed["trace_id"], expected["conversation_id"])["diagnosis"]
    assert diagnosis.startswith(
        "The call to the model gpt-4o-mini failed with a fault on the provider's side"
    )
    assert failed["error"] in diagnosis


FORMS = (
    '{{"user": "u", "password": "{}"}}',
    "Authorization: Bearer {}",
    "postgres://app:{}@db.internal/orders",
    "run --api-key {} --verbose",
    "it said ghp_{} and left",
)
LOCATIONS = (
    "attribute",
    "input",
    "name",
    "status",
    "event name",
    "event",
    "link",
    "resource",
    "scope",
    "state",
)


def build_turn_with_secret(
    location: str, text: str, span_index: int, secret: str, conversation: str
) -> tuple[TraceBuilder, bytes]:
    """Put `text` at `location`, and repeat the bare `secret` in the answer."""
    trace = TraceBuilder(conversation)
    trace.add_retrieval([("a.pdf", 1, 0.9, "text")]), trace.add_model_call(), trace.add_tool_call()
    trace.add_agent(answer=f"I used {secret} for it.")
    request = ExportTraceServiceRequest.FromString(encode_request(trace.spans))
    group = request.resource_spans[0]
    span, pair = group.scope_spans[0].spans[span_index], build_key_values({"note": text})
    match location:
        case "attribute":
            span.attributes.extend(pair)
        case "input":
            span.attributes.extend(build_key_values({"input.value": json.dumps({"body": text})}))
        case "name":
            span.name = text
        case "status":
            span.status.code, span.status.message = 2, text
        case "event name":
            span.events.add(name=text)
        case "event":
            span.events.add(
                name="exception", attributes=build_key_values({"exception.message": text})
            )
        case "link":
            span.links.add(attributes=pair)
        case "resource":
            group.resource.attributes.extend(pair)
        case "scope":
            group.scope_spans[0].scope.attributes.extend(pair)
        case "state":
            span.trace_state = text
    return trace, request.SerializeToString()


def test_no_secret_fragment_leaks_from_any_span_location(tmp_path: Path) -> None:
    numbers = count()
    with run_in_process("sqlite", tmp_path) as product, run_receiver() as receiver:
        configure_model(product, receiver, VALID_COMPLETION)

        @settings(max_examples=80)
        @given(st.sampled_from(LOCATIONS), st.sampled_from(FORMS), st.integers(0, 3), st.integers())
        def check(place: str, form: str, position: int, seed: int) -> None:
            body = "".join(random.Random(seed).choices(string.ascii_letters + string.digits, k=36))
            secret, name = f"ghp_{body}" if "ghp_" in form else body, f"conv{next(numbers)}"
            trace, request = build_turn_with_secret(
                place, form.format(body), position, secret, name
            )
            product.owner.send_spans(request)
            assert explain_turn(product, trace.id, name)["source"] == "model"
            exports = [
                f"{build_agent_path(name)}/execution-trace/export?format={f}"
                for f in ("json", "otlp", "evals")
            ]
            outbound = receiver.calls[-1].body + b"".join(
                product.owner.request("GET", path).raise_for_status().content for path in exports
            )
            assert not any(body[start : start + 10].encode() in outbound for start in range(27))

        check()


def test_new_rule_applies_and_each_removal_names_its_rule(product: AppHarness) -> None:
    trace, owner = build_simple_turn(), product.owner
    tool = trace.add_tool_call(arguments={"password": "Otter4471x", "voucher": "VCH-991"})
    owner.send_spans(trace.spans)
    path = f"{build_conversation_path('conv')}/debug-log/{trace.id}/redactions"
    assert owner.get(path)["turn"]["tool_calls"][0]["input"]["voucher"] == "VCH-991"
    owner.call("PUT", "/guardrails", {"patterns": [r"VCH-\d+"]})
    review = owner.get(path)
    markers = sorted(review["turn"]["tool_calls"][0]["input"].values())
    assert markers == sorted(f"[redacted: {removal['rule']}]" for removal in review["removals"])
    assert {removal["step_id"] for removal in review["removals"]} == {tool.span_id.hex()}
    assert owner.get_turn(trace.id)["tool_calls"][0]["input"]["password"] == "Otter4471x"
    response = owner.request("PUT", "/guardrails", json={"patterns": ["(a"]})
    assert (response.status_code, response.json()["detail"].partition(":")[0]) == (
        422,
        "patterns.0",
    )


def test_masking_at_ingest_stores_no_secret(product: AppHarness) -> None:
    owner, trace, secret = product.owner, build_simple_turn(), {"password": "Otter4471x"}
    owner.call("PUT", "/guardrails", {"mask_at_ingest": True})
    trace.add_tool_call(arguments=secret)
    owner.send_spans(trace.spans)
    owner.call(
        "POST",
        f"{build_agent_path('conv')}/approvals",
        {"turn_id": trace.id, "tool": "login", "input": secret},
    )
    owner.call(
        "POST",
        f"{build_agent_path('conv')}/turns",
        {"tool_calls": [{"tool": "login", "input": secret}]},
    )
    assert owner.get_rows()[0]["tokens_used"] == 1100
    assert b"Otter4471x" not in read_stored_bytes(product)
