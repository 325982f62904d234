"""Error messages are normalized to templates."""

import pytest

from turnlog.traces.findings.error_groups import normalize_error_message


@pytest.mark.parametrize(
    ("message", "pattern"),
    [
        ("timed out after 5012 ms", "timed out after <n> ms"),
        ("503 from node 7 for A-10482", "503 from node <n> for <id>"),
        ("KeyError: 'colour'", "KeyError: <value>"),
        ("can't reach https://a.example/x?y=1 for bo@a.example", "can't reach <url> for <email>"),
        ("no rows 1, 2, 3 in /srv/data/a.csv", "no rows <n> in <path>"),
        ("注文12345が見つかりません", "注文<n>が見つかりません"),
        ('{"error": "out of stock", "sku": "blue"}', '{"error": "out of stock", "sku": <value>}'),
        ("Traceback (most recent call last):\n  x = 1\nValueError: bad", "ValueError: bad"),
    ],
)
def test_variable_parts_are_replaced(message: str, pattern: str) -> None:
    assert normalize_error_message(message) == pattern
