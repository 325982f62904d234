"""With `mask_at_ingest`, a secret is never stored, and its later repeats are removed."""

import base64
import random
import string
from urllib.parse import quote

import pytest

from tests.services.redaction.test_conversation_secrets import (
    EXPORT_PATH,
    SECRET,
    assert_secret_removed,
    build_plain_spans,
    build_repeating_turn,
    build_revealing_turn,
    get_response_body,
)
from tests.support.client import build_agent_path
from tests.support.product import AppHarness
from tests.support.residue import read_stored_bytes
from tests.support.spans import TraceBuilder, build_message, build_simple_turn

PHRASE = "correct horse battery"


def send_revealing_turn(product: AppHarness, value: str) -> None:
    product.owner.call("PUT", "/guardrails", {"mask_at_ingest": True})
    product.owner.send_spans(build_revealing_turn(value=value).spans)


def get_exported_answer(product: AppHarness, answer: str) -> str:
    product.owner.send_spans((trace := build_simple_turn(minute=1, answer=answer)).spans)
    return product.owner.get(EXPORT_PATH, turn_id=trace.id)["turns"][0]["assistant_response"]


@pytest.mark.parametrize("between", [0, 20])
@pytest.mark.parametrize("value", ["Zq9!x", "Tr0ub4", PHRASE, "k9(Zq;2,x7Lw", "пароль 77"])
def test_short_or_multiword_secret_is_detected(local: AppHarness, value: str, between: int) -> None:
    send_revealing_turn(local, value)
    assert value.encode() not in read_stored_bytes(local)
    local.owner.send_spans(
        build_plain_spans(range(1, 1 + between))
        + (later := build_repeating_turn(50, value=value)).spans
    )
    local.advance_clock(seconds=5)
    assert_secret_removed(local, later.id, value)


def test_pin_is_removed_only_as_whole_token(product: AppHarness) -> None:
    send_revealing_turn(product, "4471")
    answer = get_exported_answer(product, "Use 4471. Order 944712 costs 3.4471")
    assert answer == "Use [redacted]. Order 944712 costs 3.4471"


def test_encoded_forms_are_removed(local: AppHarness) -> None:
    send_revealing_turn(local, PHRASE)
    encoded = base64.b64encode(PHRASE.encode()).decode()
    assert get_exported_answer(local, f"{quote(PHRASE)} {encoded}") == "[redacted] [redacted]"


@pytest.mark.parametrize("seed", range(8))
def test_masking_removes_repeats_that_scrubbing_does(local: AppHarness, seed: int) -> None:
    rng, answers = random.Random(seed), []
    value = (
        "K7" + "".join(rng.choices(string.ascii_letters + " 123(;é", k=rng.randint(2, 14))) + "z"
    )
    text = "".join(rng.choices([value, value[:-1], " ", "x", "/", ".", "\n", "9"], k=60))
    for tenant, is_masked in (("acme", False), ("globex", True)):
        local.owner = local.create_client("owner", tenant)
        local.owner.call("PUT", "/guardrails", {"mask_at_ingest": is_masked})
        local.owner.send_spans(build_revealing_turn(value=value).spans)
        answers.append(get_exported_answer(local, f"{value} {text}"))
    assert answers[0] == answers[1]
    assert answers[0].startswith("[redacted]")


def test_unkeyed_hash_is_stored_only_for_long_tokens(local: AppHarness) -> None:
    send_revealing_turn(local, "4471")
    send_revealing_turn(local, SECRET)
    local.deployment.encryption_key = lambda: b"another key"
    assert get_exported_answer(local, f"4471 and {SECRET}") == "4471 and [redacted]"


