"""A tenant's rules apply to payloads, and never to the structure of spans and messages."""

import json
import random
from pathlib import Path
from typing import Any

import pytest

from tests.support.client import build_agent_path, build_conversation_path
from tests.support.corpus import CAPTURES, send_capture
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder
from turnlog.guardrails import Part, Rules, scrubber_for

STRUCTURAL_KEYS = [
    *("name", "role", "content", "id", "type", "text", "value", "parts", "input", "output"),
    *("attributes", "resource", "messages", "message", "model", "status", "arguments", "result"),
    *("service.name", "gen_ai.tool.name", "tokens", "kind", "score", "function", "events"),
]
ARGUMENTS = {"name": "Maria Lopez", "role": "buyer", "id": "C-4471", "city": "Lyon"}
SCRUBBED_ARGUMENTS = {
    "name": "[redacted]",
    "role": "[redacted]",
    "id": "[redacted]",
    "city": "Lyon",
}


def build_messages(arguments: dict[str, Any]) -> list[Any]:
    call = {"name": "find", "arguments": json.dumps(arguments)}
    return [
        {"role": "user", "content": [{"type": "text", "text": "Find her"}]},
        {"role": "assistant", "tool_calls": [{"id": "c1", "type": "function", "function": call}]},
        {"role": "tool", "tool_call_id": "c1", "content": json.dumps(arguments)},
        {"role": "assistant", "parts": [{"type": "tool_call", "id": "c2", "arguments": arguments}]},
        {"role": "user", "content": [{"toolResult": {"content": [{"json": arguments}]}}]},
    ]


def build_span(**attributes: Any) -> dict[str, Any]:
    span_attributes = {name.replace("__", "."): value for name, value in attributes.items()}
    return {"name": "chat", "attributes": span_attributes}


def get_redacted_turn(product: AppHarness, turn_id: str, conversation: str = "conv") -> Any:
    path = f"{build_conversation_path(conversation)}/debug-log/{turn_id}/redactions"
    return product.owner.get(path)["turn"]


@pytest.mark.parametrize("cut", [None, -4])
@pytest.mark.parametrize("attribute", ["gen_ai.input.messages", "input.value"])
def test_key_rules_apply_to_payloads_inside_messages(attribute: str, cut: int | None) -> None:
    before, after = (
        build_span(**{attribute: json.dumps(build_messages(item))[:cut]})
        for item in (ARGUMENTS, SCRUBBED_ARGUMENTS)
    )
    assert scrubber_for(Rules(keys=STRUCTURAL_KEYS)).scrub(before, Part.SPAN) == after


def test_tool_payload_is_not_parsed_as_message() -> None:
    record = json.dumps({"type": "document", "role": "user", "name": "Maria", "content": "Hi"})
    tool = build_span(openinference__span__kind="TOOL", input__value=record, output__value=record)
    scrubbed = scrubber_for(Rules(keys=["content"])).scrub(tool, Part.SPAN)
    assert "Hi" not in json.dumps(scrubbed)


def test_prose_between_two_literals_is_a_payload() -> None:
    input_span = build_span(input__value='["a"] My codes are ACME-12 and locker=["north7"], ["b"]')
    scrubber = scrubber_for(Rules(keys=["locker"], patterns=[r"ACME-\d+"]))
    assert json.dumps(scrubber.scrub(input_span, Part.SPAN)).count("[redacted]") == 2


def test_applications_own_attributes_are_payloads() -> None:
    custom_span = build_span(
        app__customer__name="Maria", ai__telemetry__metadata__name="Mia", user__id="u-77"
    )
    scrubbed = scrubber_for(Rules(keys=["name", "user_id"])).scrub(custom_span, Part.SPAN)
    assert set(scrubbed["attributes"].values()) == {"[redacted]"}


