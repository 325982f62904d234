"""Sends a question to an agent's webhook, to start a what-if run in a fork."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from turnlog import ids
from turnlog.errors import Conflict, InvalidInputError, UpstreamFailed
from turnlog.services.common import encryption, http_client, storage_keys, webhook_signing
from turnlog.services.common.context import Context
from turnlog.services.conversations.webhook_failures import WebhookFailure, set_webhook_failure
from turnlog.services.forks.recorded_calls import RecordedCall, prepare_recorded_calls
from turnlog.services.redaction.rules import load_rules
from turnlog.services.redaction.secret_index import load_conversation_scrubber
from turnlog.services.turn_store.conversation_reader import load_agent_settings
from turnlog.services.turn_store.records import Conversation
from turnlog.services.turn_store.writer import TurnWriter
from turnlog.storage.store import Transaction
from turnlog.traces.models import PREVIEW_CHARACTERS, AgentSettings
from turnlog.traces.replay.cases import TurnLabels

# Propagated with the trace, so a recorder in another service also guards its tools.
_TRACE_STATE = "turnlog=what-if"
_RESPONSE_TIMEOUT_SECONDS = 20


class HistoryMessage(Struct):
    role: str
    text: str


class AgentWebhook(Struct):
    url: str
    secret: str
    safe_tools: list[str]


def require_webhook(context: Context, agent_id: str) -> tuple[AgentSettings, bytes]:
    """Return the settings and encrypted webhook secret of `agent_id`, or raise `Conflict`.

    The caller needs no decryption permission.
    """
    settings = load_agent_settings(context, agent_id)
    encrypted_secret = context.store.get(
        storage_keys.get_webhook_secret_key(context.tenant, agent_id), bytes
    )
    if not settings.webhook_url or not encrypted_secret:
        raise Conflict(
            "The agent has no webhook: an owner or admin sets webhook_url in its settings."
        )
    return settings, encrypted_secret


def load_webhook(context: Context, agent_id: str) -> AgentWebhook:
    settings, encrypted_secret = require_webhook(context, agent_id)
    assert settings.webhook_url
    safe_tools = [name for name, rule in settings.tools.items() if rule.safe_in_what_if]
    secret = encryption.decrypt_secret(context, encrypted_secret).decode()
    return AgentWebhook(settings.webhook_url, secret, safe_tools)


def send_question(
    context: Context,
    fork: Conversation,
    webhook: AgentWebhook,
    trace_id: bytes,
    text: str,
    history: Sequence[HistoryMessage],
    recorded_calls: Sequence[RecordedCall],
    labels: TurnLabels,
    timeout_seconds: float = _RESPONSE_TIMEOUT_SECONDS,
) -> None:
    """POST `text` to `webhook`. The turn id is `trace_id` in hex, so a retry is idempotent."""
    # The body is not scrubbed, because its recipient is the agent that produced the data.
    body = msgspec.json.encode(
        {
            "agent_id": fork.agent_id,
            "conversation_id": fork.id,
            "turn_id": trace_id.hex(),
            "text": text,
            "history": [
                {"role": message.role, "text": message.text, "content": message.text}
                for message in history
            ],
            "user_id": labels.user_id,
            "tags": labels.tags,
            "metadata": labels.metadata,
            "what_if": True,
            "replay_id": fork.replay_id,
            "recorded_calls": prepare_recorded_calls(recorded_calls),
            "safe_tools": webhook.safe_tools,
        }
    )
    headers = webhook_signing.build_signed_headers(webhook.secret, f"msg_{trace_id.hex()}", body)
    headers["traceparent"] = f"00-{trace_id.hex()}-{ids.WHAT_IF_PARENT_ID.hex()}-01"
    headers["tracestate"] = _TRACE_STATE

    # Scrub before truncating, because a truncated secret may not be detected.
    is_truncated = len(text) > PREVIEW_CHARACTERS
    preview = text
    if is_truncated or load_rules(context).mask_at_ingest:
        preview = load_conversation_scrubber(context, fork).scrub(text)
    _set_placeholder_turn(context, fork, trace_id, preview[:PREVIEW_CHARACTERS])
    try:
        settings = context.deployment.settings
        response = http_client.post(settings, webhook.url, body, headers, timeout_seconds)
        if not response.ok:
            raise UpstreamFailed(f"it answered {response.format_error()}")
    except (UpstreamFailed, InvalidInputError) as error:
        message = f"The agent's webhook failed: {error}"
        failure = WebhookFailure(trace_id, load_conversation_scrubber(context, fork).scrub(message))
        _set_placeholder_turn(context, fork, trace_id, None, failure)
        raise UpstreamFailed(message) from error


def _set_placeholder_turn(
    context: Context,
    fork: Conversation,
    trace_id: bytes,
    text: str | None,
    failure: WebhookFailure | None = None,
) -> None:
    """Pin `trace_id` to `fork`, and list it with the message `text` before its spans arrive.

    If `text` is None, unlist the placeholder turn.
    """

    def write_placeholder(txn: Transaction) -> None:
        writer = TurnWriter(context, txn)
        turn = writer.open_turn(trace_id)
        if turn.manifest.is_deleted:
            return
        writer.set_placeholder_turn(turn, fork, text)
        writer.flush()
        set_webhook_failure(context, txn, fork.id, failure)
        if fork.forked_from:
            link_key = storage_keys.get_fork_key(context.tenant, fork.forked_from, fork.id)
            txn.put(link_key, None, turn.manifest.expires_at)

    context.store.transact(write_placeholder)
