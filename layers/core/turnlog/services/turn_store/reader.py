"""Reads a stored turn: its manifest, its span summaries and, on demand, its spans."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from turnlog.batching import batch_by_size
from turnlog.errors import Unavailable
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.turn_store.chunks import (
    HASH_BYTES,
    LONG_TURN_STEPS,
    OTHER_TEXTS_SERIES,
    DeduplicatedChunk,
    decode_deduplicated_chunk,
    deduplicate_spans,
    get_next_chain_depth,
)
from turnlog.services.turn_store.placeholder_spans import (
    build_placeholder_page,
    build_placeholder_spans,
)
from turnlog.services.turn_store.records import (
    RowValues,
    SpanBatch,
    StoredRow,
    SummaryPage,
    TurnManifest,
)
from turnlog.storage import zstd
from turnlog.storage.store import pack
from turnlog.storage.table import Key
from turnlog.traces.analysis.history import History, Messages, TurnSpans
from turnlog.traces.analysis.span_summary import RULES_VERSION, SpanSummary, summarise_span
from turnlog.traces.analysis.turn_summary import TurnAnalysis, TurnSummary, summarise_turn
from turnlog.traces.conventions.span_reader import SpanReader
from turnlog.traces.otlp import protobuf
from turnlog.traces.otlp.span import Span

_MAX_REDIRECTS = 5
_MAX_BYTES_PER_READ = 4 << 20

_decode_summaries = msgspec.msgpack.Decoder(list[SpanSummary]).decode
_decode_batches = msgspec.msgpack.Decoder(list[SpanBatch]).decode
encode_msgpack = msgspec.msgpack.Encoder().encode


class StoredTurn:
    __slots__ = (
        "_batches",
        "_chunks",
        "_context",
        "_decompressed",
        "_pages",
        "_texts",
        "cached_row",
        "has_lost_spans",
        "manifest",
        "trace_id",
    )

    def __init__(self, context: Context, trace_id: bytes, manifest: TurnManifest) -> None:
        self._context, self.trace_id, self.manifest = context, trace_id, manifest
        self.cached_row: StoredRow | None = None  # set if its row was already read and is current
        self.has_lost_spans = False  # valid once its spans are loaded
        self._pages: list[SummaryPage] | None = None
        self._batches: list[SpanBatch] | None = None
        self._chunks: dict[
            bytes, list[Span] | DeduplicatedChunk | None
        ] = {}  # None if the chunk is missing
        self._decompressed: dict[bytes, bytes] = {}  # deduplicated chunks, by chunk id
        self._texts: Messages = {}

    def load_pages(self) -> list[SummaryPage]:
        if self._pages is None:
            tenant = self._context.tenant
            keys = [
                storage_keys.get_summary_page_key(tenant, self.trace_id, page_id)
                for page_id in self.manifest.page_ids
            ]
            items = self._context.store.get_many(keys, SummaryPage)
            self._pages = [
                items.get(key) or build_placeholder_page(self._require_current_manifest(), page_id)
                for key, page_id in zip(keys, self.manifest.page_ids, strict=True)
            ]
        return self._pages

    def _require_current_manifest(self) -> TurnManifest:
        """Return the manifest, after checking that it is still current.

        Raise `Unavailable` if the turn was deleted, expired or rewritten during the read.
        """
        if not (current := load_turns(self._context, [self.trace_id])):
            raise Unavailable("The turn expired or was deleted while it was being read.")
        if current[0].manifest.masking.rewrite_count > self.manifest.masking.rewrite_count:
            raise Unavailable("The turn was masked while it was being read. Try again.")
        return self.manifest

    def clear_page_cache(self) -> None:
        self._pages = self._batches = None

    def clear_span_cache(self) -> None:
        self._chunks, self._decompressed, self._texts = {}, {}, {}

    def get_size_bytes(self) -> int:
        return sum(batch.size_bytes for batch in self.load_batches())

    def get_data_keys(self) -> list[Key]:
        """Return the keys of the turn's chunks and summary pages."""
        tenant, trace_id = self._context.tenant, self.trace_id
        page_keys = [
            storage_keys.get_summary_page_key(tenant, trace_id, page_id)
            for page_id in self.manifest.page_ids
        ]
        return [
            storage_keys.get_chunk_key(tenant, trace_id, batch.chunk_id)
            for batch in self.load_batches()
        ] + page_keys

    def load_batches(self) -> list[SpanBatch]:
        if not self.manifest.page_ids:
            return self.manifest.recent_batches
        if self._batches is None:
            spilled = (_decode_batches(page.batches) for page in self.load_pages())
            self._batches = [batch for batches in spilled for batch in batches]
        return self._batches + self.manifest.recent_batches

    def load_span_summaries(self) -> dict[bytes, SpanSummary]:
        """Return the summary of the latest version of each span, by span id."""
        if self.manifest.rules_version != RULES_VERSION:
            return {
                span.id: summarise_span(SpanReader(span))
                for span in self.load_spans().iter_full_spans()
            }
        steps = decode_batch_summaries(self.load_batches())
        for span_id in self.manifest.session.moved_span_ids:
            steps.pop(span_id, None)
        return steps

    def get_enclosing_summaries(self) -> dict[bytes, SpanSummary]:
        """Return the summaries of the spans that enclose several turns of this turn's session."""
        session = self.manifest.session.index
        if not session or self.manifest.rules_version != RULES_VERSION:
            return {}
        return {step.id: step for step in _decode_summaries(session.enclosing_summaries)}

    @property
    def is_long(self) -> bool:
        manifest = self.manifest
        return bool(manifest.page_ids) or (
            manifest.step_count >= LONG_TURN_STEPS and self.is_deduplicated
        )

    @property
    def is_deduplicated(self) -> bool:
        return any(batch.is_deduplicated for batch in self.load_batches()[-1:])

    def pack_deduplicated_chunk(
        self, batch: SpanBatch, incoming: Sequence[tuple[Span, SpanSummary]]
    ) -> bytes:
        """Return the chunk for `incoming`, and set the fields of `batch` that describe it."""
        previous_batches = self.load_batches()
        chunk, batch.text_hashes = deduplicate_spans(incoming, previous_batches)
        encoded, chain = (
            encode_msgpack(chunk),
            previous_batches[len(previous_batches) - get_next_chain_depth(previous_batches) :],
        )
        load_chunks(self._context, [(self, chain)])
        prefix = self._get_compression_prefix(chain)
        batch.size_bytes, batch.is_deduplicated, batch.chain_depth = (
            len(encoded),
            True,
            len(chain) if prefix else 0,
        )
        return pack(zstd.compress_with_prefix(prefix or b"", encoded), compress=False)

    def _get_compression_prefix(self, chain: Sequence[SpanBatch]) -> bytes | None:
        """Return the concatenated chunks of `chain`, or None if any chunk is missing."""
        links = [self._decompressed.get(link.chunk_id, b"") for link in chain]
        return b"".join(links) if all(links) else None

    def _find_unloaded_batches(
        self, batches: Sequence[SpanBatch]
    ) -> list[tuple[SpanBatch, list[SpanBatch]]]:
        """Return the unloaded `batches` and their dependencies, each with its compression chain."""
        unloaded = [batch for batch in batches if batch.chunk_id not in self._chunks]
        if not any(batch.chain_depth for batch in unloaded):
            return [(batch, []) for batch in unloaded]
        all_batches, chunk_ids = self.load_batches(), {batch.chunk_id for batch in unloaded}
        positions = {
            link
            for n, batch in enumerate(all_batches)
            if batch.chunk_id in chunk_ids
            for link in range(max(0, n - batch.chain_depth), n + 1)
            if all_batches[link].chunk_id not in self._chunks
        }
        return [
            (all_batches[n], all_batches[max(0, n - all_batches[n].chain_depth) : n])
            for n in sorted(positions)
        ]

    def _cache_chunk(self, batch: SpanBatch, chain: list[SpanBatch], data: bytes | None) -> None:
        chunk_id, prefix = batch.chunk_id, self._get_compression_prefix(chain) if chain else b""
        if data is None or prefix is None or len(chain) < batch.chain_depth:
            self._chunks[chunk_id] = None
        elif batch.is_deduplicated:
            self._decompressed[chunk_id] = zstd.decompress_with_prefix(prefix, data)
            self._chunks[chunk_id] = decode_deduplicated_chunk(self._decompressed[chunk_id])
        else:
            self._chunks[chunk_id] = _decode_spans(data, batch)

    def load_spans(self) -> TurnSpans:
        """Return the latest version of each of the turn's spans."""
        turn_spans, manifest = self.load_batch_spans(self.load_batches()), self.manifest
        if manifest.span_count == manifest.step_count:
            return turn_spans
        latest = {
            s.id: n
            for n, s in enumerate(turn_spans.stripped_spans)
            if s.id not in manifest.session.moved_span_ids
        }
        return turn_spans.select_spans(list(latest.values()))

    def get_delta_spans(self) -> list[Span]:
        """Return the turn's spans, omitting history messages repeated from earlier model calls."""
        return self.load_spans().get_delta_spans()

    def get_tail_spans(self, batches: Sequence[SpanBatch]) -> list[Span]:
        """Return the spans of `batches` with only history tails, to read fewer chunks."""
        return list(self.load_batch_spans(batches, tails_only=True).iter_full_spans())

    def load_spans_by_id(self, span_ids: set[bytes]) -> list[Span]:
        """Return the full spans with `span_ids`, decoding only the batches that contain them."""
        if not span_ids:
            return []
        batches = self.load_batches()
        if self.manifest.rules_version == RULES_VERSION:
            batches = [
                batch
                for batch in batches
                if not span_ids.isdisjoint(decode_batch_summaries([batch]))
            ]
        turn_spans = self.load_batch_spans(batches)
        latest = {
            span.id: n for n, span in enumerate(turn_spans.stripped_spans) if span.id in span_ids
        }
        return list(turn_spans.select_spans(list(latest.values())).iter_full_spans())

    def load_batch_spans(
        self, batches: Sequence[SpanBatch], *, tails_only: bool = False
    ) -> TurnSpans:
        """Return every span version in `batches`, in arrival order."""
        load_chunks(self._context, [(self, batches)])
        chunks = [self._chunks[batch.chunk_id] for batch in batches]
        if all(type(chunk) is list for chunk in chunks):
            return TurnSpans([span for chunk in chunks for span in chunk], [], {})  # type: ignore[union-attr]
        deduplicated = [chunk for chunk in chunks if type(chunk) is DeduplicatedChunk]
        numbers = (part for chunk in deduplicated for part in chunk.request if type(part) is int)
        self._load_texts(OTHER_TEXTS_SERIES, {(number, number + 1) for number in numbers})
        spans: list[Span] = []
        histories: list[list[History]] = []
        for batch, chunk in zip(batches, chunks, strict=True):
            chunk_spans, chunk_histories = self._decode_chunk(batch, chunk)
            spans += chunk_spans
            histories += chunk_histories or [[]] * len(chunk_spans)
        if tails_only:
            histories = [
                [history.get_tail() for history in chunk_histories] for chunk_histories in histories
            ]
        runs_by_series: defaultdict[str, set[tuple[int, int]]] = defaultdict(set)
        for history in itertools.chain.from_iterable(histories):
            runs_by_series[history.key].update(history.ranges)
        for series, runs in runs_by_series.items():
            self._load_texts(series, runs)
        return TurnSpans(spans, histories, self._texts)

    def _decode_chunk(
        self, batch: SpanBatch, chunk: list[Span] | DeduplicatedChunk | None
    ) -> tuple[list[Span], list[list[History]]]:
        if isinstance(chunk, list):
            return chunk, []
        if chunk is not None:
            texts = self._texts[OTHER_TEXTS_SERIES]
            parts = [texts.get(p) if isinstance(p, int) else p for p in chunk.request]
            if None not in parts:
                return _decode_spans(b"".join(filter(None, parts)), batch), chunk.histories
        self.has_lost_spans = True
        return build_placeholder_spans(self.trace_id, self._require_current_manifest(), batch), []

    def _load_texts(self, series: str, runs: set[tuple[int, int]]) -> None:
        """Load the texts of `series` whose numbers are in the ranges `runs`."""
        texts = self._texts.setdefault(series, {})
        if not runs:
            return
        needed_mask = bytearray(max(end for _, end in runs))
        for start, end in runs:
            needed_mask[start:end] = b"\1" * (end - start)
        source_batches, first_number = [], 0
        for batch in self.load_batches():
            count = len(batch.text_hashes.get(series, b"")) // HASH_BYTES
            if (
                first_number not in texts
                and needed_mask.find(1, first_number, first_number + count) >= 0
            ):
                source_batches.append((first_number, batch))
            first_number += count
        load_chunks(self._context, [(self, [batch for _, batch in source_batches])])
        for first_number, batch in source_batches:
            if isinstance(chunk := self._chunks[batch.chunk_id], DeduplicatedChunk):
                texts.update(enumerate(chunk.texts[series], first_number))
            else:
                self.has_lost_spans = True

    def get_batches_after(self, span_count: int) -> tuple[list[SpanBatch], int]:
        """Return the batches that contain spans after the first `span_count` spans.

        The second value is the number of spans that precede those batches.
        """
        recent = self.manifest.recent_batches
        preceding_count = self.manifest.span_count - sum(batch.span_count for batch in recent)
        batches, preceding_count = (
            (recent, preceding_count) if preceding_count <= span_count else (self.load_batches(), 0)
        )
        for position, batch in enumerate(batches):
            if preceding_count + batch.span_count > span_count:
                return batches[position:], preceding_count
            preceding_count += batch.span_count
        return [], preceding_count

    def analyze_spans(self, span_summaries: Iterable[SpanSummary]) -> TurnAnalysis:
        excluded_ids = (
            self.manifest.session.context.non_step_span_ids if self.manifest.session.context else ()
        )
        steps = [step for step in span_summaries if step.id not in excluded_ids]
        if all(step.is_score for step in steps):
            steps.append(_build_placeholder_summary(self.manifest, steps))
        return TurnAnalysis(steps)

    def summarize_spans(
        self, span_summaries: Iterable[SpanSummary]
    ) -> tuple[TurnAnalysis, TurnSummary]:
        manifest, session_context, analysis = (
            self.manifest,
            self.manifest.session.context,
            self.analyze_spans(span_summaries),
        )
        conversation_id = manifest.pinned_conversation_id or manifest.qualified_conversation_id
        summary = summarise_turn(
            analysis,
            self.trace_id,
            conversation_id or (session_context.conversation_id if session_context else None),
            session_context,
        )
        summary.row.settled_cost_cents = manifest.billing.settled_cents
        if manifest.what_if.request:
            summary.is_turn = True
            summary.row.user_message = summary.row.user_message or manifest.what_if.request[0]
        return analysis, summary

    def get_unqualified_conversation_id(self) -> str | None:
        """Return the conversation id in the spans, if the turn is stored under a qualified id."""
        if not self.manifest.qualified_conversation_id:
            return None
        analysis = self.analyze_spans(self.load_span_summaries().values())
        return summarise_turn(analysis, self.trace_id).row.conversation_id

    def build_stored_row(
        self, summary: TurnSummary, rules_version: int = RULES_VERSION
    ) -> StoredRow:
        values = RowValues(*msgspec.structs.astuple(summary.row))
        facts = msgspec.Raw(encode_msgpack(summary.facts))
        return StoredRow(rules_version, values, self.manifest.idle_since, facts)