@pytest.mark.parametrize("seed", range(10))
def test_allow_rule_never_disables_scrubbing_of_structure(seed: int) -> None:
    allowed = random.Random(seed).sample(STRUCTURAL_KEYS, 12)
    text = [{"role": "user", "parts": [{"type": "text", "content": "My password is Otter4471x"}]}]
    for attribute in ("gen_ai.input.messages", "input.value", "gen_ai.tool.call.arguments"):
        carried = text if "tool" not in attribute else {"password": "Otter4471x"}
        scrubbed = scrubber_for(Rules(allow=allowed)).scrub(
            build_span(**{attribute: json.dumps(carried)}), Part.SPAN
        )
        assert "Otter4471x" not in json.dumps(scrubbed)


def test_built_in_rules_apply_to_structure() -> None:
    scrubber = scrubber_for(Rules(keys=["name"]))
    custom_span = build_span(gen_ai__tool__name="run Otter4471x", note="password=Otter4471x")
    assert "Otter4471x" not in json.dumps(scrubber.scrub(custom_span, Part.SPAN))
    extended_scrubber = scrubber.with_secrets(["Otter4471x", "chat"])
    assert extended_scrubber.scrub(
        build_span(gen_ai__tool__name="run Otter4471x"), Part.SPAN
    ) == build_span(gen_ai__tool__name="run [redacted]")


def test_rule_values_propagate_unless_they_are_structural_names() -> None:
    arguments = json.dumps({"name": "get_v2_order", "owner": {"name": "Maria Lopez"}})
    tool = build_span(gen_ai__tool__name="get_v2_order", gen_ai__tool__call__arguments=arguments)
    assert scrubber_for(Rules(keys=["name"])).find_secrets(tool, Part.SPAN) == ["Maria Lopez"]


def test_export_under_rule_name_keeps_its_tool_calls_and_agent(product: AppHarness) -> None:
    trace = TraceBuilder()
    trace.add_model_call(), trace.add_tool_call(arguments=ARGUMENTS), trace.add_agent()
    product.owner.send_spans(trace.spans)
    product.owner.call("PUT", "/guardrails", {"keys": STRUCTURAL_KEYS})
    path = f"{build_agent_path('conv')}/execution-trace/export"
    (turn,) = product.owner.get(path, format="json")["turns"]
    assert [(call["tool"], call["input"]) for call in turn["tool_calls"]] == [
        ("lookup_order", SCRUBBED_ARGUMENTS)
    ]
    assert (turn["agent_id"], turn["user_message"]) == ("support", "Where is my order?")


@pytest.mark.parametrize("capture", CAPTURES, ids=lambda path: path.name)
@pytest.mark.parametrize(
    "rules",
    [
        {"keys": ["name", "role", "content", "id", "type", "value", "model", "parts"]},
        {"patterns": [r"\d+", "assistant|user|tool|chat|text|_"]},
    ],
    ids=["keys", "patterns"],
)
def test_captures_keep_structure_under_broad_rules(
    local: AppHarness, capture: Path, rules: dict[str, Any]
) -> None:
    texts = ("user_message", "assistant_response")

    def summarize_turn(turn: Any) -> Any:
        return (
            [turn[field] for field in ("status", "agent_id", "model", "tokens_used")],
            [(call["tool"], call["call_id"], call["status"]) for call in turn["tool_calls"]],
            [step["kind"] for step in turn["steps"]],
            [bool(turn[field]) for field in (*texts, "retrievals")],
            # The order number is a payload under `order_id`, so each repeat of it is removed.
            "keys" in rules and [(turn[field] or "")[:5] for field in texts],
        )

    conversation = json.loads((capture / "expected.json").read_text())["conversation_id"]
    send_capture(local.owner, capture)
    local.owner.call("PUT", "/guardrails", rules)
    for row in local.owner.get_rows(conversation):
        assert summarize_turn(get_redacted_turn(local, row["id"], conversation)) == summarize_turn(
            local.owner.get_turn(row["id"], conversation)
        )
