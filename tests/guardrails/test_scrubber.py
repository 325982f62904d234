import copy
import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from tests.guardrails.cases import (
    FakeCredentials,
    SecretCase,
    build_negative_cases,
    build_secret_cases,
)
from tests.guardrails.contexts import PASSWORD_CONTEXTS, TOKEN_CONTEXTS
from turnlog.guardrails import Removal, Rules, scrubber_for

SEEDS = range(4)
SCRUBBER = scrubber_for(Rules())
scrub = SCRUBBER.scrub
FAKE_CREDENTIALS = FakeCredentials(1)


@pytest.mark.parametrize("name", build_secret_cases(0))
def test_secret_is_removed_and_context_is_kept(name: str) -> None:
    for seed in SEEDS:
        case = build_secret_cases(seed)[name]
        scrubbed = scrub(case.payload)
        assert case.is_handled(scrubbed), scrubbed
        assert scrub(scrubbed) is scrubbed


@pytest.mark.parametrize("template", PASSWORD_CONTEXTS + TOKEN_CONTEXTS)
def test_secret_is_removed_in_each_context(template: str) -> None:
    fake = FakeCredentials(4)
    passwords, tokens = (
        (fake.generate_password(), fake.generate_weak_password()),
        (fake.generate_chars(40), fake.generate_hex(32)),
    )
    for secret in passwords if template in PASSWORD_CONTEXTS else tokens:
        text = template.replace("<S>", secret)
        scrubbed = scrub(text)
        assert SecretCase(text, secret, keep="").is_handled(scrubbed), scrubbed
        assert json.loads(scrub(json.dumps([text]))) == [scrubbed]
        assert scrub(scrubbed) is scrubbed


@pytest.mark.parametrize("name", build_negative_cases(0))
def test_non_secret_is_returned_as_same_object(name: str) -> None:
    for seed in SEEDS:
        payload = build_negative_cases(seed)[name]
        assert scrub(payload) is payload


@pytest.mark.parametrize("indent", [None, 2])
def test_value_is_scrubbed_equally_inside_json_text(indent: int | None) -> None:
    payloads = {
        name: case.payload for name, case in build_secret_cases(0).items()
    } | build_negative_cases(0)
    del payloads["byte_headers"]
    for name, payload in payloads.items():
        once = json.dumps([payload], indent=indent)
        assert json.loads(scrub(once)) == [scrub(payload)], name
        twice = json.dumps({"arguments": once})
        assert json.loads(json.loads(scrub(twice))["arguments"]) == [scrub(payload)], name


def test_json_text_keeps_its_spacing_and_escapes() -> None:
    text = '{ "a":1.50,\n\t"b" : "caf\\u00e9\\/", "password":"x\\"y z", "password": 4711 }'
    assert scrub(text) == (
        '{ "a":1.50,\n\t"b" : "caf\\u00e9\\/", "password":"[redacted]", "password": "[redacted]" }'
    )


def test_input_is_not_changed_and_clean_parts_are_shared() -> None:
    turn = [
        {"attributes": {"password": FAKE_CREDENTIALS.generate_password()}},
        {"attributes": {"n": 1}},
    ]
    before = copy.deepcopy(turn)
    scrubbed = scrub(turn)
    assert turn == before
    assert scrubbed == [{"attributes": {"password": "[redacted]"}}, {"attributes": {"n": 1}}]
    assert scrubbed[1] is turn[1]


def test_secret_is_removed_in_every_encoding() -> None:
    word = 'pä"ss/' + FAKE_CREDENTIALS.generate_chars(8)
    turn = [{"password": word}, f"a {word}", json.dumps([word]), f"?q={quote(word)}", {word: 1}]
    assert scrub(turn)[1:] == ["a [redacted]", '["[redacted]"]', "?q=[redacted]", {"[redacted]": 1}]


def test_many_secrets_are_all_removed_where_they_repeat() -> None:
    tokens = [FAKE_CREDENTIALS.generate_chars(30) for _ in range(300)]
    assert scrub([{"api_keys": tokens}, " ".join(tokens)])[1] == " ".join(["[redacted]"] * 300)


