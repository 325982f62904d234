"""Stores a session's trace as one turn per exchange.

The first exchange keeps the trace id, and its manifest lists the other turns. New spans are split
together with only the turns nearest in time, so the cost of an append is constant.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Raw

from turnlog import ids
from turnlog.services.turn_store.reader import StoredTurn, encode_msgpack
from turnlog.services.turn_store.records import SessionIndex, SessionTurn
from turnlog.services.turn_store.writer import (
    IncomingSpan,
    TurnWriter,
    attach_summaries,
    should_replace_span,
)
from turnlog.traces.analysis.exchanges import (
    Exchange,
    SessionContext,
    is_session_candidate,
    split_session,
)
from turnlog.traces.analysis.span_summary import SpanSummary
from turnlog.traces.analysis.span_tree import OPEN_END

_MAX_ENCLOSING_SPANS = 50


def is_session(turn: StoredTurn, incoming: Sequence[IncomingSpan]) -> bool:
    """Return True if `incoming` must be stored with `append_session_spans`."""
    manifest = turn.manifest
    if incoming and all(step.is_score for _, step in incoming):
        return False
    if manifest.session.index:
        return True
    if manifest.is_deleted or manifest.pinned_conversation_id or manifest.session.context:
        return False
    steps = [step for _, step in incoming]
    # Only these spans can indicate a session, so a model call does not reload a long turn.
    if manifest.span_count and (
        not steps or any(s.session_role or s.kind == "agent" for s in steps)
    ):
        steps += turn.load_span_summaries().values()
    return (
        is_session_candidate(steps)
        and split_session({s.id: s for s in steps}.values(), b"") is not None
    )


def load_nearby_turns(
    writer: TurnWriter, first_turn: StoredTurn, start_ns: int, end_ns: int
) -> list[StoredTurn]:
    """Return, in order, the turns that spans from `start_ns` to `end_ns` could affect."""
    session_turns = (
        first_turn.manifest.session.index.turns if first_turn.manifest.session.index else []
    )
    if not session_turns:
        return [first_turn]
    starts = [turn.start_ns for turn in session_turns]
    first_running_index = next(
        (n for n, turn in enumerate(session_turns) if turn.end_ns >= start_ns), len(session_turns)
    )
    start_index = max(0, min(first_running_index, bisect_right(starts, start_ns) - 1) - 1)
    keys = [turn.key for turn in session_turns[start_index : bisect_right(starts, end_ns) + 1]]
    writer.prefetch(keys)
    return [first_turn if key == first_turn.trace_id else writer.open_turn(key) for key in keys]


def append_session_spans(
    writer: TurnWriter, first_turn: StoredTurn, incoming: Sequence[IncomingSpan]
) -> bool:
    """Add `incoming` to the session that starts with `first_turn`.

    Return False if the changes exceed one commit, in which case the caller must repeat the call.
    """
    if first_turn.manifest.is_deleted:
        writer.append_spans(first_turn, incoming)
        return True
    start_ns = min((step.start_ns for _, step in incoming), default=0)
    end_ns = max((step.end_ns or OPEN_END for _, step in incoming), default=OPEN_END)
    window = _SessionWindow(
        writer, first_turn, load_nearby_turns(writer, first_turn, start_ns, end_ns), incoming
    )
    return window.write_turns()


def add_step(writer: TurnWriter, turn: StoredTurn, incoming: Sequence[IncomingSpan]) -> None:
    """Add the turnlog-generated spans `incoming` to `turn`.

    In a session, they are added to the turn that was running at their start time.
    """
    if turn.manifest.session.index:
        append_session_spans(writer, turn, incoming)
    else:
        writer.append_spans(turn, incoming)


class _SessionWindow:
    def __init__(
        self,
        writer: TurnWriter,
        first_turn: StoredTurn,
        turns: list[StoredTurn],
        incoming: Sequence[IncomingSpan],
    ) -> None:
        self._writer, self._first_turn = writer, first_turn
        self._session = first_turn.manifest.session.index or SessionIndex(
            [SessionTurn(first_turn.trace_id, 0, 0)], Raw()
        )
        self._turns = {turn.trace_id: turn for turn in turns}
        self._steps: dict[bytes, SpanSummary] = {}
        self._turn_by_span_id: dict[bytes, StoredTurn] = {}
        for turn in turns:
            if turn.manifest.span_count:
                summaries = turn.load_span_summaries()
                self._steps |= summaries
                self._turn_by_span_id |= dict.fromkeys(summaries, turn)
        self._new_spans: dict[bytes, IncomingSpan] = {}
        for span, step in incoming:
            if step.id not in self._steps or should_replace_span(step, self._steps[step.id]):
                self._new_spans[step.id], self._steps[step.id] = (span, step), step

    def write_turns(self) -> bool:
        exchanges, enclosing = self._split_exchanges()
        added: defaultdict[bytes, set[bytes]] = defaultdict(set)
        removed: defaultdict[bytes, set[bytes]] = defaultdict(set)
        session_contexts: dict[bytes, SessionContext | None] = {}
        session_turns = {turn.key: turn for turn in self._session.turns}
        is_done = True
        for key, (exchange, session_context) in exchanges.items():
            turn = self._get_turn(key)
            moved_ids = {
                span_id
                for span_id in exchange.span_ids
                if self._turn_by_span_id.get(span_id, turn) is not turn
            }
            new_ids = exchange.span_ids & self._new_spans.keys()
            is_changed = (
                moved_ids
                or turn.manifest.session.context != session_context
                or (new_ids and not turn.manifest.is_truncated)
            )
            if is_changed and not turn.manifest.is_deleted:
                source_keys = {self._turn_by_span_id[span_id].trace_id for span_id in moved_ids}
                if (
                    session_contexts
                    and len({key, *source_keys, *session_contexts, *removed})
                    > self._writer.max_turns_per_commit
                ):
                    is_done = False
                    break
                added[key], session_contexts[key] = moved_ids | new_ids, session_context
                for span_id in moved_ids:
                    removed[self._turn_by_span_id[span_id].trace_id].add(span_id)
            elif new_ids:
                self._writer.reject_spans(turn, len(new_ids))
            session_turns[key] = SessionTurn(
                key, exchange.start_ns, min(exchange.end_ns, OPEN_END - 1)
            )

        target_by_span_id = {
            span_id: key for key, span_ids in added.items() for span_id in span_ids
        }
        merge_targets = {
            key: target_by_span_id[min(span_ids)]
            for key, span_ids in removed.items()
            if key not in session_contexts and self._has_no_other_steps(key, span_ids)
        }
        for span_id, source_turn in self._turn_by_span_id.items() if merge_targets else ():
            if self._steps[span_id].is_score and source_turn.trace_id in merge_targets:
                added[merge_targets[source_turn.trace_id]].add(span_id)
        # Load all moved spans before their source turns are modified.
        incoming = {key: self._load_incoming_spans(span_ids) for key, span_ids in added.items()}
        for key in {*session_contexts, *removed}:
            turn = self._turns[key]
            if key in merge_targets:
                self._writer.merge_turn(turn, merge_targets[key])
                del session_turns[key]
            else:
                session_context = session_contexts.get(key, turn.manifest.session.context)
                self._writer.reassign_spans(
                    turn, incoming.get(key, []), removed[key], session_context
                )
        sorted_turns = sorted(
            session_turns.values(), key=lambda t: (t.key != self._first_turn.trace_id, t.start_ns)
        )
        is_one_turn = len(sorted_turns) == 1 and self._first_turn.manifest.session.context is None
        session = (
            None
            if is_one_turn
            else SessionIndex(sorted_turns, Raw(encode_msgpack(enclosing[:_MAX_ENCLOSING_SPANS])))
        )
        if session_contexts or session != self._first_turn.manifest.session.index:
            self._writer.set_session_index(self._first_turn, session)
        return is_done

    def _has_no_other_steps(self, key: bytes, span_ids: set[bytes]) -> bool:
        step_count = sum(not self._steps[span_id].is_score for span_id in span_ids)
        return step_count == self._turns[key].manifest.step_count

    def _split_exchanges(
        self,
    ) -> tuple[dict[bytes, tuple[Exchange, SessionContext | None]], list[SpanSummary]]:
        """Return the exchanges by turn key, and the spans that enclose several of them."""
        trace_id, session_turns = self._first_turn.trace_id, self._session.turns
        enclosing = self._first_turn.get_enclosing_summaries()
        reaches_start, reaches_end = trace_id in self._turns, session_turns[-1].key in self._turns
        result = split_session(
            (enclosing | self._steps).values(), trace_id, reaches_end=reaches_end
        )
        if result is None:
            # The trace is a single turn, or the window has too few spans to split.
            key = next(iter(self._turns))
            session_context = (
                None if reaches_start and reaches_end else self._turns[key].manifest.session.context
            )
            single_exchange = Exchange(
                b"",
                min(s.start_ns for s in self._steps.values()),
                0,
                set(self._steps),
                SessionContext(),
            )
            return {key: (single_exchange, session_context)}, list(enclosing.values())
        exchanges_by_key: dict[bytes, tuple[Exchange, SessionContext | None]] = {}
        for exchange in result.exchanges:
            exchange.span_ids &= self._steps.keys()
            exchange.session_context.non_step_span_ids &= frozenset(exchange.span_ids)
            key = ids.derive_id(16, trace_id.hex(), exchange.anchor_span_id.hex())
            exchanges_by_key[trace_id if reaches_start and not exchanges_by_key else key] = (
                exchange,
                exchange.session_context,
            )
        return exchanges_by_key, list(
            (enclosing | {step.id: step for step in result.enclosing}).values()
        )

    def _get_turn(self, key: bytes) -> StoredTurn:
        if key not in self._turns:
            self._turns[key] = self._writer.open_turn(key)
        return self._turns[key]

    def _load_incoming_spans(self, span_ids: set[bytes]) -> list[IncomingSpan]:
        moved_ids = span_ids - self._new_spans.keys()
        span_ids_by_turn: defaultdict[bytes, set[bytes]] = defaultdict(set)
        for span_id in moved_ids:
            span_ids_by_turn[self._turn_by_span_id[span_id].trace_id].add(span_id)
        spans = (
            span
            for key in sorted(span_ids_by_turn)
            for span in self._turns[key].load_spans_by_id(span_ids_by_turn[key])
        )
        # A stored summary omits labels that other spans of its source turn have.
        moved = attach_summaries(span for span in spans)
        return moved + [item for span_id, item in self._new_spans.items() if span_id in span_ids]
