"""Tests the source attribution of an answer's passages and values."""

import json
import random
from typing import Any

import pytest

from tests.support.client import build_agent_path, build_conversation_path
from tests.support.product import AppHarness
from tests.support.sourced_turns import (
    NEW_POLICY,
    OLD_POLICY,
    ChatBuilder,
    get_sources,
    list_findings,
)
from tests.support.spans import TraceBuilder, build_message


def get_value_statuses(sources: Any) -> dict[str, str]:
    return {value["text"]: value["status"] for value in sources["values"]}


@pytest.mark.parametrize(
    ("old", "new", "other", "figure"),
    [
        (OLD_POLICY[3], NEW_POLICY[3], "Shipping 🚚 is free over land.", "30 days"),
        (
            "Rückgaben sind innerhalb von 30 Tagen möglich.",
            "Rückgaben sind innerhalb von 14 Tagen möglich.",
            "Der Versand ist kostenlos.",
            "30 Tagen",
        ),
        (
            "返品は配達後３０日以内に受け付けます。",
            "返品は配達後14日以内に受け付けます。",
            "送料は全国どこでも無料です。",
            "３０日",
        ),
        ("商品签收后30天内可以退货。", "商品签收后14天内可以退货。", "全国范围免收运费。", "30天"),
        (
            "يمكن إرجاع المنتجات خلال ٣٠ يومًا من التسليم.",
            "يمكن إرجاع المنتجات خلال ١٤ يومًا من التسليم.",
            "الشحن مجاني لجميع الطلبات.",
            "٣٠ يومًا",
        ),
        (
            "Возврат возможен в течение 30 дней после доставки.",
            "Возврат возможен в течение 14 дней после доставки.",
            "Пересылка всегда бесплатна.",
            "30 дней",
        ),
    ],
)
def test_passages_and_conflicts_in_any_script(
    local: AppHarness, old: str, new: str, other: str, figure: str
) -> None:
    answer = f"- **{other}**\n- {old}"
    hits = [("old.pdf", 4, 0.9, old), ("new.md", 0, 0.8, new), ("shipping.md", 1, 0.7, other)]
    sources = get_sources(local, ChatBuilder(local).send_turn("?", answer, hits=hits))
    assert [(answer[p["start"] : p["end"]], p["from"][0]["hit"]) for p in sources["passages"]] == [
        (f"- **{other}**", 2),
        (f"- {old}", 0),
    ]
    [value] = sources["values"]
    assert (value["text"], answer[value["start"] : value["end"]]) == (figure, figure)
    assert (value["status"], value["from"][0]["hit"]) == ("found", 0)
    assert sources["followed_hits"] == [0, 2]
    [(kind, severity, message)] = list_findings(local)
    assert (kind, severity) == ("conflicting_sources", "warning")
    assert message.startswith(f"The answer says {figure}, from old.pdf chunk 4; new.md says ")


def test_sentence_is_split_where_it_changes_its_source(local: AppHarness) -> None:
    hits = [
        ("a", 0, 0.9, "The Ridgeline jacket has taped seams and a storm hood."),
        ("b", 0, 0.8, "Wash it cold, and never use fabric softener on it."),
    ]
    answer = "The Ridgeline jacket has taped seams, but never use fabric softener on it. Bye now!"
    passages = get_sources(local, ChatBuilder(local).send_turn("Tell me.", answer, hits=hits))[
        "passages"
    ]
    assert [[source["hit"] for source in p["from"]] for p in passages] == [[0], [1], []]
    assert passages[1]["from"][0]["text"] == "never use fabric softener on it"


@pytest.mark.parametrize(
    ("followed", "other", "answer"),
    [
        (
            "Standard shipping takes 5 days to arrive.",
            "Express shipping takes 2 days to arrive.",
            None,
        ),
        (
            "The novel Emma, first published in 1815.",
            "The novel Persuasion, first published in 1817.",
            None,
        ),
        ("In 2020 the firm sold 500 boats.", "In 2021 the firm sold 700 boats.", None),
        (OLD_POLICY[3], NEW_POLICY[3], f"{OLD_POLICY[3]} A newer page says 14 days."),
    ],
)
def test_different_subjects_with_different_numbers_do_not_conflict(
    local: AppHarness, followed: str, other: str, answer: str | None
) -> None:
    ChatBuilder(local).send_turn(
        "?", answer or followed, hits=[("a", 0, 0.9, followed), ("b", 0, 0.8, other)]
    )
    assert list_findings(local) == []


