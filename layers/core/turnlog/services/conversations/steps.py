"""Reads one step of a turn without loading the turn's other spans."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from turnlog.errors import NotFound
from turnlog.guardrails import Scrubber
from turnlog.guardrails.otlp_spans import scrub_spans
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.conversations.outlines import build_delta_turn
from turnlog.services.redaction.secret_index import load_conversation_scrubber
from turnlog.services.turn_store.conversation_reader import ConversationReader
from turnlog.services.turn_store.details import analyze_turn, get_sort_key, locate_turn
from turnlog.services.turn_store.reader import StoredTurn, load_turns
from turnlog.traces.analysis.span_summary import SpanSummary
from turnlog.traces.analysis.turn_detail import TurnDetailBuilder
from turnlog.traces.conventions.span_reader import SpanReader
from turnlog.traces.models import Step
from turnlog.traces.views.prompts import map_steps_to_agents
from turnlog.traces.views.step_search import StepMatch, search_steps
from turnlog.traces.views.step_view import EarlierCall, StepView, build_step_view

StepViewMode = Literal["new", "all"]

_STEP_ID_PATTERN = re.compile("[0-9a-fA-F]{16}")
_MAX_CANDIDATE_CALLS = 3


class StepAnswer(Struct):
    step: Step


class StepMatches(Struct):
    matches: list[StepMatch]


class _StepReader:
    def __init__(
        self, reader: ConversationReader, turn: StoredTurn, scrubber: Scrubber | None
    ) -> None:
        self._turn, self._scrubber = turn, scrubber
        analysis, row = analyze_turn(reader, turn, 0)
        self._turn_id, self.tree = row.id, analysis.tree
        self._detail = TurnDetailBuilder(analysis, (), reader.settings)
        self.speaker_by_span_id = map_steps_to_agents(self.tree.steps)

    def read_steps(self, summaries: Sequence[SpanSummary]) -> list[Step]:
        spans = {
            span.id: span
            for span in self._turn.load_spans_by_id({summary.id for summary in summaries})
        }
        ordered = [spans[summary.id] for summary in summaries]
        output_spans = scrub_spans(self._scrubber, ordered) if self._scrubber else ordered
        return [self._detail.build_step_snapshot(SpanReader(span)) for span in output_spans]

    def filter_model_calls(
        self, speaker: object, summaries: Iterable[SpanSummary]
    ) -> list[SpanSummary]:
        return [
            s for s in summaries if s.kind == "model" and self.speaker_by_span_id[s.id] == speaker
        ]

    def read_earlier_calls(self, summaries: Sequence[SpanSummary]) -> list[EarlierCall]:
        return [EarlierCall(self._turn_id, step) for step in self.read_steps(summaries)]


def get_step(
    context: Context,
    conversation_id: str,
    turn_id: str,
    step_id: str,
    view: StepViewMode | None,
    *,
    scrub: bool,
) -> StepAnswer | StepView:
    reader, turn, _ = locate_turn(context, conversation_id, turn_id)
    scrubber = load_conversation_scrubber(context, reader.conversation) if scrub else None
    step_reader = _StepReader(reader, turn, scrubber)
    span_id = bytes.fromhex(step_id) if _STEP_ID_PATTERN.fullmatch(step_id) else None
    position = next(
        (n for n, candidate in enumerate(step_reader.tree.steps) if candidate.id == span_id), None
    )
    if position is None:
        raise NotFound("No such step.")
    summary = step_reader.tree.steps[position]
    [step] = step_reader.read_steps([summary])
    if view is None:
        return StepAnswer(step)
    if view == "all" or summary.kind != "model":
        return build_step_view(step, [])
    speaker = step_reader.speaker_by_span_id[summary.id]
    # Two instrumentations can record the same call as nested spans.
    ancestor_ids = {ancestor.id for ancestor in step_reader.tree.iter_ancestors(summary)}
    preceding_steps = (
        candidate
        for candidate in step_reader.tree.steps[:position]
        if candidate.id not in ancestor_ids
    )
    if calls := step_reader.filter_model_calls(speaker, preceding_steps):
        return build_step_view(
            step, step_reader.read_earlier_calls(calls[::-1][:_MAX_CANDIDATE_CALLS])
        )
    if not (previous_turn := _load_previous_turn(reader, turn)):
        return build_step_view(step, [])
    previous_reader = _StepReader(reader, previous_turn, scrubber)
    calls = previous_reader.filter_model_calls(speaker, previous_reader.tree.steps)
    # A turn's first call continues the previous turn's last call or, in a pipeline, repeats the
    # previous turn's first call.
    return build_step_view(step, previous_reader.read_earlier_calls(calls[-1:] + calls[:-1][:1]))


def _load_previous_turn(reader: ConversationReader, turn: StoredTurn) -> StoredTurn | None:
    context = reader.context
    key_range = storage_keys.get_rows_range(
        context.tenant, reader.conversation.id, before=get_sort_key(turn)
    )
    entries = context.store.query(key_range, 1, descending=True)
    return next(
        iter(
            load_turns(context, [storage_keys.parse_trace_id(sort_key) for sort_key, _ in entries])
        ),
        None,
    )


def search_turn(
    context: Context, conversation_id: str, turn_id: str, query: str, *, scrub: bool
) -> StepMatches:
    turn = build_delta_turn(*locate_turn(context, conversation_id, turn_id), scrub=scrub)
    return StepMatches(search_steps(turn, query))
