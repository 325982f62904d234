"""What pydantic-ai adds to the GenAI conventions, on the span of a whole run."""

from itertools import takewhile

from turnlog.traces.conventions.base import Convention, SpanFields
from turnlog.traces.conventions.messages import find_last_user_text, read_message
from turnlog.traces.json_values import as_count, parse_structured
from turnlog.traces.models import StepKind
from turnlog.traces.otlp.span import Span

_ALL_MESSAGES, _NEW_MESSAGE_INDEX = "pydantic_ai.all_messages", "pydantic_ai.new_message_index"
_DEFERRAL_ATTRIBUTE = (
    "pydantic_ai.tool.deferral.name"  # on the span of a tool that raised instead of running
)


def _refine_span(span: Span, fields: SpanFields, kind: StepKind | None) -> StepKind | None:
    attributes = span.attributes
    if _DEFERRAL_ATTRIBUTE in attributes:
        fields["pauses"] = attributes[_DEFERRAL_ATTRIBUTE] == "ApprovalRequired"
        return kind
    result = parse_structured(attributes.get("final_result"))
    if type(result) is dict and result.keys() >= {"calls", "approvals"}:  # DeferredToolRequests
        fields["pauses"] = bool(result["approvals"])
        del fields["structured_answer"]
        if fields["output_text"] is attributes["final_result"]:
            del fields["output_text"]
    # An index of 0 is left out. Versions too old to write one name no conversation either.
    if _NEW_MESSAGE_INDEX in attributes or "gen_ai.conversation.id" in attributes:
        _read_user_message(span, fields)
    return kind or "agent"  # older versions have no operation name


def _read_user_message(span: Span, fields: SpanFields) -> None:
    """Read the user message before the first reply. Later ones come from validators or tools."""
    if type(messages := parse_structured(span.attributes.get(_ALL_MESSAGES))) is not list:
        return
    first_new = as_count(span.attributes.get(_NEW_MESSAGE_INDEX)) or 0
    leading_messages = takewhile(
        lambda message: type(message) is dict and message.get("role") != "assistant",
        messages[first_new:],
    )
    if text := find_last_user_text(reversed(list(leading_messages))):
        fields.setdefault("input_text", text)
    elif first_new and _has_tool_result(messages[first_new : first_new + 1]):
        fields["resumes"] = True
        fields.pop("input_messages", None)


def _has_tool_result(raw_messages_slice: list[object]) -> bool:
    return any(
        message.role == "tool"
        for raw in raw_messages_slice
        for message in read_message(raw, "user")
    )


CONVENTION = Convention(
    names={
        "agent_name": ("agent_name",),
        "model": ("model_name",),
        "input_messages": (_ALL_MESSAGES,),
        "output_text": ("final_result",),
        "structured_answer": ("final_result",),
    },
    markers=("final_result", "agent_name", _ALL_MESSAGES, _DEFERRAL_ATTRIBUTE),
    refine=_refine_span,
    pause_exceptions=("ApprovalRequired",),
    control_flow_exceptions=("CallDeferred",),
    answer_tools={"pydantic-ai": ("final_result",)},
)
