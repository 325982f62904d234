"""Pattern, length and JSON schema checks, and the agreement statistic."""

import random
from typing import Any

import pytest

from turnlog.errors import InvalidInputError
from turnlog.traces.evaluation.agreement import compute_agreement
from turnlog.traces.replay.checks import build_checks, evaluate_check, iter_checks, read_checks
from turnlog.traces.replay.outcomes import Outcome

ORDER_SCHEMA = {
    "type": "object",
    "required": ["id"],
    "properties": {"id": {"$ref": "#/$defs/id"}},
    "$defs": {"id": {"type": "integer"}},
}
BACKTRACKING_PATTERN, LONG_TEXT = "^(a+)+$", "a" * 50_000 + "!"


@pytest.mark.parametrize(
    ("checks", "answer", "expected"),
    [
        ({"matches": [r"#\d{4}\b"]}, "Order #1234.", True),
        ({"matches": ["order"]}, "Order", False),
        ({"not_matches": ["(?i)ÉTÉ"]}, "été", False),
        ({"matches": [BACKTRACKING_PATTERN]}, LONG_TEXT, False),
        ({"min_length": 3}, "été", True),
        ({"min_length": 4}, "été", False),
        ({"max_length": 3}, "été", True),
        ({"max_length": 2}, "été", False),
        ({"max_length": 2}, None, None),
        ({"json_schema": ORDER_SCHEMA}, '{"id": 1}', True),
        ({"json_schema": ORDER_SCHEMA}, '```json\n{"id": 1}\n```', True),
        ({"json_schema": ORDER_SCHEMA}, '{"id": "1"}', False),
        ({"json_schema": {}}, "NaN", False),
        ({"json_schema": {}}, "[" * 100_000, False),
        ({"json_schema": {"pattern": BACKTRACKING_PATTERN}}, f'"{LONG_TEXT}"', False),
        (
            {"json_schema": {"patternProperties": {BACKTRACKING_PATTERN: False}}},
            f'{{"{LONG_TEXT}": 1}}',
            True,
        ),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_check_result(checks: Any, answer: str | None, expected: bool | None) -> None:
    ((name, value),) = iter_checks(read_checks(checks))
    assert evaluate_check(name, value, Outcome(answer=answer)) is expected


def build_doubling_schema(depth: int) -> dict[str, Any]:
    definitions = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(depth)}
    return {"$ref": "#/$defs/0", "$defs": definitions | {str(depth): False}}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"$ref": "other.json"}, "same schema"),
        ({"$schema": "urn:example:unknown"}, "not a valid JSON schema"),
        ({"$ref": "#/$defs/absent"}, "points to nothing"),
        ({"items": {"$ref": "#"}}, "recursive"),
        (build_doubling_schema(14), "too large"),
        ({"pattern": r"(a+)+\1"}, "not a valid JSON schema"),
        ([], "must be an object"),
    ],
)
def test_unsafe_schema_is_rejected(schema: Any, message: str) -> None:
    with pytest.raises(InvalidInputError, match=f"checks.json_schema: .*{message}"):
        read_checks({"json_schema": schema})


def test_checks_survive_flattening() -> None:
    checks = read_checks({"json_schema": ORDER_SCHEMA, "min_scores": {"a": 0.5, "b ≥ c": 1}})
    assert build_checks(iter_checks(checks)) == checks


def test_auroc_equals_pairwise_definition() -> None:
    generator = random.Random(1)
    pairs = [(generator.randrange(5) / 4, generator.random() < 0.6) for _ in range(200)]
    wins = [
        (right > wrong) + (right == wrong) / 2
        for right, is_right in pairs
        for wrong, is_other_right in pairs
        if is_right and not is_other_right
    ]
    assert compute_agreement(pairs).auroc == round(sum(wins) / len(wins), 4)
