"""Reports an evaluator's progress, its agreement with operators, and its scores of a turn."""

from collections.abc import Callable

import msgspec

from turnlog.services.analytics.filters import Filters
from turnlog.services.analytics.repair import is_rebuilding
from turnlog.services.analytics.turn_query import TurnSelection, query_index
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.evaluators.runs import load_queue
from turnlog.services.evaluators.selection import SubjectSelection, query_subjects
from turnlog.services.grading.evaluator_types import get_evaluator_type
from turnlog.services.grading.records import Evaluator, Target, load_evaluators
from turnlog.services.grading.subjects import load_subject
from turnlog.services.grading.views import (
    Coverage,
    Evaluation,
    EvaluatorView,
    LabelledTurn,
    LabelledTurns,
)
from turnlog.services.redaction.secret_index import load_conversation_scrubber
from turnlog.services.redaction.turns import scrub_rows
from turnlog.services.search.turns import SearchHit, load_hit_rows
from turnlog.services.turn_store.details import get_sort_key, locate_turn
from turnlog.traces.evaluation.agreement import PASS_THRESHOLD, Agreement, compute_agreement
from turnlog.traces.evaluation.grades import Grade
from turnlog.traces.json_values import format_iso_time

_OUTDATED_REASON = "An earlier version of the evaluator gave this score. Start a run to update it."


def list_views(context: Context, agent_id: str) -> list[EvaluatorView]:
    evaluators = load_evaluators(context, agent_id)
    return [build_view(context, evaluators[name]) for name in sorted(evaluators)]


def build_view(context: Context, evaluator: Evaluator, min_pending: int = 0) -> EvaluatorView:
    evaluator_type = get_evaluator_type(evaluator.definition.type)
    # Read in the order in which work moves, so that none is missed between two stages.
    queue = load_queue(context, evaluator)
    status = evaluator_type.get_status(context, evaluator)

    def run_query(selection: SubjectSelection) -> tuple[Coverage, Agreement | None, int]:
        ((scored, total, mean, pairs),) = selection.query.run(f"""
            SELECT count(score), count(*), round(avg(score), 4),
                list((score, is_right)) FILTER (score IS NOT NULL AND is_right IS NOT NULL)
            FROM {selection.subjects_sql}""")
        agreement = compute_agreement(pairs or [])
        unindexed_count = max(
            selection.unindexed_count, selection.may_lack_change(status.last_stored_at)
        )
        return Coverage(scored, total, mean), agreement, unindexed_count

    coverage, agreement, unindexed_count = query_subjects(context, evaluator, run_query)
    unindexed_count += is_rebuilding(context, evaluator.agent_id)
    return EvaluatorView(
        **msgspec.to_builtins(evaluator.definition),
        name=evaluator.name,
        version=evaluator.version,
        revision=evaluator.revision,
        updated_at=format_iso_time(int(evaluator.updated_at * 1e9)),
        pending=max(queue.pending_count + status.pending + unindexed_count, min_pending),
        error=status.error or queue.error,
        agreement=status.agreement if evaluator_type.is_trained else agreement,
        coverage=coverage,
        spend=status.spend,
        training=status.training,
    )


def list_disagreements(
    context: Context, evaluator: Evaluator, limit: int, *, scrub: bool
) -> LabelledTurns:
    condition = f"(score >= {PASS_THRESHOLD}) != is_right"
    order = "abs(score - is_right::INTEGER) DESC, start_ns DESC"
    # A trained evaluator reproduces its labels, so only cross-validation shows its mistakes.
    held_out = get_evaluator_type(evaluator.definition.type).load_held_out_scores(
        context, evaluator
    )

    def build_source_sql(selection: SubjectSelection) -> str:
        keys_sql = selection.query.bind_list(held_out, "BIGINT")
        scores_sql = selection.query.bind_list(held_out.values(), "DOUBLE")
        return f"""(
            SELECT * REPLACE (coalesce(held_out_score, score) AS score)
            FROM {selection.subjects_sql} LEFT JOIN (
                SELECT unnest({keys_sql}) AS {selection.key_column},
                    unnest({scores_sql}) AS held_out_score) USING ({selection.key_column}))"""

    return _list_turns(context, evaluator, build_source_sql, condition, order, limit, scrub=scrub)


