"""Reads a turn's scores from users, evaluators and operators.

A score is a step's `gen_ai.evaluation.result` event, or a separate span that is stored with the
turn but is not a step.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from turnlog.traces.json_values import as_name, as_number, as_text, format_iso_time
from turnlog.traces.models import Feedback, Score, Verdict
from turnlog.traces.otlp.span import LOG_BODY, Attributes, Span

USER_FEEDBACK, VERDICT, NOTE = "user_feedback", "verdict", "note"
MAX_NAME_LENGTH = 256  # also limits labels; longer values are stored but not indexed
SCORE_PREFIX = "score."  # prefix of a score's dimension or metric name

EVENT_NAME = "gen_ai.evaluation.result"
NAME_ATTRIBUTE = "gen_ai.evaluation.name"
VALUE_ATTRIBUTE = "gen_ai.evaluation.score.value"
LABEL_ATTRIBUTE = "gen_ai.evaluation.score.label"
COMMENT_ATTRIBUTE = "gen_ai.evaluation.explanation"
# Marks a score's own span. A later score with the same id replaces an earlier one.
ID_ATTRIBUTE = "turnlog.score.id"
STEP_ID = "turnlog.score.step.id"
EXPECTED_ATTRIBUTE = "turnlog.score.expected"
OPERATOR_ID = "turnlog.score.operator.id"
OPERATOR_NAME = "turnlog.score.operator.name"
EVALUATOR_VERSION = "turnlog.score.evaluator.version"

_FEEDBACK_NAME_PATTERN = re.compile(
    r"user[-_ ]?feedback|(?:user[-_ ]?)?thumbs?(?:[-_ ]?(?:up(?:[-_ ]?down)?|feedback|rating))?",
    re.IGNORECASE,
)
_IS_POSITIVE_BY_LABEL = {
    **dict.fromkeys(("up", "thumbs_up", "positive", "right"), True),
    **dict.fromkeys(("down", "thumbs_down", "negative", "wrong"), False),
}


class ScoreSummary(Struct, array_like=True, omit_defaults=True, gc=False):
    """The feedback and verdict that a span sets on its turn's row, each with a timestamp."""

    feedback: tuple[int, bool] | None = None
    verdict: tuple[int, bool | None] | None = None  # None clears an earlier verdict


class LatestScore(Struct, frozen=True, gc=False):
    """The indexed value and label of a score name. Both are None for a comment-only score."""

    value: float | None = None
    label: str | None = None
    version: str | None = None  # the evaluator or built-in model version


def parse_score_name(dimension: str) -> str | None:
    """Return NAME if `dimension` is `score.NAME`, or else None."""
    name = dimension.removeprefix(SCORE_PREFIX)
    return name if name and name != dimension else None


def is_allowed_for_agent_key(span: Span) -> bool:
    """Return True if an agent key may send the score `span`."""
    return OPERATOR_ID not in span.attributes and EVALUATOR_VERSION not in span.attributes


def is_feedback(name: str, value: float | None) -> bool:
    """Return True if a score with `name` and `value` is a user's thumbs-up or thumbs-down."""
    return name == USER_FEEDBACK or (
        value in (None, -1, 0, 1) and _FEEDBACK_NAME_PATTERN.fullmatch(name) is not None
    )


def summarise_scores(span: Span) -> ScoreSummary | None:
    feedback: list[tuple[int, bool]] = []
    verdict = None
    for time_ns, score in _iter_timestamped_scores(span):
        if (
            is_feedback(score.name, score.value)
            and (is_positive := is_positive_score(score)) is not None
        ):
            feedback.append((time_ns, is_positive))
        elif score.name == VERDICT and score.source == "operator":
            verdict = time_ns, is_positive_score(score)
    return ScoreSummary(max(feedback, default=None), verdict) if feedback or verdict else None


def get_latest_ratings(summaries: list[ScoreSummary]) -> tuple[Feedback | None, Verdict | None]:
    feedback = max((summary.feedback for summary in summaries if summary.feedback), default=None)
    verdicts = (summary.verdict for summary in summaries if summary.verdict)
    is_right = max(verdicts, key=lambda v: (v[0], repr(v[1])), default=(0, None))[1]
    return (
        None if feedback is None else "up" if feedback[1] else "down",
        None if is_right is None else "right" if is_right else "wrong",
    )


