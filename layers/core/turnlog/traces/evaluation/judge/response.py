"""Parses the response of an LLM evaluator's model."""

from collections.abc import Container
from typing import Any

from msgspec import Struct

from turnlog.errors import MalformedInput
from turnlog.traces.json_values import as_number
from turnlog.traces.llm_messages import iter_json_objects, parse_step_ids, to_field_text


class Judgement(Struct):
    score: float
    reason: str
    step_ids: list[str]


def parse_judgement(answer: str, valid_step_ids: Container[str]) -> Judgement:
    """Return the judgement in `answer`.

    Raise `MalformedInput` if its score is missing or ambiguous.
    """
    candidates = list(iter_json_objects(answer, "score"))
    # The model may quote an object from the trace, before or after its own.
    if len({_parse_score(candidate["score"]) for candidate in candidates}) > 1:
        raise MalformedInput("The model's answer had several different scores.")
    fields = candidates[-1]
    if not (reason := to_field_text(fields.get("reason"))):
        raise MalformedInput("The model's answer had no reason.")
    step_ids = parse_step_ids([fields.get("step_ids"), reason], valid_step_ids)
    return Judgement(_parse_score(fields["score"]), reason, step_ids)


def _parse_score(value: Any) -> float:
    score = float(value) if type(value) is bool else as_number(value)
    if score is None or not 0 <= score <= 1:
        raise MalformedInput("The model's score was not a number from 0 to 1.")
    return float(score)