@pytest.mark.parametrize("value", [SECRET, PHRASE])
def test_masked_secret_is_retained_while_any_turn_repeats_it(local: AppHarness, value: str) -> None:
    send_revealing_turn(local, value)
    local.advance_clock(days=20)
    local.owner.send_spans(build_repeating_turn(value=value).spans)
    local.advance_clock(seconds=5)
    local.run_jobs()
    local.advance_clock(days=11)
    exported = get_response_body(local.owner, EXPORT_PATH)
    assert (value.encode() in exported, b"You said [redacted]" in exported) == (False, True)


def run_due_jobs(product: AppHarness, seconds: float = 5) -> None:
    product.advance_clock(seconds=seconds)
    product.run_jobs()


@pytest.mark.parametrize("value", [SECRET, PHRASE])
def test_repeat_in_later_request_is_never_stored(product: AppHarness, value: str) -> None:
    send_revealing_turn(product, value)
    product.owner.send_spans((later := build_repeating_turn(value=value)).spans)
    product.owner.call(
        "POST", f"{build_agent_path('conv')}/turns", {"user_message": f"Is it {value}?"}
    )
    assert value.encode() not in read_stored_bytes(product)
    assert product.owner.get_turn(later.id)["user_message"] == "You said [redacted] earlier"


def test_repeat_in_same_trace_is_never_stored(product: AppHarness) -> None:
    product.owner.call("PUT", "/guardrails", {"mask_at_ingest": True})
    trace = TraceBuilder()
    product.owner.send_spans([trace.add_tool_call("reset", result={"password": SECRET})])
    product.owner.send_spans([trace.add_tool_call("notify", arguments={"text": f"Use {SECRET}"})])
    assert SECRET.encode() not in read_stored_bytes(product)


@pytest.mark.parametrize("step_count", [1, 60])
def test_repeat_that_precedes_its_root_span_is_rewritten(
    product: AppHarness, step_count: int
) -> None:
    send_revealing_turn(product, SECRET)
    trace, history = TraceBuilder(minute=1), []
    for index in range(step_count):
        history.append(
            build_message("user", f"Attempt {index} with {SECRET}. " + "Please retry. " * 20)
        )
        trace.add_model_call(index, index + 1, attributes={"gen_ai.input.messages": list(history)})
    for offset in range(0, step_count, 20):
        product.owner.send_spans(trace.spans[offset : offset + 20])
    product.owner.send_spans([trace.add_agent()])
    expected_export = product.owner.get(EXPORT_PATH, turn_id=trace.id)["turns"]

    run_due_jobs(product)
    run_due_jobs(product, seconds=1000)
    assert SECRET.encode() not in read_stored_bytes(product)
    assert product.owner.get(EXPORT_PATH, turn_id=trace.id, scrub=False)["turns"] == expected_export


def test_value_stored_before_it_is_revealed_is_rewritten(product: AppHarness) -> None:
    send_revealing_turn(product, PHRASE)
    product.owner.send_spans(build_repeating_turn(minute=1).spans + build_plain_spans(range(2, 5)))
    run_due_jobs(product)
    product.owner.send_spans(build_revealing_turn(minute=9).spans)
    run_due_jobs(product)
    run_due_jobs(product, seconds=1000)
    assert SECRET.encode() not in read_stored_bytes(product)


def test_masking_does_not_reach_other_conversations_or_ids(local: AppHarness) -> None:
    send_revealing_turn(local, "4471")
    local.owner.send_spans((other := build_simple_turn("other", 1, question="Order 4471?")).spans)
    local.owner.send_spans(
        (other_agent := build_simple_turn("conv", 1, question="Order 4471?")).spans, "shop"
    )
    trace = TraceBuilder(SECRET, 2)
    local.owner.send_spans([trace.add_tool_call("login", result={"password": SECRET})])
    local.owner.send_spans([trace.add_agent()])
    run_due_jobs(local)
    assert local.owner.get_turn(other.id, "other")["user_message"] == "Order 4471?"
    assert local.owner.get_turn(other_agent.id, "conv@shop")["user_message"] == "Order 4471?"
    assert [row["id"] for row in local.owner.get_rows(SECRET)] == [trace.id]
