"""Search uses Unicode case folding, including folds that change the length."""

import pytest

from tests.support.product import AppHarness
from tests.support.spans import build_simple_turn

SPELLINGS = [
    ("Straße", "STRASSE", "STRAẞE", "strasse"),
    ("große Maße", "GROSSE MASSE"),
    ("οδος", "ΟΔΟΣ", "οδοσ"),
    ("kırmızı", "KIRMIZI"),
    ("İzmir", "izmir"),
]


@pytest.mark.parametrize("spellings", SPELLINGS, ids=lambda each: each[0])
def test_each_case_variant_matches_and_highlights_all_others(
    local: AppHarness, spellings: tuple[str]
) -> None:
    for minute, word in enumerate([*spellings, "nothing"]):
        local.owner.send_spans(
            build_simple_turn(minute=minute, question=f"Weiß, süß: {word}, ja?").spans
        )

    for query_text in spellings:
        assert local.owner.get("/agents/support/turns", q=query_text[1:])["total"] == len(spellings)
        turns = local.owner.get("/agents/support/turns", text=query_text)["turns"]
        matches = [turn["match"] for turn in reversed(turns)]
        assert tuple(item["text"][item["start"] : item["end"]] for item in matches) == spellings


def test_folded_character_does_not_split_word(local: AppHarness) -> None:
    local.owner.send_spans(build_simple_turn(question="Die Straße").spans)
    for part in ("stra", "stras", "e"):
        assert local.owner.get("/agents/support/turns", text=part)["total"] == 0
