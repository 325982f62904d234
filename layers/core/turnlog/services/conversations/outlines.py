"""Turn outlines, which omit the history that model calls repeat, and diffs between them."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from turnlog.services.redaction.secret_index import load_conversation_scrubber
from turnlog.services.redaction.turns import build_scrubbed_turn
from turnlog.services.turn_store.conversation_reader import ConversationReader
from turnlog.services.turn_store.details import build_turn
from turnlog.services.turn_store.reader import StoredTurn
from turnlog.traces.models import Turn
from turnlog.traces.views import markdown
from turnlog.traces.views.outline import Outline, OutlineStep, build_outline

RenderedMarkdown = dict[str, list[markdown.Node]]

_LIST_FIELDS = ("steps", "tool_calls", "retrievals")
_MARKDOWN_FIELDS = ("user_message", "assistant_response")


class OutlineAnswer(Struct, omit_defaults=True):
    """A stream opened with `last_event_id` continues from this outline."""

    turn: Outline
    last_event_id: str
    markdown: RenderedMarkdown = {}


class ListChange(Struct):
    length: int
    items: dict[int, Any]  # new or changed items, by index


class OutlineChange(Struct):
    """The diff that updates an outline, together with the preceding `step` events."""

    fields: dict[str, Any]
    tool_calls: ListChange
    retrievals: ListChange
    step_count: int
    markdown: RenderedMarkdown  # the rendered text values of `fields`


def build_delta_turn(
    reader: ConversationReader, turn: StoredTurn, index: int, *, scrub: bool
) -> Turn:
    if scrub:
        scrubber = load_conversation_scrubber(reader.context, reader.conversation)
        return build_scrubbed_turn(reader, turn, index, scrubber)
    return build_turn(reader, turn, index)


def build_outline_response(
    turn_view: Turn, turn: StoredTurn, *, with_markdown: bool
) -> OutlineAnswer:
    rendered = _render_markdown(msgspec.structs.asdict(turn_view)) if with_markdown else {}
    return OutlineAnswer(build_outline(turn_view), str(turn.manifest.span_count), rendered)


def _render_markdown(fields: dict[str, Any]) -> RenderedMarkdown:
    return {
        name: tree
        for name in _MARKDOWN_FIELDS
        if (tree := markdown.render_markdown(fields.get(name)))
    }


def build_outline_at(
    reader: ConversationReader, turn: StoredTurn, span_count: int
) -> Outline | None:
    """Return the outline of `turn` after its first `span_count` spans, or None if it is empty."""
    later_batches, _ = turn.get_batches_after(span_count)
    turn_spans = turn.load_batch_spans(
        turn.load_batches()[: len(turn.load_batches()) - len(later_batches)]
    )
    latest = {
        s.id: n
        for n, s in enumerate(turn_spans.stripped_spans)
        if s.id not in turn.manifest.session.moved_span_ids
    }
    return (
        build_outline(build_turn(reader, turn, 0, turn_spans.select_spans(list(latest.values()))))
        if latest
        else None
    )


def diff_outlines(
    before: Outline | None, after: Outline, *, has_fields: bool
) -> tuple[list[OutlineStep], OutlineChange]:
    """Return the steps and fields that differ between `before` and `after`.

    `has_fields` is true if the client already has every field of `before`.
    """
    previous_steps = {step.id: step for step in before.steps} if before else {}
    # The message can be long and, unlike the status, changes only when the spans change.
    client_fields = Outline.__struct_fields__ if has_fields else ("user_message",)
    fields = {
        name: value
        for name, value in msgspec.structs.asdict(after).items()
        if name not in _LIST_FIELDS
        and not (before and name in client_fields and getattr(before, name) == value)
    }
    return [step for step in after.steps if previous_steps.get(step.id) != step], OutlineChange(
        fields,
        _diff_lists(before.tool_calls if before else [], after.tool_calls),
        _diff_lists(before.retrievals if before else [], after.retrievals),
        len(after.steps),
        _render_markdown(fields),
    )


def _diff_lists(before: Sequence[Any], after: Sequence[Any]) -> ListChange:
    items = {n: item for n, item in enumerate(after) if n >= len(before) or before[n] != item}
    return ListChange(len(after), items)
