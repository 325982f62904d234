"""Builds a step's display view: its new messages, rendered Markdown and media."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from turnlog.traces.models import Step
from turnlog.traces.views import prompts
from turnlog.traces.views.markdown import Node, render_markdown
from turnlog.traces.views.media import Media, extract_media

_MAX_RENDERED_CHARACTERS = 300_000


class EarlierCall(Struct):
    turn_id: str
    step: Step


class Previous(Struct):
    """The model call that a step was compared with."""

    turn_id: str
    step_id: str
    repeated: int  # messages omitted from the step's input because that call had them
    dropped: int
    changes: list[prompts.Change]
    has_same_prompt: bool  # as in a retry; the step's input is then shown in full


class StepView(Struct):
    """`step` has no attributes or events. `markdown` is keyed as `output` or `input.2`."""

    step: Step
    attribute_count: int
    event_count: int
    previous: Previous | None
    markdown: dict[str, list[Node]]
    media: list[Media]


def build_step_view(step: Step, candidates: Sequence[EarlierCall]) -> StepView:
    """Build the view of `step`. `candidates` are the calls that it may continue, nearest first."""
    display_step = msgspec.structs.replace(step, attributes={}, events=[])
    media, previous = extract_media(step), None
    predecessors = prompts.find_predecessors(step, [call.step for call in candidates])
    if candidates := [call for call in candidates if any(call.step is s for s in predecessors)]:
        earlier = max(candidates, key=lambda call: _score_similarity(call.step, step))
        comparison, messages = (
            prompts.compare_prompts(earlier.step, step),
            prompts.filter_messages(step.input),
        )
        changes = prompts.diff_prompt_setup(earlier.step, step)
        is_same = bool(messages) and not (comparison.new or comparison.dropped or changes)
        kept = messages if is_same else [messages[index] for index in comparison.new]
        display_step.input = kept if messages else step.input
        previous = Previous(
            earlier.turn_id,
            earlier.step.id,
            len(messages) - len(kept),
            comparison.dropped if messages else 0,
            changes,
            is_same,
        )
        if not any(message.attachments for message in prompts.filter_messages(display_step.input)):
            seen = {item.url for item in extract_media(earlier.step)} if media else set()
            media = [item for item in media if item.side == "output" or item.url not in seen]
    return StepView(
        display_step,
        len(step.attributes),
        len(step.events),
        previous,
        _render_step_texts(display_step),
        media,
    )


def _score_similarity(before: Step, after: Step) -> int:
    new = len(prompts.compare_prompts(before, after).new)
    old_setup, setup = prompts.get_prompt_setup(before), prompts.get_prompt_setup(after)
    return (old_setup.get("instructions") == setup.get("instructions")) - 2 * new


def _render_step_texts(step: Step) -> dict[str, list[Node]]:
    """Render the texts of `step` as Markdown, latest first, except tool payloads."""
    texts: dict[str, Any] = {}
    for direction, value in (("output", step.output), ("input", step.input)):
        if step.kind in ("model", "agent"):
            texts[direction] = value
        for index, message in reversed(list(enumerate(prompts.filter_messages(value)))):
            if message.role != "tool":
                texts[f"{direction}.{index}"] = message.content
    rendered, remaining_characters = {}, _MAX_RENDERED_CHARACTERS
    for name, text in texts.items():
        if type(text) is str and len(text) <= remaining_characters:
            remaining_characters -= len(text)
            if tree := render_markdown(text):
                rendered[name] = tree
    return rendered