def is_positive_score(score: Score) -> bool | None:
    return (
        _IS_POSITIVE_BY_LABEL.get((score.label or "").lower())
        if score.value is None
        else score.value > 0
    )


def collect_scores(spans: Iterable[Span]) -> list[Score]:
    """Return the scores in `spans`, oldest first, keeping the latest for each source and id."""
    timestamped = sorted(
        (entry for span in spans for entry in _iter_timestamped_scores(span)),
        key=lambda e: (e[0], e[1].id),
    )
    # An agent key cannot replace an operator's score by using its id.
    latest = {(score.source, score.id): score for _, score in timestamped}
    return [score for _, score in timestamped if latest[score.source, score.id] is score]


def select_latest_scores(scores: Iterable[Score]) -> dict[str, LatestScore]:
    """Return the latest value and label of each name in `scores`, which are oldest first.

    An agent key's score never replaces an evaluator's, or an operator's verdict or note.
    """
    latest: dict[str, LatestScore] = {}
    protected_names: set[str] = set()
    for score in scores:
        name, value = score.name, score.value
        label = score.label if 0 < len(score.label or "") <= MAX_NAME_LENGTH else None
        is_comment = value is None and label is None
        if score.source == "agent" and (name in protected_names or (name == NOTE and is_comment)):
            continue
        if score.source == "evaluator" or (score.source == "operator" and name in (VERDICT, NOTE)):
            protected_names.add(name)
        is_verdict = name == VERDICT and score.source == "operator"
        if value is None and (is_verdict or is_feedback(name, value)):
            is_positive = is_positive_score(score)
            value = None if is_positive is None else float(is_positive)
        if is_verdict and value is None:
            latest.pop(name, None)  # the operator cleared the verdict
        elif not (is_comment and name in latest) and len(name) <= MAX_NAME_LENGTH:
            latest[name] = LatestScore(value, label, score.version)
    return latest


def get_expected_answer(scores: list[Score], answer: str | None) -> str | None:
    """Return the operator's correction, `answer` if an operator approved it, or else None."""
    expected, is_corrected = None, False
    for score in scores:
        if score.source != "operator":
            continue
        if score.expected:
            expected, is_corrected = score.expected, True
        elif score.name == VERDICT and (is_right := is_positive_score(score)) is not False:
            expected, is_corrected = answer if is_right else None, False
        elif score.name == VERDICT and (score.expected == "" or not is_corrected):
            expected, is_corrected = None, False
    return expected


def _iter_timestamped_scores(span: Span) -> Iterator[tuple[int, Score]]:
    attributes = span.attributes
    if ID_ATTRIBUTE in attributes:
        # Ignore the span's events: any API key can append an event through a log record.
        if score := _parse_score(as_text(attributes[ID_ATTRIBUTE]), attributes, span.start_ns):
            score.step_id = as_name(attributes.get(STEP_ID))
            score.expected = _to_optional_text(attributes.get(EXPECTED_ATTRIBUTE))
            if span.trusted and (operator := as_name(attributes.get(OPERATOR_ID))):
                score.source, score.by = "operator", operator
                score.by_name = as_name(attributes.get(OPERATOR_NAME))
            elif span.trusted and (version := as_name(attributes.get(EVALUATOR_VERSION))):
                score.source, score.version = "evaluator", version
            yield span.start_ns, score
        return
    for index, event in enumerate(span.events):
        if event.name == EVENT_NAME:
            body, time_ns = event.attributes.get(LOG_BODY), event.time_ns or span.end_ns
            fields = body | event.attributes if type(body) is dict else event.attributes
            if score := _parse_score(f"{span.id.hex()}.{index}", fields, min(time_ns, 2**63 - 1)):
                score.step_id = span.id.hex()
                yield time_ns, score


def _parse_score(score_id: str, fields: Attributes, time_ns: int) -> Score | None:
    if not (name := as_name(fields.get(NAME_ATTRIBUTE))):
        return None
    value = fields.get(VALUE_ATTRIBUTE)
    return Score(
        score_id,
        name,
        float(value) if type(value) is bool else as_number(value, 1e300),
        _to_optional_text(fields.get(LABEL_ATTRIBUTE)),
        _to_optional_text(fields.get(COMMENT_ATTRIBUTE)),
        format_iso_time(time_ns),
    )


def _to_optional_text(value: Any) -> str | None:
    return None if value is None else as_text(value)