@pytest.mark.parametrize(
    ("given", "answer", "expected"),
    [
        ({"total": 1250.0}, "It is $1,250.00.", {"$1,250.00": "found"}),
        ("Summe: 1.250,00 €", "It is $1250.", {"$1250": "found"}),
        ({"total": 1250.5}, "Cela fait 1\u202f250,50 €.", {"1\u202f250,50 €": "found"}),
        ({"total": 1250}, "It is $1,260.", {"$1,260": "unsourced"}),
        (
            {"at": "2027-03-05T19:00:00"},
            "On March 5th at 7:00 PM.",
            {"March 5th": "found", "7:00 PM": "found"},
        ),
        (
            {"on": "2027-03-05"},
            "2027年3月5日です。Am 6. März.",
            {"2027年3月5日": "found", "6. März": "unsourced"},
        ),
        ({"card": "card_4421486"}, "The card ending in 1486.", {"1486": "found"}),
        ({"id": "A-10482"}, "注文A-10482とA-10483", {"A-10482": "found", "A-10483": "unsourced"}),
        (
            {"a": 152, "b": 103},
            "$152 and $103 make $255.",
            {"$152": "found", "$103": "found", "$255": "computed"},
        ),
        ({"price": 19.99, "quantity": 7}, "That is $139.93.", {"$139.93": "computed"}),
        (
            [{"id": "HAT136", "fare": 152}, {"id": "HAT039", "fare": 103}],
            "HAT136 and HAT039: $255",
            {"HAT136": "found", "HAT039": "found", "$255": "computed"},
        ),
        (
            "We hold it for sixty days.",
            "1. For 60 days [2].\n```\nx = 99\n```",
            {"60 days": "found"},
        ),
        ("Write to help@example.com.", "Mail help@example.org.", {"help@example.org": "unsourced"}),
    ],
)
def test_values_are_compared_after_normalization(
    local: AppHarness, given: Any, answer: str, expected: dict[str, str]
) -> None:
    trace = ChatBuilder(local).send_turn("Well?", answer, [("look", {}, given)])
    assert get_value_statuses(get_sources(local, trace)) == expected


def test_argument_is_traced_to_step_that_first_supplied_it(product: AppHarness) -> None:
    conversation = ChatBuilder(product)
    first = conversation.send_turn(
        "I am mia_3668.", "Hello.", [("user", {"id": "mia_3668"}, {"card": "card_4421"})]
    )
    conversation.send_turn("Thanks.", "Shall I use card_4421?")
    arguments = {"user": "mia_3668", "cards": [{"id": "card_4421"}, {"id": "card_7334"}]}
    third = conversation.send_turn(
        "Yes.", "card_7334 failed.", [("pay", arguments, "Error: no card_7334")]
    )
    values = {value["path"]: value for value in get_sources(product, third)["values"]}
    tool_step = first.spans[1].span_id.hex()
    origin = values["cards[0].id"]["from"][0]
    assert (origin["kind"], origin["turn_id"], origin["step_id"]) == ("tool", first.id, tool_step)
    assert (values["user"]["from"][0]["kind"], values["user"]["from"][0]["turn_index"]) == (
        "user",
        0,
    )
    # An error message that echoes the fabricated id is not its source.
    assert [values[path]["status"] for path in ("cards[1].id", None)] == ["unsourced"] * 2
    message = "pay was called with card_7334, which appears in nothing that the model was given."
    assert [f for f in list_findings(product) if f[0] != "tool_error"] == [
        ("unsourced_value", "warning", message)
    ]


def test_earlier_model_output_is_traced_back_and_is_not_a_source(local: AppHarness) -> None:
    conversation = ChatBuilder(local)
    first = conversation.send_turn("Window?", "It is 30 days. The fee is $45.", hits=[OLD_POLICY])
    values = get_sources(local, conversation.send_turn("Again?", "As I said, 30 days and $45."))[
        "values"
    ]
    assert [value["status"] for value in values] == ["found", "unsourced"]
    assert (values[0]["from"][0]["turn_id"], values[0]["from"][0]["hit"]) == (first.id, 0)
    assert len(list_findings(local)) == 1


