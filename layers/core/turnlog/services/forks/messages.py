"""Starts a what-if run in a fork, and selects the history and recorded calls to send."""

import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Literal

from msgspec import Struct

from turnlog.errors import Conflict, NotFound
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.conversations.transcript import iter_located_messages
from turnlog.services.forks.recorded_calls import extract_recorded_calls
from turnlog.services.forks.unguarded_tools import (
    UnguardedTool,
    find_unguarded_tools,
    require_consent,
)
from turnlog.services.forks.webhook import HistoryMessage, load_webhook, send_question
from turnlog.services.turn_store.conversation_reader import (
    find_conversation,
)
from turnlog.services.turn_store.details import find_turn, get_sort_key, get_turn
from turnlog.services.turn_store.records import Conversation
from turnlog.traces.models import Turn
from turnlog.traces.replay.cases import TurnLabels, get_turn_labels

HistoryMode = Literal["afresh", "follow_up"]


class Asked(Struct):
    turn_id: str


class UnguardedTools(Struct):
    tools: list[UnguardedTool]


class _Exchange(Struct):
    conversation_id: str
    sort_key: str
    messages: list[HistoryMessage]

    def get_question(self) -> str | None:
        return (
            _normalize_question(self.messages[0].text) if self.messages[0].role == "user" else None
        )


def send_fork_message(
    context: Context,
    fork_id: str,
    text: str,
    history: HistoryMode | None,
    *,
    allow_unguarded_tools: bool,
) -> Asked:
    """Send `text` to the agent's webhook as a new turn of `fork_id`, and return the turn id.

    If `history` is None, the history of a repeated question omits the earlier attempt, and a new
    question is sent as a follow-up.
    """
    fork = _find_fork(context, fork_id)
    webhook = load_webhook(context, fork.agent_id)
    if not allow_unguarded_tools:
        require_consent(context, fork.agent_id)
    exchanges = list(_iter_exchanges(context, fork))
    copied = [item for item in exchanges if item.conversation_id != fork.id]
    fork_exchanges = exchanges[len(copied) :]
    original = _find_original_turn(context, fork, copied, _normalize_question(text))

    if history != "afresh":
        # Apply the same truncation to the fork's own turns, which omitted their earlier attempts.
        exchanges = copied
        for attempt in fork_exchanges:
            exchanges = _truncate_at_question(context, fork, exchanges, attempt.get_question())
            exchanges.append(attempt)
    if history != "follow_up":
        exchanges = _truncate_at_question(
            context, fork, copied if history else exchanges, _normalize_question(text)
        )

    messages = [item for exchange in exchanges for item in exchange.messages]
    calls = extract_recorded_calls(original.tool_calls) if original else []
    labels = _find_labels(context, fork, original, copied)
    trace_id = secrets.token_bytes(16)
    send_question(context, fork, webhook, trace_id, text, messages, calls, labels)
    return Asked(trace_id.hex())


def list_unguarded_tools(context: Context, fork_id: str) -> UnguardedTools:
    return UnguardedTools(find_unguarded_tools(context, _find_fork(context, fork_id).agent_id))


def _find_labels(
    context: Context, fork: Conversation, original: Turn | None, copied: list[_Exchange]
) -> TurnLabels:
    """Return the labels of `original` or, for a new question, of the last copied turn."""
    if original is None and copied:
        turn_id = storage_keys.parse_trace_id(copied[-1].sort_key).hex()
        original = _find_turn_or_none(context, copied[-1].conversation_id, turn_id)
    return get_turn_labels(original, fork.user_id) if original else TurnLabels(fork.user_id)


def _find_fork(context: Context, conversation_id: str) -> Conversation:
    conversation = find_conversation(context, conversation_id)
    if not conversation.forked_from:
        raise Conflict("Only a fork accepts messages. Fork this conversation first.")
    return conversation


def _iter_exchanges(context: Context, fork: Conversation) -> Iterator[_Exchange]:
    for (conversation_id, sort_key), group in groupby(
        iter_located_messages(context, fork), lambda item: item[:2]
    ):
        yield _Exchange(
            conversation_id,
            sort_key,
            [HistoryMessage(message.role, message.text) for *_, message in group],
        )


def _truncate_at_question(
    context: Context, fork: Conversation, exchanges: list[_Exchange], question: str | None
) -> list[_Exchange]:
    """Return the `exchanges` before the exchange that matches `question`, or all if none matches.

    A model may otherwise copy the earlier answer from its history.
    """
    match = _find_matching_exchange(context, fork, exchanges, question)
    return exchanges[: exchanges.index(match) if match else None]


def _find_matching_exchange(
    context: Context, fork: Conversation, exchanges: list[_Exchange], question: str | None
) -> _Exchange | None:
    """Return the item of `exchanges` that matches `question`, or None.

    Of several matches, prefer the fork's target turn, and then the latest.
    """
    matches = [item for item in exchanges if question and item.get_question() == question]
    if fork.forked_before:
        # The copied turns were also the original turn's history, so they are never removed.
        matches = [item for item in matches if item.conversation_id == fork.id]
    elif len(matches) > 1 and fork.forked_about:
        with suppress(NotFound):
            sort_key = get_sort_key(find_turn(context, fork.forked_from or "", fork.forked_about))
            matches = [item for item in matches if item.sort_key == sort_key] or matches
    return matches[-1] if matches else None


def _find_original_turn(
    context: Context, fork: Conversation, copied: list[_Exchange], question: str
) -> Turn | None:
    if matches := _find_matching_exchange(context, fork, copied, question):
        return _find_turn_or_none(
            context, matches.conversation_id, storage_keys.parse_trace_id(matches.sort_key).hex()
        )
    turn_id = fork.forked_before or fork.forked_about
    return _find_turn_or_none(context, fork.forked_from or "", turn_id) if turn_id else None


def _find_turn_or_none(context: Context, conversation_id: str, turn_id: str) -> Turn | None:
    """Return the turn `turn_id`, or None if it has expired, which is not an error for a fork."""
    with suppress(NotFound):
        return get_turn(context, conversation_id, turn_id)
    return None


def _normalize_question(text: str) -> str:
    """Normalize the case, whitespace and trailing punctuation of `text`, for comparison."""
    return re.sub(r"\s+", " ", text).casefold().strip().rstrip("?!.… ") or text
