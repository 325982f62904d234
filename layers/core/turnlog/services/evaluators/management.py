"""Saves and deletes evaluators."""

import re
import secrets
import time

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from turnlog.errors import Conflict, InvalidInputError, NotFound
from turnlog.services.analytics.filters import parse_score_name
from turnlog.services.analytics.indexer import index_turns
from turnlog.services.common import audit_log, jobs, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.job_types import Job
from turnlog.services.evaluators import runs
from turnlog.services.evaluators.selection import (
    SubjectSelection,
    parse_evaluator_filter,
    query_subjects,
)
from turnlog.services.grading.evaluator_types import get_evaluator_type
from turnlog.services.grading.records import AgentEvaluators, Evaluator, load_evaluators
from turnlog.storage.store import Transaction
from turnlog.storage.table import Key
from turnlog.traces.analysis.scores import NOTE, VERDICT, is_feedback
from turnlog.traces.evaluation.definitions import Definition

MAX_EVALUATORS = 20

_MAX_DEFINITION_BYTES = 32_000
_NAME_PATTERN = re.compile(r"\w(?:[\w .-]{0,62}\w)?")
_RESERVED_NAMES = (VERDICT, NOTE, "groundedness")
_UNVERSIONED_FIELDS = ("filter", "sample_rate", "daily_limit", "daily_budget_cents")
_TURNS_PER_PURGE_STEP = 1000
_WAIT_SECONDS = 5
# Exceeds the indexer's timeout, so a batch that had loaded the evaluator has been committed.
_SECOND_PURGE_DELAY_SECONDS = 660


class _Purge(Struct):
    evaluator: Evaluator
    before: str = "g"  # the last trace id that this pass reindexed
    is_first_pass: bool = True


def build_evaluator(
    context: Context, agent_id: str, name: str, definition: Definition
) -> Evaluator:
    """Validate `definition`, and return an unsaved evaluator."""
    if len(msgspec.json.encode(definition.filter)) > runs.MAX_FILTER_CHARACTERS:
        raise InvalidInputError(f"filter: the limit is {runs.MAX_FILTER_CHARACTERS:,} characters.")
    fields = msgspec.to_builtins(definition)
    versioned = {key: value for key, value in fields.items() if key not in _UNVERSIONED_FIELDS}
    encoded = msgspec.json.encode(versioned, order="sorted")
    if definition.type == "rule" and len(encoded) > _MAX_DEFINITION_BYTES:
        raise InvalidInputError(f"checks: the limit is {_MAX_DEFINITION_BYTES:,} bytes in total.")
    parse_evaluator_filter(definition.filter)
    version, now = storage_keys.hash_text(encoded.decode())[:12], context.store.now()
    evaluator = Evaluator(agent_id, name, secrets.token_hex(8), definition, version, 0, now, now)
    get_evaluator_type(definition.type).validate(context, evaluator)
    return evaluator


def save_evaluator(
    context: Context, agent_id: str, name: str, definition: Definition, revision: int | None
) -> Evaluator:
    _validate_name(name)
    draft = build_evaluator(context, agent_id, name, definition)
    is_trained = get_evaluator_type(definition.type).is_trained
    # The query also indexes pending turns, so that on a local server only a run grades them.
    subject_count = runs.count_subjects(context, draft, {})
    key = storage_keys.get_evaluators_key(context.tenant, agent_id)

    def write(txn: Transaction) -> Evaluator:
        evaluators = txn.get(key, AgentEvaluators) or AgentEvaluators()
        old = evaluators.by_name.get(name)
        _check_revision(old, revision)
        if old and old.definition == definition:
            return old
        if not old and len(evaluators.by_name) >= MAX_EVALUATORS:
            raise Conflict(f"An agent may have {MAX_EVALUATORS} evaluators at most.")
        # Time-based, so that a deleted and recreated evaluator does not reuse a revision.
        new_revision = max(int(txn.now * 1000), old.revision + 1 if old else 0)
        new = replace(draft, revision=new_revision)
        if old and old.definition.type == definition.type:
            new = replace(new, id=old.id, created_at=old.created_at, last_run_at=old.last_run_at)
        elif old:
            _start_purge(context, txn, old)
        evaluators.by_name[name] = new
        _validate_score_filters(evaluators.by_name)
        if is_trained:
            new.last_run_at = txn.now
            runs.enqueue_run(context, txn, new, subject_count=subject_count)
        txn.put(key, evaluators, None)
        details = {"agent_id": agent_id, "type": definition.type, "version": new.version}
        audit_log.record_action(context, txn, "evaluator.save", name, **details)
        return new

    return context.store.transact(write)


