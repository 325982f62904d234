import json
import subprocess
import sys
from typing import Any

import pytest
from pydantic import ValidationError

from tests.guardrails.cases import FakeCredentials
from turnlog.guardrails import Rules, scrubber_for

FAKE_CREDENTIALS = FakeCredentials(2)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"patterns": ["(unclosed"]}, "missing \\)"),
        ({"patterns": [r"(a)\1"]}, "invalid escape"),
        ({"patterns": ["a*"]}, "empty string"),
        ({"patterns": [r"\b"]}, "empty string"),
        ({"patterns": [r"\pL{100}"]}, "too large"),
        ({"patterns": ["a"] * 51}, "at most 50"),
        ({"keys": ["--"]}, "letter or digit"),
        ({"allow": ["a" * 501]}, "at most 500"),
        ({"colour": "red"}, "Extra inputs"),
    ],
)
def test_invalid_rules_are_rejected_with_reason(fields: dict[str, Any], reason: str) -> None:
    with pytest.raises(ValidationError, match=reason):
        Rules(**fields)


def test_key_rule_matches_any_case_style_and_location() -> None:
    scrub = scrubber_for(Rules(keys=["locker_combo"])).scrub
    assert scrub({"app.lockerCombo": 7}) == {"app.lockerCombo": "[redacted]"}
    assert scrub("LOCKER_COMBO=left go") == "LOCKER_COMBO=[redacted] go"
    assert scrub('{"locker-combo": {"a": "up"}}') == '{"locker-combo": {"a": "[redacted]"}}'


def test_pattern_is_removed_and_named_by_its_position() -> None:
    scrubber = scrubber_for(Rules(patterns=["^never$", r"EMP-\d+"]))
    assert scrubber.review("né EMP-41 ok")[0] == "né [redacted: tenant pattern 2] ok"
    assert scrubber.scrub('["never", "never again"]')[:14] == '["[redacted]",'
    assert scrubber.scrub("EMP-1 " * 500 + "é" * 9000 + "EMP-2").count("[redacted]") == 501


def test_pattern_over_json_syntax_leaves_valid_json() -> None:
    scrub = scrubber_for(Rules(patterns=[r'"badge": \d+'])).scrub
    assert json.loads(scrub('{"badge": 41, "n": 2}')) == {"badge": "[redacted]", "n": 2}


def test_pattern_does_not_match_redaction_marker() -> None:
    scrub = scrubber_for(Rules(patterns=[r"red\w+"])).scrub
    assert scrub(scrub("a redwood")) == "a [redacted]"


def test_allowed_values_and_keys_are_kept() -> None:
    shared, maps = (
        FAKE_CREDENTIALS.generate_password(),
        f"AIza{FAKE_CREDENTIALS.generate_chars(35)}",
    )
    scrub = scrubber_for(Rules(allow=[shared, "maps_key"])).scrub
    kept = [{"password": shared, "mapsKey": maps}, f"pwd={shared}", json.dumps({"maps_key": maps})]
    assert scrub(kept) is kept
    assert scrub({"other": maps}) == {"other": "[redacted]"}


@pytest.mark.parametrize(
    "value",
    [
        "maria@acme.test",
        "+44 20 7946 0958",
        "(415) 555-0132",
        "4242 4242 4242 4242",
        "GB82 WEST 1234 5698 7654 32",
        "123-45-6789",
    ],
)
def test_personal_data_is_removed_only_when_enabled(value: str) -> None:
    text = f"It is {value}, thanks"
    assert scrubber_for(Rules()).scrub(text) is text
    assert scrubber_for(Rules(pii=True)).scrub(text) == "It is [redacted], thanks"


def test_non_personal_numbers_are_kept() -> None:
    text = "4242 4242 4242 4241 at 2026-03-04T10:22:01+01:00, 1767225600000 ms, 0.4242424242424242"
    assert scrubber_for(Rules(pii=True)).scrub(text) is text


def test_equal_rules_share_scrubber() -> None:
    assert scrubber_for(Rules(keys=["a"])) is scrubber_for(Rules(keys=["a"], mask_at_ingest=True))


def test_importing_rules_loads_no_regex_engine() -> None:
    code = "import sys, turnlog.guardrails.rules as r; r.Rules(); sys.exit('re2' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
