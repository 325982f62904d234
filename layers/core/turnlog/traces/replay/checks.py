"""The checks of replay cases and rule evaluators. In a replay, an undecidable check fails."""

import difflib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import Struct

from turnlog.errors import InvalidInputError
from turnlog.traces.json_values import normalize_text
from turnlog.traces.patterns import compile_tenant_pattern
from turnlog.traces.pricing.money import format_money
from turnlog.traces.replay.json_schemas import check_schema, encode_schema, find_violation
from turnlog.traces.replay.outcomes import Document, Outcome

Checks = dict[str, list[str] | float | dict[str, Any]]
Verdict = tuple[bool | None, str]  # the result (None if unknown) and the observation

# Other findings need a baseline of the agent's traffic, which an empty server lacks.
CHECKABLE_FINDINGS = ("tool_error", "tool_loop", "unsourced_value", "conflicting_sources")

UNDECIDED_MESSAGE = "cannot tell"
JSON_SCHEMA, MIN_SCORES = "json_schema", "min_scores"

_MAX_VALUES, _MAX_VALUE_CHARACTERS = 50, 1000
_STEPS_MISSING: Verdict = (None, "some of the turn's steps are missing")
_ANSWER_MISSING: Verdict = (None, "the turn recorded no answer")
_SCORE_SEPARATOR = " ≥ "  # between the name and the minimum, in a `min_scores` result's value

_compile_pattern = lru_cache(maxsize=256)(compile_tenant_pattern)


class Result(Struct, gc=False):
    check: str
    value: str | float
    passed: bool
    passed_before: bool | None  # None if that is unknown
    detail: str


def _check_contains(outcome: Outcome, phrase: str) -> Verdict:
    if not outcome.answer:
        return _ANSWER_MISSING
    needle = normalize_text(phrase).casefold()
    # "4 days" must not match "14 days", and "$1" must not match "$1,500".
    before = r"(?<!\d)(?<!\d[.,])" if needle[0].isdigit() else ""
    after = r"(?![.,]?\d)" if needle[-1].isdigit() else ""
    answer = normalize_text(outcome.answer).casefold()
    match = needle in answer and re.search(before + re.escape(needle) + after, answer)
    return bool(match), f"the answer {'says' if match else 'does not say'} “{phrase}”"


def _check_matches(outcome: Outcome, pattern: str) -> Verdict:
    if not outcome.answer:
        return _ANSWER_MISSING
    match = _compile_pattern(pattern).search(outcome.answer.encode(errors="replace"))
    return bool(match), f"the answer {'matches' if match else 'does not match'} /{pattern}/"


def _check_schema(outcome: Outcome, encoded_schema: str) -> Verdict:
    if not outcome.answer:
        return _ANSWER_MISSING
    violation = find_violation(encoded_schema, outcome.answer)
    return not violation, violation or "the answer conforms to the schema"


def _check_length_reaches(outcome: Outcome, length: float) -> Verdict:
    if not outcome.answer:
        return _ANSWER_MISSING
    return len(outcome.answer) >= length, f"the answer has {len(outcome.answer):,} characters"


def _check_length_exceeds(outcome: Outcome, length: float) -> Verdict:
    return _check_length_reaches(outcome, int(length) + 1)


def _check_score(outcome: Outcome, requirement: str) -> Verdict:
    name, _, minimum = requirement.rpartition(_SCORE_SEPARATOR)
    if (score := outcome.scores.get(name)) is None:
        return None, outcome.score_errors.get(name, f"it has no {name} score")
    return score >= float(minimum), f"its {name} score is {score:.4g}"


def _check_calls(outcome: Outcome, name: str) -> Verdict:
    """Check whether `outcome` has a call to the tool `name`, including a rejected call."""
    if any(_is_same_name(tool.name, name) for tool in outcome.tools or ()):
        return True, f"it called {name}"
    if any(_is_same_name(tool, name) for tool in outcome.untraced_tools):
        return None, f"{name} was called without trace context during this run"
    if outcome.tools is None or outcome.is_incomplete:
        return _STEPS_MISSING
    return False, f"it did not call {name}"


