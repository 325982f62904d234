"""Reads a learned evaluator's labels and training examples from the index."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from msgspec import Struct

from turnlog.services.analytics import score_sql
from turnlog.services.analytics.turn_query import TurnSelection
from turnlog.services.common.context import Context
from turnlog.services.evaluators.selection import SubjectSelection, query_subjects
from turnlog.services.grading.records import Evaluator
from turnlog.services.grading.subjects import MAX_SUBJECT_TURNS
from turnlog.traces.analysis.scores import USER_FEEDBACK, VERDICT
from turnlog.traces.evaluation.agreement import PASS_THRESHOLD
from turnlog.traces.evaluation.definitions import LearnedDefinition
from turnlog.traces.evaluation.learned.examples import Example
from turnlog.traces.evaluation.learned.features import (
    MAX_TEXT_CHARACTERS,
    MAX_TOOLS_CHARACTERS,
    ToolUsage,
    TurnContent,
)

_MAX_LABELLED_COUNT = 1500
_MAX_UNLABELLED_COUNT = 1500
_MAX_TURN_COUNT = 30_000
_RIGHT_LABELS = ("right", "up", "thumbs_up", "positive", "pass", "correct", "yes", "true")
_WRONG_LABELS = ("wrong", "down", "thumbs_down", "negative", "fail", "incorrect", "no", "false")


class SampledSubject(Struct, gc=False):
    key: int  # a turn's or a conversation's
    is_right: bool | None
    turn_count: int


def get_definition(evaluator: Evaluator) -> LearnedDefinition:
    assert isinstance(evaluator.definition, LearnedDefinition)
    return evaluator.definition


def sample_subjects(context: Context, evaluator: Evaluator) -> list[SampledSubject]:
    """Return the subjects to train on, labelled first."""
    select = partial(_select_subjects, get_definition(evaluator))
    subjects = query_subjects(context, evaluator, select)
    totals = accumulate(min(subject.turn_count, MAX_SUBJECT_TURNS) for subject in subjects)
    return subjects[: sum(total <= _MAX_TURN_COUNT for total in totals)]


def _select_subjects(
    definition: LearnedDefinition, selection: SubjectSelection
) -> list[SampledSubject]:
    """Select the newest subjects, alternating between the classes so that a rare one is kept."""
    label_sql = _build_label_sql(selection.all_turns, definition.label_score)
    rows = selection.query.run(f"""
        SELECT key, is_right, turn_count FROM (
            SELECT *, row_number() OVER (PARTITION BY is_right ORDER BY start_ns DESC, key) AS rank
            FROM (
                SELECT {selection.key_column} AS key, bool_and({label_sql}) AS is_right,
                    count(*) AS turn_count, max(start_ns) AS start_ns
                FROM {selection.all_turns.turns_sql} GROUP BY 1)
            WHERE key IN (SELECT {selection.key_column} FROM {selection.subjects_sql}))
        QUALIFY row_number() OVER (PARTITION BY is_right IS NULL ORDER BY rank, is_right)
            <= if(is_right IS NULL, {_MAX_UNLABELLED_COUNT}, {_MAX_LABELLED_COUNT})
        ORDER BY is_right IS NULL, rank, is_right""")
    return [SampledSubject(*row) for row in rows]


def _build_label_sql(selection: TurnSelection, score_name: str) -> str:
    """Return SQL for whether the score `score_name` says that a turn is right, or else NULL."""
    if score_name == VERDICT:
        return "verdict = 'right'"
    if score_name == USER_FEEDBACK:
        return "feedback = 'up'"
    query = selection.query
    value_sql = score_sql.build_value_sql(query, score_name)
    label_sql = f"lower({score_sql.build_label_sql(query, score_name)})"
    ((lowest, highest),) = query.run(
        f"SELECT min({value_sql}), max({value_sql}) FROM {selection.build_unfiltered_sql()}"
    )
    is_unit_scale = lowest is None or (lowest >= 0 and highest <= 1)
    threshold = PASS_THRESHOLD if is_unit_scale else (lowest + highest) / 2
    return f"""coalesce({value_sql} >= {query.bind(threshold)}, CASE
        WHEN {label_sql} IN {_RIGHT_LABELS} THEN true
        WHEN {label_sql} IN {_WRONG_LABELS} THEN false END)"""


def load_examples(
    context: Context, evaluator: Evaluator, subjects: Sequence[SampledSubject]
) -> list[Example]:
    """Return an example for each of `subjects` that is still in the index."""
    return query_subjects(context, evaluator, partial(_select_examples, subjects))


def _select_examples(
    subjects: Sequence[SampledSubject], selection: SubjectSelection
) -> list[Example]:
    query, key_column, all_turns = selection.query, selection.key_column, selection.all_turns
    rows = query.run(f"""
        SELECT record, start_ns, {key_column}, conversation_key, tools, documents, own_findings
        FROM {all_turns.turns_sql}
        WHERE {key_column} IN (
            SELECT unnest({query.bind_list((subject.key for subject in subjects), "BIGINT")}))
        QUALIFY row_number() OVER (PARTITION BY {key_column} ORDER BY start_ns DESC)
            <= {MAX_SUBJECT_TURNS}
        ORDER BY start_ns, trace_id""")
    text_rows = query.run(f"""
        SELECT record, left(message_text, {MAX_TEXT_CHARACTERS}),
            left(answer_text, {MAX_TEXT_CHARACTERS}), left(tools_text, {MAX_TOOLS_CHARACTERS}),
            left(errors_text, {MAX_TEXT_CHARACTERS})
        FROM {all_turns.build_text_sql([row[1] for row in rows])}
        WHERE record IN (SELECT unnest({query.bind_list((row[0] for row in rows), "BIGINT")}))""")
    texts_by_record = {row[0]: row[1:] for row in text_rows}
    turns_by_key: defaultdict[int, list[TurnContent]] = defaultdict(list)
    conversation_keys = {}
    for record, _, key, conversation_key, tools, documents, findings in rows:
        conversation_keys[key] = conversation_key
        message, answer, tool_payloads, errors = texts_by_record[record]
        usages = [ToolUsage(tool["name"], tool["calls"], tool["errors"]) for tool in tools]
        turns_by_key[key].append(
            TurnContent(message, answer, tool_payloads, errors, usages, documents, findings)
        )
    return [
        Example(
            subject.key, conversation_keys[subject.key], turns_by_key[subject.key], subject.is_right
        )
        for subject in subjects
        if subject.key in turns_by_key
    ]
