"""Text search across Markdown markup, and for phrases in quotation marks."""

from tests.support.spans import build_simple_turn
from turnlog.services.analytics import text_search

TURNS_PATH = "/agents/support/turns"

# (answer, phrase as a reader sees it)
RENDERED_PHRASES = [
    ("Return it within **30 days**.", "within 30 days."),
    ("Ships in *two* or __three__ _weeks_", "in two or three weeks"),
    ("It is ***really* not** ~~free~~ cheap", "is really not free cheap"),
    ("Run `make_all test` first", "run make_all test first"),
    ("See [our policy](https://shop.example/a_(b) 'Title') for more", "see our policy for more"),
    ("Steps:\n1. **Pack:** the box\n  - add a label", "steps: pack: the box add a label"),
    ("Intro\n## Refunds\n> are paid\n> weekly", "intro refunds are paid weekly"),
    ("Prices\n| Plan | Fee |\n|--|--|\n| Pro | **9 EUR** |", "pro 9 eur"),
    ("Costs \\$5 <b>per</b>&nbsp;item<br>today", "costs $5 per item today"),
    ("请在**30天**内退货", "在30天内"),
]


def search_conversations(client, **query):
    return [row["conversation_id"] for row in client.get(TURNS_PATH, **query)["turns"]]


def test_phrase_matches_across_markup(product):
    turns = [build_simple_turn(phrase, answer=answer) for answer, phrase in RENDERED_PHRASES]
    product.owner.send_spans([span for turn in turns for span in turn.spans])

    for _, phrase in RENDERED_PHRASES:
        (row,) = product.owner.get(TURNS_PATH, text=phrase)["turns"]
        match = row["match"]
        assert row["conversation_id"] == phrase
        assert match["text"][match["start"] : match["end"]].lower() == phrase
    (row,) = product.owner.get(TURNS_PATH, text="within 30 days", scrub=True)["turns"]
    assert row["match"]["text"] == "Return it within 30 days."


def test_source_text_still_matches_literally(local):
    answer = "Call `__init__` with 2*3 and order_id, see [docs](https://shop.example/faq)"
    local.owner.send_spans(build_simple_turn(answer=answer).spans)

    for phrase in ("__init__", "2*3", "order_id", "shop.example/faq", "`__init__` with"):
        assert search_conversations(local.owner, text=phrase) == ["conv"], phrase
    for phrase in ("23", "orderid"):
        assert search_conversations(local.owner, text=phrase) == [], phrase


def test_quotation_marks_around_phrase_are_ignored(product):
    product.owner.send_spans(build_simple_turn(question="Is it within 30 days?").spans)

    for opening, closing in ('""', "''", "“”", "„“", ("« ", " »"), "「」"):
        phrase = f"{opening}within 30 days{closing}"
        assert search_conversations(product.owner, text=phrase) == ["conv"], phrase
    assert search_conversations(product.owner, q='"thin 30"') == ["conv"]
    for phrase in ('"within days"', '""', '" "'):
        assert search_conversations(product.owner, text=phrase) == [], phrase


def test_rendered_text_does_not_count_against_size_limit(local, monkeypatch):
    monkeypatch.setattr(text_search, "MAX_SEARCHED_CHARACTERS", 100)
    local.owner.send_spans(build_simple_turn(answer="word " * 15 + "within **30 days**").spans)

    page = local.owner.get(TURNS_PATH, text="within 30 days")

    assert (page["total"], page["partly_searched"]) == (1, 0)


def test_step_search_ignores_markup_and_quotation_marks(local):
    turn = build_simple_turn(answer="Return it within **30 days**.")
    local.owner.send_spans(turn.spans)
    path = f"/agents/conversations/conv/debug-log/{turn.id}/steps"

    (match,) = local.owner.get(path, q='"within 30 days"')["matches"]

    assert match["step_id"] == turn.root_id.hex()