def decode_batch_summaries(batches: Iterable[SpanBatch]) -> dict[bytes, SpanSummary]:
    return {
        summary.id: summary
        for batch in batches
        for summary in _decode_summaries(batch.span_summaries)
    }


def load_turns(context: Context, trace_ids: Sequence[bytes]) -> list[StoredTurn]:
    """Return the turns in the order of `trace_ids`, omitting deleted and expired ones."""
    trace_ids_by_key = {
        storage_keys.get_manifest_key(context.tenant, trace_id): trace_id for trace_id in trace_ids
    }
    manifests = context.store.get_many(list(trace_ids_by_key), TurnManifest)
    return [
        StoredTurn(context, trace_id, manifest)
        for key, trace_id in trace_ids_by_key.items()
        if (manifest := manifests.get(key)) and not manifest.is_deleted
    ]


def load_turns_following_merges(context: Context, trace_ids: Sequence[bytes]) -> list[StoredTurn]:
    """Load the turns with `trace_ids`, replacing each merged turn with its merge target."""
    turns = load_turns(context, trace_ids)
    for _ in range(_MAX_REDIRECTS):
        if not any(turn.manifest.session.merged_into for turn in turns):
            break
        turns = load_turns(
            context, [turn.manifest.session.merged_into or turn.trace_id for turn in turns]
        )
    return turns


