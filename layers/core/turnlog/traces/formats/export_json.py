"""Export formats of a turn: turnlog's JSON, and a regression case."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from turnlog.traces.analysis.scores import get_expected_answer
from turnlog.traces.json_values import as_text
from turnlog.traces.models import ToolCall, Turn

EXPORT_FORMAT = "turnlog.trace/1"

encode = msgspec.json.Encoder().encode


class ExportedConversation(Struct):
    id: str
    agent_id: str
    user_id: str | None
    forked_from: str | None


class TraceExport(Struct):
    """A conversation's full turns, in the format that `turnlog import` reads."""

    format: Literal["turnlog.trace/1"]
    conversation: ExportedConversation
    turns: list[Turn]


def stream_trace_export(
    conversation: ExportedConversation, turns: Iterable[Iterable[bytes]]
) -> Iterator[bytes]:
    """Yield a `TraceExport` in chunks, from the JSON chunks of `turns`, one turn per line."""
    yield b'{"format":%b,"conversation":%b,"turns":[' % (
        encode(EXPORT_FORMAT),
        encode(conversation),
    )
    for index, turn in enumerate(turns):
        yield b",\n" if index else b"\n"
        yield from turn
    yield b"\n]}\n"


def build_regression_case(turn: Turn, history: Sequence[dict[str, str]]) -> dict[str, Any]:
    """Return `turn` and its `history` as a case, with the field names of a DeepEval golden."""
    return {
        "input": turn.user_message or "",
        "actual_output": turn.assistant_response,
        "expected_output": get_expected_answer(turn.scores, turn.assistant_response),
        "retrieval_context": [hit.content for hit in turn.retrievals if hit.content],
        "tools_called": [to_case_call(call) for call in turn.tool_calls],
        "additional_metadata": {
            "history": list(history),
            "conversation_id": turn.conversation_id,
            "turn_id": turn.id,
            "turn_index": turn.turn_index,
            "status": turn.status,
            "model": turn.model,
        },
    }


def to_case_call(call: ToolCall) -> dict[str, Any]:
    return {
        "name": call.tool,
        "input_parameters": call.input if type(call.input) is dict else {"input": call.input},
        "output": call.output if call.error is None else as_text({"error": call.error}),
    }
