"""Generates one explanation per version of a turn, in a background job."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from turnlog.errors import MalformedInput, NotFound, Unavailable, UpstreamFailed
from turnlog.guardrails import Scrubber
from turnlog.services.common import jobs, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.error_logging import log_unexpected_error
from turnlog.services.common.job_types import Job
from turnlog.services.findings.sources import load_attribution
from turnlog.services.llm.client import generate_completion, log_model_failure
from turnlog.services.redaction.rules import load_rules
from turnlog.services.redaction.secret_index import load_conversation_scrubber, load_secrets
from turnlog.services.turn_store.conversation_reader import ConversationReader
from turnlog.services.turn_store.details import analyze_turn, find_turn
from turnlog.services.turn_store.reader import StoredTurn, load_turns
from turnlog.storage.store import Transaction
from turnlog.traces.explanation import llm_prompt
from turnlog.traces.explanation.rules import build_narrative
from turnlog.traces.models import Turn
from turnlog.traces.sources.basis import SourceSummary, summarise_sources

_MAX_MODEL_ATTEMPTS = 3
_PENDING_TIMEOUT_SECONDS = 20 * 60
_DAY_SECONDS = 86_400


class Explanation(Struct):
    status: Literal["pending", "ready", "failed"]
    source: Literal["model", "rules"] | None = None
    summary: str | None = None
    diagnosis: str | None = None
    suggested_fix: str | None = None
    step_ids: list[str] = []
    error: str | None = None
    model: str | None = None


class _StoredExplanation(Struct):
    explanation: Explanation
    version: str
    asked_at: float
    within_budget: bool = True


def get_explanation(context: Context, conversation_id: str, turn_id: str) -> Explanation | None:
    """Return the explanation of the current version of `turn_id`, or None."""
    rows = ConversationReader.load(context, conversation_id)
    turn = find_turn(context, conversation_id, turn_id)
    stored = context.store.get(
        storage_keys.get_explanation_key(context.tenant, turn.trace_id), _StoredExplanation
    )
    return _get_if_current(context, stored, _compute_version(rows, turn)) if stored else None


def request_explanation(context: Context, conversation_id: str, turn_id: str) -> Explanation:
    rows = ConversationReader.load(context, conversation_id)
    turn = find_turn(context, conversation_id, turn_id)
    key, version = (
        storage_keys.get_explanation_key(context.tenant, turn.trace_id),
        _compute_version(rows, turn),
    )

    def write(txn: Transaction) -> Explanation:
        existing = _get_if_current(context, txn.get(key, _StoredExplanation), version)
        if existing and not existing.error:
            return existing
        stored = _StoredExplanation(
            Explanation("pending"), version, txn.now, _consume_budget(context, txn)
        )
        txn.put(key, stored, turn.manifest.expires_at)
        jobs.start(context, txn, Job(context.tenant, "explain", turn.trace_id.hex()))
        return stored.explanation

    return context.store.transact(write)


def run_explanation(context: Context, trace_hex: str, attempts: int) -> None:
    _generate_explanation(context, bytes.fromhex(trace_hex), _MAX_MODEL_ATTEMPTS - attempts)


def run_fallback_explanation(context: Context, trace_hex: str, attempts: int) -> None:
    """Store a rule-based explanation of `trace_hex`, after every run of the job has failed."""
    _generate_explanation(context, bytes.fromhex(trace_hex), 0)


def _generate_explanation(context: Context, trace_id: bytes, remaining_attempts: int) -> None:
    key = storage_keys.get_explanation_key(context.tenant, trace_id)
    stored = context.store.get(key, _StoredExplanation)
    turn = next(iter(load_turns(context, [trace_id])), None)
    if (
        not stored
        or stored.explanation.status != "pending"
        or not turn
        or not turn.manifest.row_location
    ):
        return
    try:
        rows = ConversationReader.load(context, turn.manifest.row_location.conversation_id)
    except NotFound:
        return
    try:
        stored.version = _compute_version(rows, turn)
        scrubber = load_conversation_scrubber(context, rows.conversation)
        attribution = load_attribution(rows, turn, 0, scrubber)
        scrubbed, basis = attribution.turn, summarise_sources(attribution)
    except Unavailable:
        raise
    except Exception as error:
        log_unexpected_error(error)
        stored.explanation = Explanation(
            "failed", error="The turn could not be scrubbed, so nothing was sent."
        )
    else:
        stored.explanation = _explain(
            context, scrubbed, basis, scrubber, stored, remaining_attempts
        )

    def write(txn: Transaction) -> None:
        # If the turn was deleted concurrently, its explanation must not be recreated.
        if (
            existing := txn.get(key, _StoredExplanation)
        ) and existing.explanation.status == "pending":
            txn.put(key, stored, turn.manifest.expires_at)

    context.store.transact(write)


def _explain(
    context: Context,
    turn: Turn,
    basis: SourceSummary,
    scrubber: Scrubber,
    stored: _StoredExplanation,
    remaining_attempts: int,
) -> Explanation:
    settings = context.deployment.settings
    if not settings.llm_model:
        return _explain_by_rules(turn, basis, None)
    if not stored.within_budget:
        limit = settings.llm_daily_explanations
        return _explain_by_rules(
            turn,
            basis,
            f"Today's {limit} model explanations are used up (TURNLOG_LLM_DAILY_EXPLANATIONS).",
        )
    if remaining_attempts <= 0:
        return _explain_by_rules(turn, basis, "Every attempt to ask the model was cut short.")
    try:
        completion = generate_completion(
            settings,
            llm_prompt.INSTRUCTIONS,
            llm_prompt.render_prompt(turn, basis, settings.llm_prompt_tokens),
        )
        narrative = llm_prompt.read_narrative(completion.get_answer(), turn)
    except (Unavailable, UpstreamFailed, MalformedInput) as error:
        if isinstance(error, Unavailable) and remaining_attempts > 1:
            # The endpoint's message may quote the prompt, and this error is logged.
            raise Unavailable("The model is throttled or did not answer.") from None
        if not isinstance(error, MalformedInput):
            log_model_failure(error)
        return _explain_by_rules(turn, basis, scrubber.scrub(str(error))[:500])
    return Explanation("ready", "model", **asdict(narrative), model=settings.llm_model)


def _explain_by_rules(turn: Turn, basis: SourceSummary, error: str | None) -> Explanation:
    return Explanation("ready", "rules", **asdict(build_narrative(turn, basis)), error=error)


def _compute_version(rows: ConversationReader, turn: StoredTurn) -> str:
    context = rows.context
    status = analyze_turn(rows, turn, 0)[1].status
    model = context.deployment.settings.llm_model
    parts = (
        turn.manifest.span_count - turn.manifest.score_count,
        status,
        load_rules(context),
        model,
    )
    # Another turn may identify a value in this turn as a secret.
    secrets = sorted(load_secrets(context, rows.conversation))
    return storage_keys.hash_text(repr((*parts, *secrets)))


def _get_if_current(
    context: Context, stored: _StoredExplanation | None, version: str
) -> Explanation | None:
    if stored is None:
        return None
    if stored.explanation.status != "pending":
        return stored.explanation if stored.version == version else None
    if context.store.now() - stored.asked_at > _PENDING_TIMEOUT_SECONDS:
        return Explanation("failed", error="The explanation was not finished in time.")
    return stored.explanation


def _consume_budget(context: Context, txn: Transaction) -> bool:
    """Count one explanation against the tenant's daily budget. Return False if it is exhausted."""
    settings, day = context.deployment.settings, int(txn.now // _DAY_SECONDS)
    if not settings.llm_model:
        return True
    key = storage_keys.get_explanation_budget_key(context.tenant, day)
    used = txn.get(key, int) or 0
    if used < settings.llm_daily_explanations:
        txn.put(key, used + 1, (day + 2) * _DAY_SECONDS)
    return used < settings.llm_daily_explanations