def _find_documents(outcome: Outcome, name: str) -> list[Document]:
    documents = outcome.documents or ()
    return [
        document
        for document in documents
        if _is_same_name(document.name, name) or _is_same_name(document.id or "", name)
    ]


def _is_same_name(name: str, other: str) -> bool:
    return name.strip().casefold() == other.strip().casefold()


def _check_retrieves(outcome: Outcome, name: str) -> Verdict:
    if _find_documents(outcome, name):
        return True, f"it retrieved {name}"
    if outcome.documents is None or outcome.is_incomplete:
        return _STEPS_MISSING
    return False, f"it did not retrieve {name}"


def _check_follows(outcome: Outcome, name: str) -> Verdict:
    if not (followed_states := {document.followed for document in _find_documents(outcome, name)}):
        return _check_retrieves(outcome, name)
    if True in followed_states:
        return True, f"the answer is based on {name}"
    if None in followed_states:
        return None, f"it retrieved {name}, but the trace lacks its text or the answer"
    return False, f"the answer is not based on {name}"


def _check_document_count(outcome: Outcome, minimum: float) -> Verdict:
    count = len(outcome.documents or ())
    if count < minimum and (outcome.documents is None or outcome.is_incomplete):
        return _STEPS_MISSING
    return count >= minimum, f"it retrieved {_format_document_count(count)}"


def _check_source_count(outcome: Outcome, minimum: float) -> Verdict:
    followed = [document.followed for document in outcome.documents or ()]
    count = followed.count(True)
    if count < minimum and (outcome.documents is None or outcome.is_incomplete):
        return _STEPS_MISSING
    if count < minimum <= count + followed.count(None):
        return None, "the trace lacks the documents' text or the answer"
    return count >= minimum, f"the answer is based on {_format_document_count(count)}"


def _format_document_count(count: int) -> str:
    return f"{count:,} document{'' if count == 1 else 's'}"


def format_finding_kind(kind: str) -> str:
    """Return the quoted display name of `kind`, such as “Conflicting sources”."""
    return f"“{kind.replace('_', ' ').capitalize()}”"


def _check_finding(outcome: Outcome, kind: str) -> Verdict:
    for finding in outcome.findings or ():
        if finding.kind == kind:
            return True, finding.message
    if outcome.findings is None or outcome.is_incomplete:
        return _STEPS_MISSING
    if kind == "tool_error" and any(tool.refused for tool in outcome.tools or ()):
        return None, "a call was refused, so it could not fail"
    return False, f"it does not have the finding {format_finding_kind(kind)}"


def _check_cost_exceeds(outcome: Outcome, cents: float) -> Verdict:
    if outcome.cost_cents is None:
        return None, "its cost is unknown: it has no token counts, or a model has no price"
    if outcome.is_incomplete and outcome.cost_cents <= cents:
        return _STEPS_MISSING
    return outcome.cost_cents > cents, f"it cost {format_money(outcome.cost_cents)}"


def _check_latency_exceeds(outcome: Outcome, max_latency_ms: float) -> Verdict:
    if outcome.latency_ms is None:
        return None, "its latency is unknown"
    return outcome.latency_ms > max_latency_ms, f"it took {outcome.latency_ms:,} ms"


class CheckKind(NamedTuple):
    predicate: Callable[[Outcome, Any], Verdict]
    expected: bool
    # Both templates follow a count such as "38 of 40". `fixed_summary_template` is used if every
    # original turn failed the check.
    summary_template: str
    fixed_summary_template: str
    format_value: Callable[[str], str] = str

    def describe(self, value: str, *, is_fix: bool) -> str:
        template = self.fixed_summary_template if is_fix else self.summary_template
        return template.format(self.format_value(value))