def iter_loaded_turns(context: Context, turns: Iterable[StoredTurn]) -> Iterator[StoredTurn]:
    """Yield `turns` with bounded memory use, prefetching short turns' chunks in groups."""
    for group in batch_by_size(
        turns, lambda turn: 0 if turn.is_long else turn.get_size_bytes(), _MAX_BYTES_PER_READ
    ):
        load_chunks(context, [(turn, turn.load_batches()) for turn in group if not turn.is_long])
        for turn in group:
            yield turn
            turn.clear_span_cache()


def load_chunks(
    context: Context, requests: Iterable[tuple[StoredTurn, Sequence[SpanBatch]]]
) -> None:
    """Load the chunks for all (turn, batches) pairs in `requests` with one batch read."""
    targets_by_key = {
        storage_keys.get_chunk_key(context.tenant, turn.trace_id, batch.chunk_id): (
            turn,
            batch,
            chain,
        )
        for turn, batches in requests
        for batch, chain in turn._find_unloaded_batches(batches)
    }
    items = context.store.get_many(list(targets_by_key), bytes)
    for key, (turn, batch, chain) in targets_by_key.items():
        turn._cache_chunk(batch, chain, items.get(key))


def _decode_spans(request: bytes, batch: SpanBatch) -> list[Span]:
    spans = list(protobuf.decode_request(request, Counter()))
    if batch.is_trusted:
        for span in spans:
            span.trusted = True
    return spans


def _build_placeholder_summary(manifest: TurnManifest, scores: list[SpanSummary]) -> SpanSummary:
    """Return a summary that represents a what-if or scored turn until its first span arrives."""
    text, agent_id, start_ns = manifest.what_if.request or (
        "",
        None,
        int(manifest.updated_at * 1e9),
    )
    conversation_id = min(
        (score.conversation_id for score in scores if score.conversation_id), default=None
    )
    return SpanSummary(b"", b"", "other", start_ns, 0, "", agent_id, conversation_id, text or None)
