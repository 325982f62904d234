"""Exports test cases as JSON lines, scrubbed and with their checks."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain

import msgspec

from turnlog.errors import Conflict, InvalidInputError, NotFound
from turnlog.guardrails.engine.match import MARK_PREFIX
from turnlog.services.common.context import Context
from turnlog.services.export.download import Download
from turnlog.services.export.traces import MAX_HISTORY_MESSAGES
from turnlog.services.redaction.secret_index import load_conversation_scrubber
from turnlog.services.replay.records import find_replay, load_progress
from turnlog.services.replay.turn_reader import TurnReader
from turnlog.services.turn_store.conversation_reader import find_conversation
from turnlog.traces.formats import export_json
from turnlog.traces.replay.cases import describe_original, get_turn_labels
from turnlog.traces.replay.checks import Checks, build_checks, iter_checks
from turnlog.traces.replay.proposals import FixTarget

TurnRef = tuple[str, str]  # (conversation id, trace id)


def export_replay_cases(context: Context, replay_id: str) -> Download:
    replay = find_replay(context, replay_id)
    if replay.filter is None:
        raise Conflict("This replay ran cases from a file, so that file is the one to keep.")
    turn_refs = [
        progress.original for progress in load_progress(context, replay) if progress.original
    ]
    return export_turn_cases(context, replay.agent_id, turn_refs, replay.target, replay.checks)


def export_turn_cases(
    context: Context,
    agent_id: str,
    turn_refs: Sequence[TurnRef],
    target: FixTarget | None,
    checks: Checks,
) -> Download:
    lines = _iter_case_lines(context, TurnReader(context, agent_id), turn_refs, target, checks)
    if (first := next(lines, None)) is None:
        raise InvalidInputError(
            "There is no turn to save: none matches, has a message, and is still held."
        )
    return Download.from_title(
        f"{agent_id}-cases", "jsonl", "application/x-ndjson", chain([first], lines)
    )


def _iter_case_lines(
    context: Context,
    reader: TurnReader,
    turn_refs: Sequence[TurnRef],
    target: FixTarget | None,
    common_checks: Checks,
) -> Iterator[bytes]:
    for conversation_id, trace_id in turn_refs:
        with suppress(NotFound):
            conversation = find_conversation(context, conversation_id)
            scrubber = load_conversation_scrubber(context, conversation)
            original = reader.read(conversation_id, trace_id, scrubber)
            turn = original.turn
            earlier = reader.histories.get_messages_before(conversation, turn.turn_index, scrubber)
            history = [{"role": m.role, "content": m.text} for m in earlier[-MAX_HISTORY_MESSAGES:]]
            # A rejected call has no result that a later run could reuse.
            turn.tool_calls = [call for call in turn.tool_calls if call.status in ("ok", "error")]
            case = export_json.build_regression_case(turn, history)
            case["additional_metadata"]["original"] = describe_original(original.observed)
            labels = get_turn_labels(turn, conversation.user_id)
            case["additional_metadata"] |= scrubber.scrub(msgspec.to_builtins(labels))
            # A new answer never contains "[redacted]", so checks with a redacted value are omitted.
            checks = build_checks(
                (name, value)
                for name, value in iter_checks(original.build_checks(target, common_checks))
                if MARK_PREFIX not in str(scrubber.scrub(value))
            )
            yield export_json.encode({"input": case["input"], "checks": checks} | case) + b"\n"