CHECK_KINDS = {
    "contains": CheckKind(_check_contains, True, "say “{}”", "now say “{}”"),
    "not_contains": CheckKind(_check_contains, False, "do not say “{}”", "no longer say “{}”"),
    "matches": CheckKind(_check_matches, True, "match /{}/", "now match /{}/"),
    "not_matches": CheckKind(_check_matches, False, "do not match /{}/", "no longer match /{}/"),
    JSON_SCHEMA: CheckKind(
        _check_schema, True, "conform to the schema", "now conform to the schema"
    ),
    "min_length": CheckKind(_check_length_reaches, True, "are long enough", "are now long enough"),
    "max_length": CheckKind(
        _check_length_exceeds, False, "are short enough", "are now short enough"
    ),
    MIN_SCORES: CheckKind(_check_score, True, "score {}", "now score {}"),
    "calls": CheckKind(_check_calls, True, "call {}", "now call {}"),
    "not_calls": CheckKind(_check_calls, False, "do not call {}", "no longer call {}"),
    "documents": CheckKind(_check_retrieves, True, "retrieve {}", "now retrieve {}"),
    "not_documents": CheckKind(
        _check_retrieves, False, "do not retrieve {}", "no longer retrieve {}"
    ),
    "follows": CheckKind(_check_follows, True, "are based on {}", "are now based on {}"),
    "not_follows": CheckKind(
        _check_follows, False, "are not based on {}", "are no longer based on {}"
    ),
    "min_documents": CheckKind(
        _check_document_count, True, "retrieve enough documents", "retrieve enough documents"
    ),
    "min_sources": CheckKind(_check_source_count, True, "keep their sources", "keep their sources"),
    "not_findings": CheckKind(
        _check_finding,
        False,
        "do not have the finding {}",
        "no longer have the finding {}",
        format_finding_kind,
    ),
    "max_cost_cents": CheckKind(
        _check_cost_exceeds, False, "keep to their cost limit", "now keep to their cost limit"
    ),
    "max_latency_ms": CheckKind(
        _check_latency_exceeds, False, "keep to their time limit", "now keep to their time limit"
    ),
}


def read_checks(raw_checks: Any) -> Checks:
    if raw_checks is None:
        return {}
    if type(raw_checks) is not dict:
        raise InvalidInputError('checks: must be an object, such as {"contains": ["14 days"]}.')
    checks: Checks = {}
    for name, value in raw_checks.items():
        if name not in CHECK_KINDS:
            close_matches = difflib.get_close_matches(name[:100], CHECK_KINDS, 1)
            suggestion = (
                f"Did you mean {close_matches[0]}?"
                if close_matches
                else f"Valid checks: {', '.join(CHECK_KINDS)}."
            )
            raise InvalidInputError(f"checks: {name[:100]} is not a known check. {suggestion}")
        if value is None:
            continue
        if name == JSON_SCHEMA:
            checks[name] = _parse_schema(value)
        elif name == MIN_SCORES:
            checks[name] = _parse_minimum_scores(value)
        elif name.startswith(("max_", "min_")):
            checks[name] = _parse_limit(name, value)
        else:
            checks[name] = _parse_strings(name, value)
    return checks


def _parse_schema(value: Any) -> dict[str, Any]:
    if type(value) is not dict:
        raise InvalidInputError(
            f'checks.{JSON_SCHEMA}: must be an object, such as {{"type": "object"}}.'
        )
    try:
        check_schema(value)
    except ValueError as error:
        raise InvalidInputError(f"checks.{JSON_SCHEMA}: {error}.") from error
    return value


def _parse_minimum_scores(value: Any) -> dict[str, Any]:
    if type(value) is not dict or len(value) > _MAX_VALUES:
        raise InvalidInputError(
            f"checks.{MIN_SCORES}: must be an object of up to {_MAX_VALUES} evaluator names and"
            ' minimums, such as {"resolved": 0.8}.'
        )
    for name, minimum in value.items():
        if not 0 < len(name) <= _MAX_VALUE_CHARACTERS:
            raise InvalidInputError(f"checks.{MIN_SCORES}: each key must be an evaluator's name.")
        if type(minimum) not in (int, float) or not 0 <= minimum <= 1:
            raise InvalidInputError(f"checks.{MIN_SCORES}.{name}: must be a number from 0 to 1.")
    return value