@pytest.mark.parametrize("word", ["password", "true", "string", "assistant", "admin", "ab"])
def test_trivial_password_is_not_removed_elsewhere(word: str) -> None:
    other = {"message.role": word, "text": f"the {word} said"}
    assert scrub([{"password": word}, other])[1] is other


def test_ids_and_counts_survive_secret_that_equals_them() -> None:
    session = FAKE_CREDENTIALS.generate_hex(32)
    span = {"session.id": session, "gen_ai.usage.input_tokens": 123456}
    assert scrub([{"cookie": f"sid={session}", "pin": 123456}, span]) == [
        {"cookie": "sid=[redacted]", "pin": "[redacted]"},
        span,
    ]


def test_numeric_secret_is_removed_where_it_repeats() -> None:
    assert scrub([{"pin": 482913}, {"typed": 482913}])[1] == {"typed": "[redacted]"}


@pytest.mark.parametrize("text", [r"C:\token=<S>", r'["C:\\token=<S>"]', r'["a\n"] C:\token=<S>'])
def test_invalid_escape_does_not_hide_secret(text: str) -> None:
    assert scrub(text.replace("<S>", FakeCredentials(6).generate_hex(32))) == text.replace(
        "<S>", "[redacted]"
    )


def test_keys_differing_only_in_secrets_are_both_kept() -> None:
    hits = {f"ghp_{FAKE_CREDENTIALS.generate_chars(36)}": count for count in (1, 2)}
    assert scrub(hits) == {"[redacted]": 1, "[redacted] 2": 2}


def test_review_names_each_rule_and_path_but_no_secret() -> None:
    token = f"ghp_{FAKE_CREDENTIALS.generate_chars(36)}"
    assert SCRUBBER.review([{token: {"password": FAKE_CREDENTIALS.generate_password()}}]) == (
        [{"[redacted: github token]": {"password": "[redacted: password]"}}],
        [
            Removal("github token", (0, "[redacted: github token]")),
            Removal("password", (0, "[redacted: github token]", "password")),
        ],
    )


def test_bytes_stay_bytes() -> None:
    assert (
        scrub(b"\xff\xfe password=" + FAKE_CREDENTIALS.generate_password().encode())
        == b"\xff\xfe password=[redacted]"
    )


def test_lone_surrogates_are_kept_around_secret() -> None:
    assert (
        scrub(f"\ud800é password={FAKE_CREDENTIALS.generate_password()} \udfff")
        == "\ud800é password=[redacted] \udfff"
    )


def test_nesting_beyond_recursion_limit_is_scrubbed() -> None:
    value: object = {"password": FAKE_CREDENTIALS.generate_password()}
    for _ in range(5000):
        value = [value]
    scrubbed = scrub(value)
    while isinstance(scrubbed, list):
        scrubbed = scrubbed[0]
    assert scrubbed == {"password": "[redacted]"}
    text = "[" * 5000 + '{"pwd": "%s"}' + "]" * 5000
    assert scrub(text % FAKE_CREDENTIALS.generate_password()) == text % "[redacted]"


def test_truncated_private_key_is_removed_entirely() -> None:
    lines = [FAKE_CREDENTIALS.generate_base64(48) for _ in range(4)] + [
        FAKE_CREDENTIALS.generate_base64(5)
    ]
    begin, end = (f"-----{edge} RSA PRIVATE KEY-----" for edge in ("BEGIN", "END"))
    assert scrub("\n".join([begin, *lines, end])) == f"{begin}\n[redacted]\n{end}"
    assert scrub("\n".join([begin, *lines[:2]])) == f"{begin}\n[redacted]"
    assert scrub("\n".join([*lines[2:], end])) == f"[redacted]\n{end}"


def test_threads_share_one_scrubber() -> None:
    payloads = [case.payload for case in build_secret_cases(5).values()]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(scrub, payloads)) == [scrub(payload) for payload in payloads]
