import json
from typing import Any

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.guardrails.cases import PASSWORD_TEXTS, FakeCredentials
from turnlog.guardrails import Rules, scrubber_for

SCRUBBER = scrubber_for(Rules())
FAKE_CREDENTIALS = FakeCredentials(3)
WORD, TOKEN = FAKE_CREDENTIALS.generate_password(), f"ghp_{FAKE_CREDENTIALS.generate_chars(36)}"
quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)

_FRAGMENTS = [
    *("password", "token", "Authorization", "Cookie", "Bearer ", "mysql -p", "--api-key "),
    *(
        "https://a:",
        "@b/",
        "%3D",
        "\\n",
        "\ud800",
        "é",
        "😀",
        WORD,
        TOKEN,
        FAKE_CREDENTIALS.generate_hex(32),
    ),
    *"\"'\\{}[]:=,;& \n",
]
texts = st.one_of(
    st.lists(st.sampled_from(_FRAGMENTS), max_size=8).map("".join),
    st.sampled_from([template.replace("<S>", WORD) for template, _ in PASSWORD_TEXTS.values()]),
    st.text(max_size=8),
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | texts,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(texts, inner, max_size=3)
        | inner.map(json.dumps)
    ),
    max_leaves=8,
)


def get_structure(value: Any) -> Any:
    if isinstance(value, dict):
        return {"entries": [get_structure(entry) for entry in value.values()]}
    return [get_structure(item) for item in value] if isinstance(value, list) else None


@quick
@given(values)
def test_scrubbing_preserves_structure_and_is_idempotent(value: Any) -> None:
    scrubbed = SCRUBBER.scrub(value)
    assert get_structure(scrubbed) == get_structure(value)
    assert SCRUBBER.scrub(scrubbed) is scrubbed


@quick
@given(values, st.booleans())
def test_json_text_stays_valid(value: Any, ensure_ascii: bool) -> None:
    text = json.dumps(value, ensure_ascii=ensure_ascii)
    json.loads(SCRUBBER.scrub(text))
    json.loads(SCRUBBER.review(text)[0])


@quick
@given(values)
def test_review_lists_removals_exactly_when_scrub_removes(value: Any) -> None:
    _, removals = SCRUBBER.review(value)
    assert bool(removals) == (SCRUBBER.scrub(value) is not value)
    assert TOKEN not in repr(removals)


_WRAPPERS = [
    lambda value: [value],
    lambda value: {"attributes": value},
    lambda value: {json.dumps(value): 1},
    lambda value: f"failed: {value!r} (retrying)",
    json.dumps,
    repr,
]


@quick
@given(st.lists(st.sampled_from(_WRAPPERS), max_size=4), values)
def test_injected_secret_is_removed_at_any_depth(wrappers: list[Any], noise: Any) -> None:
    planted: Any = [f"saw {TOKEN} and {WORD}", {"password": WORD}]
    for wrap in wrappers:
        planted = wrap(planted)
    scrubbed = repr(SCRUBBER.scrub([noise, planted])[1])
    assert TOKEN[-12:] not in scrubbed
    assert WORD[-8:] not in scrubbed