def _parse_limit(name: str, value: Any) -> float:
    if type(value) not in (int, float) or not 0 <= value < 1e15:
        raise InvalidInputError(
            f"checks.{name}: must be a number, 0 or more, without quotation marks."
        )
    if name.startswith("min_") and not value:
        raise InvalidInputError(f"checks.{name}: a minimum of 0 checks nothing.")
    return float(value)


def _parse_strings(name: str, value: Any) -> list[str]:
    if type(value) is not list or not all(type(item) is str for item in value):
        raise InvalidInputError(
            f'checks.{name}: must be a list of strings, such as ["one", "two"].'
        )
    if not all(map(normalize_text, value)):
        raise InvalidInputError(f"checks.{name}: an empty string checks nothing.")
    if len(value) > _MAX_VALUES or any(len(item) > _MAX_VALUE_CHARACTERS for item in value):
        raise InvalidInputError(
            f"checks.{name}: the limit is {_MAX_VALUES} strings"
            f" of {_MAX_VALUE_CHARACTERS:,} characters each."
        )
    for index, pattern in enumerate(value if name.endswith("matches") else ()):
        try:
            _compile_pattern(pattern)
        except ValueError as error:
            raise InvalidInputError(f"checks.{name}.{index}: {error}.") from error
    if name == "not_findings" and not set(value) <= set(CHECKABLE_FINDINGS):
        raise InvalidInputError(f"checks.{name}: each is one of {', '.join(CHECKABLE_FINDINGS)}.")
    return value


def iter_checks(checks: Checks) -> Iterator[tuple[str, str | float]]:
    """Yield a (name, value) pair for each result that `checks` produces."""
    for name, values in checks.items():
        if not isinstance(values, dict):
            yield from ((name, item) for item in (values if isinstance(values, list) else [values]))
        elif name == JSON_SCHEMA:
            yield name, encode_schema(values)
        else:
            yield from ((name, f"{key}{_SCORE_SEPARATOR}{item}") for key, item in values.items())


def list_score_names(checks: Checks) -> list[str]:
    minimums = checks.get(MIN_SCORES)
    return list(minimums) if isinstance(minimums, dict) else []


def build_checks(pairs: Iterable[tuple[str, str | float]]) -> Checks:
    """Group (name, value) `pairs` into checks. A later limit replaces an earlier one."""
    checks: Checks = {}
    for name, value in dict.fromkeys(pairs):
        existing = checks.get(name)
        if name == JSON_SCHEMA:
            checks[name] = json.loads(str(value))
        elif name == MIN_SCORES:
            score_name, _, minimum = str(value).rpartition(_SCORE_SEPARATOR)
            minimums = existing if isinstance(existing, dict) else {}
            checks[name] = minimums | {score_name: json.loads(minimum)}
        elif isinstance(value, str):
            checks[name] = [*existing, value] if isinstance(existing, list) else [value]
        else:
            checks[name] = value
    return checks


def evaluate_check(name: str, value: str | float, outcome: Outcome) -> bool | None:
    is_true = CHECK_KINDS[name].predicate(outcome, value)[0]
    return None if is_true is None else is_true == CHECK_KINDS[name].expected


def evaluate_checks(checks: Checks, before: Outcome, after: Outcome) -> list[Result]:
    results = []
    for name, value in iter_checks(checks):
        is_true, observation = CHECK_KINDS[name].predicate(after, value)
        detail = f"{UNDECIDED_MESSAGE}: {observation}" if is_true is None else observation
        passed = is_true == CHECK_KINDS[name].expected
        results.append(Result(name, value, passed, evaluate_check(name, value, before), detail))
    return results