def list_review_queue(
    context: Context, evaluator: Evaluator, limit: int, *, scrub: bool
) -> LabelledTurns:
    """List unlabelled subjects, alternating between the most uncertain and a random sample.

    Uncertainty alone trains no better a model than random choice. Labelled subjects keep their
    ranks, so the mix holds however often the queue is reloaded.
    """

    def build_source_sql(selection: SubjectSelection) -> str:
        return f"""(
            SELECT *, least(
                hash(turn_key, {selection.version_sql}) / 2 ** 64,
                if(score IS NULL, 1, (row_number() OVER (
                    ORDER BY abs(score - {PASS_THRESHOLD}) NULLS LAST, turn_key
                ) - 1) / count(*) OVER ())
            ) AS priority FROM {selection.subjects_sql})"""

    condition, order = "is_right IS NULL", "priority, turn_key"
    return _list_turns(context, evaluator, build_source_sql, condition, order, limit, scrub=scrub)


def _list_turns(
    context: Context,
    evaluator: Evaluator,
    build_source_sql: Callable[[SubjectSelection], str],
    condition: str,
    order: str,
    limit: int,
    *,
    scrub: bool,
) -> LabelledTurns:
    rows = query_subjects(
        context,
        evaluator,
        lambda selection: selection.query.run(f"""
            SELECT record, start_ns, conversation_id, trace_id, score, is_right, count(*) OVER ()
            FROM {build_source_sql(selection)} WHERE {condition}
            ORDER BY {order} LIMIT {limit}"""),
    )
    hits = [SearchHit((0, row[1], 0), row[0], row[2], row[3], [], {}) for row in rows]
    labels = {row[0]: row[4:6] for row in rows}
    loaded = load_hit_rows(context, evaluator.agent_id, hits)
    if scrub:
        scrub_rows(context, [row for _, row in loaded])
    turns = []
    for hit, row in loaded:
        score, is_right = labels[hit.record]
        fields = row.conversation_id, row.id, row.created_at, row.user_message, row.answer_preview
        turns.append(
            LabelledTurn(
                *fields, score, None if is_right is None else "right" if is_right else "wrong"
            )
        )
    return LabelledTurns(turns, rows[0][-1] if rows else 0)


def list_evaluations(
    context: Context, conversation_id: str, turn_id: str, *, scrub: bool
) -> list[Evaluation]:
    """Return the turn's indexed scores. Reasons and features are recomputed, not stored."""
    reader, turn, _ = locate_turn(context, conversation_id, turn_id)
    agent_id, target = reader.conversation.agent_id, Target(conversation_id, turn.trace_id.hex())
    if not (evaluators := load_evaluators(context, agent_id)):
        return []
    start_ns = storage_keys.parse_start_ns(get_sort_key(turn))
    filters = Filters(id=target.trace_id, since_ns=start_ns, until_ns=start_ns + 1)

    def read_scores(selection: TurnSelection) -> list[tuple[dict[str, float], dict[str, str]]]:
        return selection.query.run(
            f"SELECT score_values, score_versions FROM {selection.turns_sql}"
        )

    rows, _ = query_index(context, agent_id, filters, read_scores, estimate_pending=False)
    values, versions = rows[0] if rows else ({}, {})
    scrubber = load_conversation_scrubber(context, reader.conversation) if scrub else None
    evaluations = []
    for name, evaluator in sorted(evaluators.items()):
        definition = evaluator.definition
        evaluator_type, version = get_evaluator_type(definition.type), versions.get(name)
        grade = evaluator_type.get_grade(context, evaluator, target)
        if grade and grade.value is not None and definition.scope == "conversation":
            is_last = get_sort_key(turn) == reader.conversation.last_sort
            grade = grade if is_last else None
        elif version and not grade:
            grader, grade = (
                evaluator_type.load_grader(context, evaluator),
                Grade(None, _OUTDATED_REASON),
            )
            if grader and grader.version == version:
                subject = load_subject(context, target, definition.scope, scrubber)
                grade = grader.grade(subject, explain=True)
            grade.value = values[name]
        if grade:
            fields = msgspec.structs.asdict(grade)
            if scrubber:
                fields["reason"] = scrubber.scrub(grade.reason)
            labels = name, definition.type, definition.scope, version or evaluator.version
            evaluations.append(Evaluation(*labels, **fields))
    return evaluations