def _validate_name(name: str) -> None:
    if not _NAME_PATTERN.fullmatch(name):
        raise InvalidInputError(
            "name: use up to 64 letters, digits and underscores, with spaces, dots or hyphens"
            " between them."
        )
    if name in _RESERVED_NAMES or is_feedback(name, None):
        raise InvalidInputError(f"name: {name} is reserved for a built-in score.")


def _validate_score_filters(evaluators: dict[str, Evaluator]) -> None:
    """Reject a filter on a score that the indexer computes, because filters are applied first."""
    for evaluator in evaluators.values():
        filters = parse_evaluator_filter(evaluator.definition.filter)
        missing_names = map(parse_score_name, filters.missing)
        for name in (
            *(*filters.score, *filters.score_labels, *filters.min_score, *filters.max_score),
            *missing_names,
        ):
            if (other := evaluators.get(name or "")) and (
                other is evaluator or get_evaluator_type(other.definition.type).is_local
            ):
                raise InvalidInputError(
                    f"filter: {evaluator.name} cannot filter by the score of the evaluator"
                    f" {name}. Use that filter in a run."
                )


def _check_revision(stored: Evaluator | None, revision: int | None) -> None:
    if revision not in (None, stored.revision if stored else 0):
        raise Conflict(
            "revision: the evaluator has been changed or deleted since it was read."
            if revision
            else "name: another evaluator has this name."
        )


def delete_evaluator(context: Context, agent_id: str, name: str, revision: int | None) -> None:
    key = storage_keys.get_evaluators_key(context.tenant, agent_id)

    def write(txn: Transaction) -> Evaluator:
        evaluators = txn.get(key, AgentEvaluators) or AgentEvaluators()
        if (old := evaluators.by_name.pop(name, None)) is None:
            raise NotFound("No such evaluator.")
        _check_revision(old, revision)
        txn.put(key, evaluators, None)
        _start_purge(context, txn, old)
        audit_log.record_action(context, txn, "evaluator.delete", name, agent_id=agent_id)
        return old

    purge_key = _get_purge_key(context, agent_id, context.store.transact(write).id)
    deadline = time.monotonic() + _WAIT_SECONDS
    while context.deployment.feed.has_worker and time.monotonic() < deadline:
        if not (purge := context.store.get(purge_key, _Purge)) or not purge.is_first_pass:
            return
        time.sleep(0.02)


def _get_purge_key(context: Context, agent_id: str, evaluator_id: str) -> Key:
    return storage_keys.get_evaluator_state_key(context.tenant, agent_id, evaluator_id, "purge")


def _start_purge(context: Context, txn: Transaction, evaluator: Evaluator) -> None:
    agent_id = evaluator.agent_id
    txn.delete(runs.get_queue_key(context, agent_id, evaluator.id))
    txn.put(_get_purge_key(context, agent_id, evaluator.id), _Purge(evaluator), None)
    jobs.start(context, txn, Job(context.tenant, "purge_evaluator", f"{evaluator.id}/{agent_id}"))


def purge_evaluator(context: Context, subject: str, attempts: int) -> float | None:
    """Remove a deleted evaluator's data, and reindex the turns that have its derived scores."""
    evaluator_id, _, agent_id = subject.partition("/")
    store, key = context.store, _get_purge_key(context, agent_id, evaluator_id)
    if (purge := store.get(key, _Purge)) is None:
        return None
    evaluator = purge.evaluator
    evaluator_type = get_evaluator_type(evaluator.definition.type)

    def list_scored(selection: SubjectSelection) -> list[str]:
        rows = selection.query.run(f"""
            SELECT trace_id FROM {selection.all_turns.turns_sql}
            WHERE {selection.version_sql} IS NOT NULL
                AND trace_id < {selection.query.bind(purge.before)}
            ORDER BY trace_id DESC LIMIT {_TURNS_PER_PURGE_STEP}""")
        return [trace_id for (trace_id,) in rows]

    is_recreated = evaluator.name in load_evaluators(context, agent_id)
    needs_reindex = evaluator_type.is_local and (purge.is_first_pass or not is_recreated)
    trace_ids = query_subjects(context, evaluator, list_scored) if needs_reindex else []
    index_turns(context, list(map(bytes.fromhex, trace_ids)))
    if len(trace_ids) == _TURNS_PER_PURGE_STEP:
        store.transact(lambda txn: txn.put(key, replace(purge, before=trace_ids[-1]), None))
        return store.now()
    evaluator_type.delete_data(context, evaluator)
    if purge.is_first_pass:
        store.transact(lambda txn: txn.put(key, _Purge(evaluator, is_first_pass=False), None))
        return store.now() + _SECOND_PURGE_DELAY_SECONDS
    store.delete_all([key, runs.get_queue_key(context, agent_id, evaluator_id)])
    return None
