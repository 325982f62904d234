"""Creates and decides approval requests. Each wait is recorded as a span of its turn."""

import re
import secrets
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from turnlog import ids
from turnlog.errors import Conflict, NotFound
from turnlog.services.agent_settings import mark_tool_safe
from turnlog.services.common import audit_log, jobs, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.job_types import Job
from turnlog.services.common.key_records import get_caller_name
from turnlog.services.common.pagination import PageRequest, create_sort_key_codec
from turnlog.services.common.roles import DEBUG_ROLES
from turnlog.services.ingest.json_turn import resolve_turn
from turnlog.services.ingest.spans import IngestPolicy
from turnlog.services.turn_store import sessions
from turnlog.services.turn_store.conversation_reader import load_agent_settings
from turnlog.services.turn_store.reader import StoredTurn, load_turns
from turnlog.services.turn_store.records import Conversation
from turnlog.services.turn_store.tool_inventory import ToolRecord, save_records
from turnlog.storage.store import Transaction, unpack
from turnlog.storage.table import MAX_SORT_KEY, Key
from turnlog.traces.conventions.frameworks import native
from turnlog.traces.json_values import as_text, format_iso_time, parse_payload
from turnlog.traces.models import ApprovalStatus, ToolRule
from turnlog.traces.otlp.span import Span, SpanOrigin, make_span

_APPROVAL_TTL_NS = 24 * 3600 * 10**9
_APPROVAL_ID_PATTERN = re.compile(r"apr_([0-9a-f]{32})([0-9a-f]{16})")
_AUDIT_ACTIONS = {
    "approved": "approval.approve",
    "rejected": "approval.reject",
    "withdrawn": "approval.withdraw",
}


class Approval(Struct):
    id: str
    status: ApprovalStatus
    agent_id: str
    conversation_id: str
    turn_id: str
    tool: str
    input: Any  # null if the caller is an agent key
    call_id: str | None
    created_at: str
    expires_at: str
    decided_at: str | None = None
    decided_by: str | None = None
    reason: str | None = None
    decided_by_name: str | None = None
    what_if: bool = False  # requested by a what-if run; if approved, the real tool is executed


class ApprovalPage(Struct):
    approvals: list[Approval]
    next_cursor: str | None


class _StoredApproval(Struct):
    approval: Approval  # `approval.input` is stored as JSON text
    asked_ns: int
    parent_step: bytes
    kept_until: int
    asked_again: int = 0  # the number of later approvals for its call id that were also withdrawn


class ApprovalSpec(Struct):
    turn_id: str
    tool: str
    input: Any = None
    call_id: str | None = None
    step_id: str | None = None
    if_required: bool = False
    what_if: bool = False


def request_approval(
    context: Context, agent_id: str, conversation_id: str, request: ApprovalSpec
) -> Approval:
    rule = ToolRule()
    if request.if_required or request.what_if:
        rule = load_agent_settings(context, agent_id).tools.get(request.tool, rule)
    if request.if_required:
        record = ToolRecord(request.tool, context.get_retention_expiry(), asks_if_required=True)
        save_records(context, agent_id, [record])
    first_id = ids.derive_id(8, "approval", request.call_id or secrets.token_hex(16))
    policy = IngestPolicy(context)

    def write(txn: Transaction) -> Approval | None:
        writer = policy.create_writer(txn)
        # An agent in a what-if run may send its own conversation id instead of the fork's.
        turn = writer.open_turn(ids.get_candidate_trace_ids(conversation_id, request.turn_id)[0])
        if not _is_in_fork(context, txn, turn):
            turn = resolve_turn(writer, conversation_id, request.turn_id)
        if turn.manifest.is_deleted:
            return None
        span_id = _resolve_span_id(context, txn, turn, first_id, request.tool)
        key = storage_keys.get_approval_key(context.tenant, turn.trace_id, span_id)
        if existing := txn.get(key, _StoredApproval):
            return _build_view(context, existing)
        what_if = request.what_if or _is_in_fork(context, txn, turn)
        requires_decision = _requires_decision(request, rule, what_if=what_if)
        now_ns = int(txn.now * 1e9)
        approval = Approval(
            f"apr_{turn.trace_id.hex()}{span_id.hex()}",
            "pending" if requires_decision else "approved",
            agent_id,
            turn.manifest.pinned_conversation_id or conversation_id,
            request.turn_id,
            request.tool,
            as_text([request.input])[1:-1] if requires_decision else "null",
            request.call_id,
            format_iso_time(now_ns),
            format_iso_time(now_ns + _APPROVAL_TTL_NS),
            what_if=what_if,
        )
        stored = _StoredApproval(
            approval, now_ns, bytes.fromhex(request.step_id or ""), turn.manifest.expires_at
        )
        if not requires_decision:
            txn.put(key, stored, stored.kept_until)
            return _build_view(context, stored)
        incoming = policy.prepare_spans([_build_span(stored, turn, span_id, 0)], trusted=True)
        approval.input = incoming[0][0].attributes[
            "gen_ai.tool.call.arguments"
        ]  # masked if `mask_at_ingest` is set
        sessions.add_step(writer, turn, incoming)
        writer.flush()
        if turn.manifest.row_location is None:
            return None
        approval.conversation_id = turn.manifest.row_location.conversation_id
        _put_approval(context, txn, key, stored)
        jobs.schedule(
            txn,
            Job(context.tenant, "expire_approval", approval.id),
            (now_ns + _APPROVAL_TTL_NS) / 1e9,
        )
        return _build_view(context, stored)

    approval = context.store.transact(write)
    if approval is None:
        raise Conflict("The turn belongs to a conversation that was deleted.")
    return approval


