"""Counts the steps that a turn's spans refer to but that never arrived."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain, pairwise

from turnlog.ids import WHAT_IF_PARENT_ID
from turnlog.traces.analysis.span_tree import SpanTree
from turnlog.traces.conventions.frameworks.native import RECORDER_SCOPE
from turnlog.traces.conventions.messages import Message
from turnlog.traces.conventions.registry import ANSWER_TOOLS, HANDOFF_PREFIXES
from turnlog.traces.conventions.span_reader import SpanReader
from turnlog.traces.models import TurnStatus

# Frameworks add calls with these names to the history, or record no request for them.
_SYNTHETIC_CALL_PREFIXES = (
    *HANDOFF_PREFIXES,
    "transfer_",
    *chain.from_iterable(ANSWER_TOOLS.values()),
)


PromptLookup = Callable[[bytes], list[Message]]  # maps a model call's span id to its prompt


def count_missing_steps(
    tree: SpanTree,
    readers: Mapping[bytes, SpanReader],
    get_prompt: PromptLookup,
    status: TurnStatus,
) -> int:
    """Return a lower bound on the number of steps missing from `tree`.

    The result is 0 while `status` is not final, since spans may still arrive.
    """
    if status in ("running", "awaiting_approval") or tree.posted_root:
        return 0
    # A lost tool span may also be an absent parent, so the two counts are not added.
    return max(_count_missing_parents(tree, readers), _count_history_only_steps(tree, get_prompt))


def _count_missing_parents(tree: SpanTree, readers: Mapping[bytes, SpanReader]) -> int:
    """Count the parent spans that are missing from `tree`.

    Remote parents and parents of the recorder's spans are excluded, since they may be exported to
    another backend.
    """
    # A what-if run has no root span: its top-level spans are children of the requesting span.
    roots = [
        top
        for top in tree.top_level_steps
        if top.parent_id in (b"", WHAT_IF_PARENT_ID) and top.end_ns
    ]
    if not roots:
        return 0
    start_ns, end_ns = roots[0].start_ns, max(root.end_ns for root in roots)
    return len(
        {
            top.parent_id
            for top in tree.top_level_steps
            if top.parent_id
            and not top.is_entry
            and start_ns <= top.start_ns <= top.end_ns <= end_ns
            and (reader := readers.get(top.id))
            and reader.span.origin.scope_name != RECORDER_SCOPE
        }
    )


def _count_history_only_steps(tree: SpanTree, get_prompt: PromptLookup) -> int:
    """Count the model and tool calls that appear only in a later model call's input.

    Every model call is read, because a delta span has only its new messages.
    """
    requested_ids = {
        call_id for s in tree.steps if s.model for call_id, _ in s.model.requests if call_id
    }
    executed_ids = {step.call_id for step in tree.steps if step.kind == "tool" and step.call_id}
    has_tool_spans = not executed_ids.isdisjoint(requested_ids)
    seen: set[frozenset[str]] = set()
    count = unreadable_count = 0
    for earlier, model in pairwise(tree.list_main_steps("model") if requested_ids else ()):
        # A call without tool requests may have a truncated or unrecorded output.
        unreadable_count = 0 if earlier.model and earlier.model.requests else unreadable_count + 1
        new_replies = [
            ids
            for ids in _iter_unrecorded_replies(get_prompt(model.id), requested_ids)
            if ids not in seen
        ]
        seen.update(new_replies)
        count += sum(
            1 + (len(ids - executed_ids) if has_tool_spans else 0)
            for ids in new_replies[unreadable_count:]
        )
    return count


def _iter_unrecorded_replies(
    messages: list[Message], requested_ids: set[str]
) -> Iterator[frozenset[str]]:
    """Yield the call ids of each reply in `messages` that has none in `requested_ids`.

    Replies before the last user message or the first requested call may belong to earlier turns,
    and are skipped.
    """
    replies = []
    for message in reversed(messages):
        if message.tool_calls:
            replies.append(message)
        if message.role == "user" and message.content:
            break
    is_this_turn = False
    for ids in filter(None, map(_get_call_ids, reversed(replies))):
        if not ids.isdisjoint(requested_ids):
            is_this_turn = True
        elif is_this_turn:
            yield ids


def _get_call_ids(message: Message) -> frozenset[str]:
    return frozenset(
        call.id
        for call in message.tool_calls or ()
        if call.id
        and not call.run_by_provider
        and not call.name.startswith(_SYNTHETIC_CALL_PREFIXES)
    )
