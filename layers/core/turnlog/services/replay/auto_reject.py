"""Rejects the approvals of a replay that has ended or is unattended."""

from turnlog import ids
from turnlog.services.approvals import requests
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.roles import create_system_caller
from turnlog.services.replay.records import Replay
from turnlog.services.turn_store.records import Conversation

REPLAY_ENDED_REASON = "The replay is over."
_UNATTENDED_REASON = (
    "Nobody attends this replay. To let the tool run, mark it as safe for what-if runs."
)


def reject_if_unattended(context: Context, approval: requests.Approval) -> requests.Approval:
    """Reject `approval` if its replay has ended or is unattended. Return its current state."""
    if approval.status != "pending" or not approval.what_if:
        return approval
    store, tenant = context.store, context.tenant
    fork = store.get(
        storage_keys.get_conversation_key(tenant, approval.conversation_id), Conversation
    )
    if not fork or not fork.replay_id:
        return approval
    replay = store.get(storage_keys.get_replay_key(tenant, fork.replay_id), Replay)
    if not replay or (replay.status == "running" and not replay.options.unattended):
        return approval
    trace_id = ids.parse_trace_id(approval.turn_id)
    # An operator may later send a message to a replay's fork. That turn has no case record.
    if trace_id is None or not store.get_packed(
        [storage_keys.get_replay_case_key(tenant, trace_id)]
    ):
        return approval
    reason = _UNATTENDED_REASON if replay.status == "running" else REPLAY_ENDED_REASON
    requests.reject_pending(
        Context(context.deployment, create_system_caller(tenant, "replay")), trace_id, reason
    )
    return requests.get_approval(context, approval.id)
