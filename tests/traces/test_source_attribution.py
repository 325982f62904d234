"""Which of several candidate texts is cited as the source of an argument or a passage."""

import pytest

from tests.support.sourced_turns import ChatBuilder, get_sources, list_findings
from tests.support.spans import TraceBuilder, build_message

LOOKUP_CALL = ("get_user", {}, {"reservation_id": "ZFA04Y", "balance": 512.5})
CANCEL_CALL = ("cancel", {"reservation_id": "ZFA04Y", "amount": 512.5}, "Done")


def get_argument_sources(product, trace):
    values = get_sources(product, trace)["values"]
    return {
        (value["from"][0]["turn_id"], value["from"][0]["step_id"])
        for value in values
        if value["tool"] == "cancel"
    }


@pytest.mark.parametrize(
    "calls_by_turn",
    [
        [[LOOKUP_CALL, LOOKUP_CALL, CANCEL_CALL]],
        [[LOOKUP_CALL], [LOOKUP_CALL], [CANCEL_CALL]],
        [[LOOKUP_CALL], [LOOKUP_CALL, CANCEL_CALL]],
        [[LOOKUP_CALL], [CANCEL_CALL, LOOKUP_CALL]],
    ],
)
def test_argument_is_traced_to_first_identical_lookup(product, calls_by_turn):
    conversation = ChatBuilder(product)
    traces = [conversation.send_turn("Go on.", "Yes.", calls) for calls in calls_by_turn]
    first_lookup = next(span for span in traces[0].spans if "get_user" in span.name)
    expected = {(traces[0].id, first_lookup.span_id.hex())}
    assert get_argument_sources(product, traces[-1]) == expected


def test_passage_is_traced_to_lookup_of_its_own_turn(local):
    conversation, call = (
        ChatBuilder(local),
        ("track", {}, "The parcel left the Bergen depot by lorry."),
    )
    conversation.send_turn("Where is it?", "One moment.", [call])
    trace = conversation.send_turn("And now?", call[2], [call])
    [passage] = get_sources(local, trace)["passages"]
    assert [source["turn_id"] for source in passage["from"]] == [trace.id]


def test_short_text_arguments_are_listed_and_never_flagged(product):
    arguments = {"origin": "SFO", "destination": "JFK", "cabin": "basic_economy", "country": "US"}
    question = "Book us from sfo to New York, in basic economy."
    trace = ChatBuilder(product).send_turn(
        question, "Booked.", [("search", arguments, "None left")]
    )
    values = get_sources(product, trace)["values"]
    assert [(v["text"], v["status"], [s["text"] for s in v["from"]]) for v in values] == [
        ("SFO", "found", ["sfo"]),
        ("JFK", "unsourced", []),
        ("basic_economy", "found", ["basic economy"]),
        ("US", "unsourced", []),
    ]
    assert list_findings(product) == []


@pytest.mark.parametrize(
    ("answer", "expected_name"),
    [
        ("The expected arrival day of your parcel at its destination is Friday.", "track"),
        ("I can look up the expected arrival day of a parcel.", "Tool definitions"),
    ],
)
def test_tool_result_is_preferred_to_its_definition(product, answer, expected_name):
    description = "Look up the expected arrival day of a parcel at its destination."
    trace = TraceBuilder()
    trace.add_tool_call("track", 10, 20, {}, {"eta": "Friday"})
    attributes = {
        "gen_ai.input.messages": [build_message("user", "When?")],
        "gen_ai.output.messages": [build_message("assistant", answer)],
        "gen_ai.tool.definitions": [{"name": "track", "description": description}],
    }
    trace.add_model_call(attributes=attributes)
    trace.add_agent("When?", answer)
    product.owner.send_spans(trace.spans)
    passages = get_sources(product, trace)["passages"]
    assert [passage["from"][0]["name"] for passage in passages] == [expected_name]


@pytest.mark.parametrize(
    ("part", "is_media"),
    [
        ({"cachePoint": {"type": "default"}}, False),
        ({"type": "text"}, False),
        ({"type": "text", "content": None}, False),
        ({"text": None, "inline_data": None, "thought_signature": "abc"}, False),
        ({"guardContent": {"text": {"text": "Hello"}}}, False),
        ({}, False),
        ({"text": None, "inline_data": {"mime_type": "image/png"}}, True),
        ({"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}, True),
    ],
)
def test_only_media_part_is_reported_as_media(local, part, is_media):
    trace, message = TraceBuilder(), {"role": "user", "parts": [{"text": "Hi"}, part]}
    trace.add_model_call(attributes={"gen_ai.input.messages": [message]})
    trace.add_agent()
    local.owner.send_spans(trace.spans)
    expected = "A prompt holds an image, a sound or a file." if is_media else None
    assert get_sources(local, trace)["unknown"] == expected