def _requires_decision(request: ApprovalSpec, rule: ToolRule, *, what_if: bool) -> bool:
    if what_if and not rule.safe_in_what_if:
        return True
    return not request.what_if and (not request.if_required or rule.requires_approval)


def _is_in_fork(context: Context, txn: Transaction, turn: StoredTurn) -> bool:
    pinned = turn.manifest.pinned_conversation_id
    if not pinned:
        return False
    conversation = txn.get(storage_keys.get_conversation_key(context.tenant, pinned), Conversation)
    return bool(conversation and conversation.forked_from)


def _resolve_span_id(
    context: Context, txn: Transaction, turn: StoredTurn, first_id: bytes, tool: str
) -> bytes:
    """Return the span id of the current approval of the call whose first approval is `first_id`.

    If the latest approval was withdrawn, derive a new span id.
    """
    first_key = storage_keys.get_approval_key(context.tenant, turn.trace_id, first_id)
    first = txn.get(first_key, _StoredApproval)
    if first and first.approval.tool != tool:
        raise Conflict("call_id: this turn has used it for another tool.")
    if not first or first.approval.status != "withdrawn":
        return first_id
    span_id = ids.derive_id(8, "approval again", f"{first_id.hex()} {first.asked_again}")
    latest = txn.get(
        storage_keys.get_approval_key(context.tenant, turn.trace_id, span_id), _StoredApproval
    )
    if not latest or latest.approval.status != "withdrawn":
        return span_id
    first.asked_again += 1
    _put_approval(context, txn, first_key, first)
    return ids.derive_id(8, "approval again", f"{first_id.hex()} {first.asked_again}")


def get_approval(context: Context, approval_id: str) -> Approval:
    stored = context.store.get(build_approval_key(context, approval_id), _StoredApproval)
    if stored is None:
        raise _build_not_found_error()
    return _build_view(context, stored)


def list_approvals(context: Context, status: ApprovalStatus, page: PageRequest) -> ApprovalPage:
    cursors = create_sort_key_codec("approvals", status)
    index = storage_keys.get_approvals_index(context.tenant, status)
    entries = context.store.iter_index(
        index, page.limit + 1, before=cursors.decode(page) or MAX_SORT_KEY
    )
    approvals = (
        (sort_key, _build_view(context, unpack(data, _StoredApproval)))
        for sort_key, data in entries
    )
    return ApprovalPage(
        *cursors.paginate(page, (item for item in approvals if item[1].status == status))
    )


def list_pending_in_turn(context: Context, trace_id: bytes) -> list[Approval]:
    """Return the pending approvals of `trace_id`.

    They are read from the turn's spans, because the approvals index is eventually consistent.
    """
    keys = [
        storage_keys.get_approval_key(context.tenant, trace_id, step.id)
        for turn in load_turns(context, [trace_id])
        for step in turn.load_span_summaries().values()
        if step.approval == "pending"
    ]
    approvals = (
        _build_view(context, stored)
        for stored in context.store.get_many(keys, _StoredApproval).values()
    )
    return [approval for approval in approvals if approval.status == "pending"]


def reject_pending(context: Context, trace_id: bytes, reason: str) -> list[Approval]:
    """Reject the pending approvals of `trace_id`, and return those that this call rejected."""
    pending = list_pending_in_turn(context, trace_id)
    ended = (_resolve_approval(context, approval.id, "rejected", reason) for approval in pending)
    return [approval for approval, was_pending in ended if was_pending]


def decide(
    context: Context,
    approval_id: str,
    *,
    approve: bool,
    reason: str | None,
    mark_safe: bool = False,
) -> Approval:
    """Approve or reject `approval_id`, or raise `Conflict` if it is not pending.

    If `mark_safe` is true, the same transaction sets `safe_in_what_if` for the tool.
    """
    status: ApprovalStatus = "approved" if approve else "rejected"
    approval, was_pending = _resolve_approval(
        context, approval_id, status, reason, mark_safe=mark_safe
    )
    if was_pending:
        return approval
    if approval.status == "withdrawn":
        raise Conflict("The approval is already withdrawn: the agent stopped waiting.")
    raise Conflict(f"The approval is already {approval.status}.")


def withdraw(context: Context, approval_id: str, reason: str | None) -> Approval:
    """Withdraw `approval_id`, unless it is already decided. Return its resulting state."""
    return _resolve_approval(context, approval_id, "withdrawn", reason)[0]