@pytest.mark.parametrize("fault", ["no content", "cut", "dropped"])
def test_incomplete_prompt_gives_unknown_status(local: AppHarness, fault: str) -> None:
    prompt = json.dumps([build_message("user", "Refund me. " * 9)])
    sent = {"no content": None, "cut": prompt[:90], "dropped": prompt}[fault]
    trace = TraceBuilder()
    trace.add_model_call(
        attributes={"gen_ai.input.messages": sent}, dropped_attributes_count=int(fault == "dropped")
    )
    trace.add_tool_call("refund", arguments={"order_id": "A-10482"}, result="done")
    trace.add_agent("Refund me.", "I refunded $45.")
    local.owner.send_spans(trace.spans)
    sources = get_sources(local, trace)
    assert get_value_statuses(sources) == {"$45": "unknown", "A-10482": "unknown"}
    assert sources["unknown"]
    assert list_findings(local) == []


def test_scrubbed_sources_contain_no_secret_fragment(local: AppHarness) -> None:
    conversation, secret = ChatBuilder(local), "otter-55512-lake"
    for _ in range(4):
        conversation.send_turn("Hello.", "Hello.")
    trace = conversation.send_turn(
        "Log in.", f"I used {secret} for A-77777.", [("login", {"password": secret}, "ok")]
    )
    for _ in ("before the indexer", "after it"):
        assert "55512" in str(list_findings(local))
        output = str([list_findings(local, scrub=True), get_sources(local, trace, scrub=True)])
        assert "55512" not in output
        assert "The answer says A-77777" in output
        local.owner.get("/agents/support/turns")


def test_offsets_are_valid_for_any_text(local: AppHarness) -> None:
    fragments = [
        "İ",
        "ß",
        "ﬁ",
        "🙂",
        " ",
        " ",
        ". ",
        "\n",
        "|",
        "```",
        "日本",
        "שלום",
        "é",
        "é",
        "1,2",
        "٣",
        "$",
        "A-1",
        "word",
        "2027-13-45",
        "9" * 30,
        "1.2.3",
        "²",
        "৭",
        "௧",
        "@",
        ":",
        "/",
        "k",
        "月",
    ]
    rng = random.Random(1)
    for number in range(60):
        hit, rest = ("".join(rng.choices(fragments, k=40)) for _ in range(2))
        answer = hit[:50] + rest
        body = {"id": f"t{number}", "user_message": "?", "assistant_response": answer}
        hits = [{"contentPreview": hit}, {"contentPreview": rest[::-1]}]
        local.owner.call(
            "POST", f"{build_agent_path(f'c{number}')}/turns", body | {"retrievals": hits}
        )
        sources = local.owner.get(
            f"{build_conversation_path(f'c{number}')}/debug-log/t{number}/sources"
        )
        bounds = [passage[end] for passage in sources["passages"] for end in ("start", "end")]
        assert bounds == sorted(bounds)
        assert all(answer[v["start"] : v["end"]] == v["text"] for v in sources["values"])
        for source in (s for part in sources["passages"] + sources["values"] for s in part["from"]):
            assert source["hit"] is None or source["text"] in hits[source["hit"]]["contentPreview"]


def test_argument_that_agents_code_supplied_is_not_flagged(local: AppHarness) -> None:
    trace = TraceBuilder()
    trace.add_tool_call("load_session", 0, 5, {"session_id": "s_90417"}, "ok")
    request = {"type": "tool_call", "id": "c1", "name": "orders", "arguments": {"open": True}}
    sent = {
        "gen_ai.input.messages": [build_message("user", "My orders?")],
        "gen_ai.output.messages": [{"role": "assistant", "parts": [request]}],
    }
    trace.add_model_call(10, 20, attributes=sent)
    trace.add_tool_call("orders", 20, 30, {"open": True, "tenant_id": "t_55120"}, "none")
    trace.add_agent("My orders?", "You have none.")
    local.owner.send_spans(trace.spans)
    assert list_findings(local) == []
