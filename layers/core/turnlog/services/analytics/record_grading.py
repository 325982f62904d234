"""Adds evaluators' scores to the records that the indexer writes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial

from msgspec.structs import replace

from turnlog.errors import NotFound, Unavailable
from turnlog.services.analytics.filters import Filters
from turnlog.services.analytics.json_filters import parse_json_filters
from turnlog.services.analytics.manifest import DayManifest
from turnlog.services.analytics.record_filters import match_records
from turnlog.services.analytics.turn_query import TurnSelection, query_with_repair
from turnlog.services.analytics.turn_record import TurnRecord, hash_to_key
from turnlog.services.common import jobs, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.error_logging import log_unexpected_error
from turnlog.services.common.job_types import Job
from turnlog.services.grading.evaluator_types import get_evaluator_type
from turnlog.services.grading.records import Evaluator, Target, load_evaluators
from turnlog.services.grading.subjects import IDLE_SECONDS, load_subject
from turnlog.services.turn_store.conversation_reader import load_agent_settings
from turnlog.services.turn_store.records import Conversation
from turnlog.traces.analysis.scores import USER_FEEDBACK, LatestScore
from turnlog.traces.analysis.turn_summary import TurnFacts
from turnlog.traces.evaluation.grades import Grader, Subject, SubjectTurn
from turnlog.traces.models import AgentSettings
from turnlog.traces.pricing import costs

_FINISHED_STATUSES = ("succeeded", "failed")


class AgentGrading:
    """Grades one agent's records in one index batch. Without evaluators, it does nothing."""

    def __init__(self, context: Context, agent_id: str) -> None:
        self._context, self._agent_id = context, agent_id
        self._evaluators = list(load_evaluators(context, agent_id).values())
        self._graders: dict[str, Grader] = {
            evaluator.name: grader
            for evaluator in self._evaluators
            if (grader := _try_grading(partial(_load_grader, context, evaluator)))
        }
        self._turn_graders = {
            evaluator.name: self._graders[evaluator.name]
            for evaluator in self._evaluators
            if evaluator.definition.scope == "turn" and evaluator.name in self._graders
        }
        self._scores_by_record: defaultdict[int, dict[str, LatestScore]] = defaultdict(dict)
        self._conversations: dict[str, Conversation] = {}
        self._live_targets: defaultdict[str, list[Target]] = defaultdict(list)
        self._has_awaiting_records = False
        self._score_names: set[str] = set()

    @cached_property
    def _settings(self) -> AgentSettings:
        return load_agent_settings(self._context, self._agent_id)

    def grade_turn(
        self, record: TurnRecord, build_subject_turn: Callable[[], SubjectTurn], facts: TurnFacts
    ) -> None:
        """Compute the turn-scoped scores of `record`, while its payloads are in memory."""
        if not self._turn_graders or not _is_finished(record):
            return
        subject_turn = build_subject_turn()
        if self._settings.models or self._settings.tools:
            turn = subject_turn.turn
            cents, unpriced_models = costs.compute_total(facts.lines, self._settings)
            turn = replace(turn, cost_cents=cents, unpriced_models=unpriced_models)
            subject_turn.turn = turn
            subject_turn.outcome.cost_cents = (
                None if turn.is_partly_priced() else turn.get_billed_cents()
            )
        for name, grader in self._turn_graders.items():
            if score := _compute_score(grader, lambda: [subject_turn]):
                self._scores_by_record[record.values["record"]][name] = score

    def add_scores(
        self, records: Sequence[TurnRecord], conversations: dict[str, Conversation]
    ) -> None:
        """Set the scores of the `records` that match each evaluator's filter."""
        if not self._evaluators:
            return
        filtered = [evaluator for evaluator in self._evaluators if evaluator.definition.filter]
        filters = [parse_json_filters(item.definition.filter, "filter") for item in filtered]
        matches = match_records(self._context, self._agent_id, records, filters) if filters else []
        matches_by_name = {item.name: ids for item, ids in zip(filtered, matches, strict=True)}
        for record in records:
            record_id = record.values["record"]
            turn_scores = self._scores_by_record.pop(record_id, {})
            conversation = conversations[record.values["conversation_id"]]
            get_subject = cache(
                partial(load_subject, self._context, _get_target(record), "conversation")
            )
            for evaluator in self._evaluators:
                name = evaluator.name
                is_match = name not in matches_by_name or record_id in matches_by_name[name]
                if evaluator.definition.scope == "conversation":
                    self._grade_conversation(evaluator, record, conversation, get_subject, is_match)
                elif is_match and name in turn_scores:
                    record.set_score(name, turn_scores[name])
                elif is_match and _is_finished(record):
                    self._offer_live_target(evaluator, record)
            self._score_names.update(record.values["score_values"])
            # the feedback may have been sent under another score name
            if record.values["feedback"]:
                self._score_names.add(USER_FEEDBACK)

    def _grade_conversation(
        self,
        evaluator: Evaluator,
        record: TurnRecord,
        conversation: Conversation,
        get_subject: Callable[[], Subject],
        is_match: bool,
    ) -> None:
        values, name = record.values, evaluator.name
        if conversation.turns_ever > 1:
            self._conversations[conversation.id] = conversation
        if not conversation.last_sort.endswith(values["trace_id"]):
            if name in values["score_versions"]:  # a score stored when this was the last turn
                record.remove_score(name)
            return
        is_idle = values["updated_at"] + IDLE_SECONDS <= self._context.store.now()
        if (
            is_match
            and name in self._graders
            and (is_idle or values["updated_at"] <= evaluator.last_run_at)
        ):
            if score := _compute_score(self._graders[name], get_subject):
                record.set_score(name, score)
        elif is_match and is_idle:
            self._offer_live_target(evaluator, record)
        elif is_match:
            values["awaits_idle"] = self._has_awaiting_records = True
        values["has_conversation_score"] |= name in values["score_versions"]

    def _offer_live_target(self, evaluator: Evaluator, record: TurnRecord) -> None:
        """Queue `record` for a non-local `evaluator`, if ungraded and newer than `evaluator`."""
        values = record.values
        if (
            evaluator.name not in self._graders
            and evaluator.name not in values["score_versions"]
            and values["updated_at"] >= evaluator.created_at
            and (not values["is_what_if"] or "what_if" in evaluator.definition.filter)
        ):
            self._live_targets[evaluator.name].append(_get_target(record))

    def schedule_remaining_work(self) -> None:
        """Enqueue the live targets, and schedule the grading of idle conversations."""
        context = self._context
        for evaluator in self._evaluators:
            evaluator_type = get_evaluator_type(evaluator.definition.type)
            evaluator_type.observe_scores(context, evaluator, self._score_names)
            targets = self._live_targets.pop(evaluator.name, None)
            if targets and not evaluator_type.is_local:
                evaluator_type.enqueue(context, evaluator, targets, is_live=True)
        if self._has_awaiting_records:
            job = Job(context.tenant, "grade_idle_conversations", self._agent_id)
            jobs.schedule_within(context, job, IDLE_SECONDS)

    def find_stale_traces(self) -> list[bytes]:
        """Return the ids of traces in this batch's conversations that have a conversation score."""
        if not (conversations := self._conversations.values()):
            return []
        first_ns = min(
            storage_keys.parse_start_ns(item.first_sort or item.last_sort) for item in conversations
        )

        def run(days: list[DayManifest], *_: object) -> list[bytes]:
            selection = TurnSelection(
                self._context, self._agent_id, days, Filters(since_ns=first_ns)
            )
            keys = selection.query.bind_list(map(hash_to_key, self._conversations), "BIGINT")
            rows = selection.query.run(f"""
                SELECT trace_id FROM {selection.turns_sql}
                WHERE has_conversation_score AND conversation_key IN (SELECT unnest({keys}))""")
            return [bytes.fromhex(trace_id) for (trace_id,) in rows]

        return query_with_repair(self._context, [self._agent_id], run, wait=False)


def _is_finished(record: TurnRecord) -> bool:
    return (record.values["later_status"] or record.values["first_status"]) in _FINISHED_STATUSES


def _get_target(record: TurnRecord) -> Target:
    return Target(record.values["conversation_id"], record.values["trace_id"])


def _load_grader(context: Context, evaluator: Evaluator) -> Grader | None:
    return get_evaluator_type(evaluator.definition.type).load_grader(context, evaluator)


def _compute_score(grader: Grader, get_subject: Callable[[], Subject]) -> LatestScore | None:
    value = _try_grading(lambda: grader.grade(get_subject()).value)
    return None if value is None else LatestScore(value, version=grader.version)


def _try_grading[T](operation: Callable[[], T]) -> T | None:
    """Return the result of `operation`, or None if it raises any exception except `Unavailable`.

    A faulty evaluator must not block indexing.
    """
    try:
        with suppress(NotFound):  # the turn was deleted concurrently
            return operation()
    except Unavailable:
        raise
    except Exception as error:
        log_unexpected_error(error)
    return None