def _resolve_approval(
    context: Context,
    approval_id: str,
    status: ApprovalStatus,
    reason: str | None,
    *,
    mark_safe: bool = False,
) -> tuple[Approval, bool]:
    """Set `approval_id` to `status` if it is pending. Return it, and whether it was pending."""
    key, policy = build_approval_key(context, approval_id), IngestPolicy(context)
    attempt_ns = int(context.store.now() * 1e9)

    def write(txn: Transaction) -> tuple[Approval, bool]:
        stored = txn.get(key, _StoredApproval)
        if stored is None:
            raise _build_not_found_error()
        if (view := _build_view(context, stored)).status != "pending":
            return view, False
        approval = stored.approval
        approval.decided_by, approval.reason = context.caller.actor, reason
        approval.decided_by_name = get_caller_name(context) or context.caller.actor
        _close_approval(context, txn, policy, stored, status, attempt_ns)
        if mark_safe:
            mark_tool_safe(context, txn, approval.agent_id, approval.tool)
        jobs.cancel(txn, Job(context.tenant, "expire_approval", approval_id))
        audit_log.record_action(
            context,
            txn,
            _AUDIT_ACTIONS[status],
            approval_id,
            tool=approval.tool,
            conversation_id=approval.conversation_id,
            turn_id=approval.turn_id,
        )
        return _build_view(context, stored), True

    return context.store.transact(write)


def run_expiry(context: Context, approval_id: str, attempts: int) -> None:
    policy = IngestPolicy(context)

    def write(txn: Transaction) -> None:
        stored = txn.get(build_approval_key(context, approval_id), _StoredApproval)
        if stored and stored.approval.status == "pending":
            _close_approval(
                context, txn, policy, stored, "expired", stored.asked_ns + _APPROVAL_TTL_NS
            )

    context.store.transact(write)


def build_approval_key(context: Context, approval_id: str) -> Key:
    return storage_keys.get_approval_key(context.tenant, *_parse_approval_id(approval_id))


def _parse_approval_id(approval_id: str) -> tuple[bytes, bytes]:
    """Return the trace and span ids in `approval_id`. An approval is deleted with its turn."""
    if not (match := _APPROVAL_ID_PATTERN.fullmatch(approval_id)):
        raise _build_not_found_error()
    return bytes.fromhex(match[1]), bytes.fromhex(match[2])


def _close_approval(
    context: Context,
    txn: Transaction,
    policy: IngestPolicy,
    stored: _StoredApproval,
    status: ApprovalStatus,
    at_ns: int,
) -> None:
    approval = stored.approval
    approval.status, approval.decided_at = status, format_iso_time(at_ns)
    trace_id, span_id = _parse_approval_id(approval.id)
    writer = policy.create_writer(txn)
    turn = writer.open_turn(trace_id)
    if turn.manifest.is_deleted:
        raise _build_not_found_error()
    span = _build_span(stored, turn, span_id, max(at_ns, stored.asked_ns))
    sessions.add_step(writer, turn, policy.prepare_spans([span], trusted=True))
    writer.flush()
    _put_approval(context, txn, build_approval_key(context, approval.id), stored)


def _put_approval(context: Context, txn: Transaction, key: Key, stored: _StoredApproval) -> None:
    approval = stored.approval
    name = storage_keys.get_approvals_index(context.tenant, approval.status)
    index = txn.store.build_index_key(
        name, storage_keys.encode_sortable_int(stored.asked_ns) + approval.id, approval.id
    )
    txn.put(key, stored, stored.kept_until, index)


def _build_span(stored: _StoredApproval, turn: StoredTurn, span_id: bytes, end_ns: int) -> Span:
    approval = stored.approval
    decision = {
        "status": approval.status,
        "reason": approval.reason,
        "decided_by_name": approval.decided_by_name,
    }
    attributes = {
        native.APPROVAL_ID: approval.id,
        native.APPROVAL_STATUS: approval.status,
        "turnlog.conversation.id": approval.conversation_id,
        "turnlog.turn.id": approval.turn_id,
        "turnlog.agent.id": approval.agent_id,
        "gen_ai.tool.name": approval.tool,
        "gen_ai.tool.call.id": approval.call_id,
        "gen_ai.tool.call.arguments": approval.input,
        "gen_ai.tool.call.result": as_text(decision) if end_ns else None,
    }
    return make_span(
        SpanOrigin.from_attributes({}, "turnlog"),
        {name: value for name, value in attributes.items() if value is not None},
        trace_id=turn.trace_id,
        span_id=span_id,
        parent_span_id=stored.parent_step,
        name=f"approval for {approval.tool}",
        start_time_unix_nano=stored.asked_ns,
        end_time_unix_nano=end_ns,
    )


def _build_view(context: Context, stored: _StoredApproval) -> Approval:
    approval = replace(stored.approval, input=parse_payload(stored.approval.input))
    if (
        approval.status == "pending"
        and context.store.now() * 1e9 >= stored.asked_ns + _APPROVAL_TTL_NS
    ):
        approval.status = "expired"
    if context.caller.role not in DEBUG_ROLES:
        approval.input = approval.decided_by = approval.decided_by_name = None
    return approval


def _build_not_found_error() -> NotFound:
    return NotFound("No such approval.")
