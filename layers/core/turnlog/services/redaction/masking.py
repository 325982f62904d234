"""Implements `mask_at_ingest`: removes secrets and their repeats in a conversation from storage.

Ingest masks a repeat if it can determine the span's conversation. A span often arrives before the
span that contains the conversation id or identifies the secret, so `mask_stored_repeats` rewrites
such spans later.
"""

from collections.abc import Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from turnlog.guardrails import Scrubber
from turnlog.guardrails.engine.fingerprints import Fingerprints
from turnlog.guardrails.otlp_spans import mask_spans, scrub_spans
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.redaction.rules import create_fingerprint_key_loader, load_scrubber
from turnlog.services.turn_store.reader import StoredTurn, iter_loaded_turns
from turnlog.services.turn_store.records import TurnManifest
from turnlog.services.turn_store.writer import TurnWriter
from turnlog.storage.store import Transaction
from turnlog.traces.analysis.span_summary import SpanSummary
from turnlog.traces.otlp.span import Span


def get_identifiers(steps: Iterable[SpanSummary]) -> set[str]:
    """Return the conversation ids, agent ids and model names in `steps`."""
    return {
        identifier
        for step in steps
        for identifier in (step.conversation_id, step.agent_id, step.model and step.model.name)
        if identifier
    }


def mask_repeats(
    context: Context,
    scrubber: Scrubber,
    spans: Sequence[Span],
    fingerprints: set[str],
    identifiers: Iterable[str],
) -> Sequence[Span]:
    """Return `spans` with the secrets that match `fingerprints` masked.

    Return the same `spans` object if there is no match. A value that occurs in `identifiers` is not
    masked, because identifiers determine the turn's storage keys and price.
    """
    key = create_fingerprint_key_loader(context)
    identifier_matches = Fingerprints(key, fingerprints).find_matches("\n".join(identifiers))
    fingerprints = fingerprints - {fingerprint for *_, fingerprint in identifier_matches}
    masked = scrub_spans(scrubber.with_secrets(fingerprints, key), spans) if fingerprints else spans
    if masked is spans:
        return spans
    # Record the repeated fingerprints, so the secret is still masked after its first turn expires.
    repeated = _find_fingerprints(context, spans, fingerprints)
    return [replace(span, masked=(*spans[-1].masked, *repeated)) for span in masked]


def mask_stored_repeats(
    context: Context, turns: Sequence[StoredTurn], fingerprints: set[str]
) -> None:
    """Rewrite each of `turns` that contains a secret matching `fingerprints`."""
    scrubber, key = load_scrubber(context), create_fingerprint_key_loader(context)

    def rewrite_turn(trace_id: bytes, identifiers: set[str], txn: Transaction) -> TurnManifest:
        def mask_batch(spans: Sequence[Span]) -> Sequence[Span]:
            spans = mask_spans(scrubber, spans, key)
            return mask_repeats(context, scrubber, spans, fingerprints, identifiers)

        writer = TurnWriter(context, txn)
        manifest = writer.rewrite_spans(writer.open_turn(trace_id), mask_batch)
        writer.flush()
        return manifest

    for turn in iter_loaded_turns(context, turns):
        manifest, parts = turn.manifest, turn.load_spans().list_parts()
        if _find_fingerprints(context, parts, fingerprints):
            identifiers = get_identifiers(turn.load_span_summaries().values())
            if mask_repeats(context, scrubber, parts, fingerprints, identifiers) is not parts:
                manifest = context.store.transact(partial(rewrite_turn, turn.trace_id, identifiers))
        if manifest.masking.obsolete_keys:
            context.store.delete_all(manifest.masking.obsolete_keys)
            context.store.transact(partial(_clear_obsolete_keys, context, turn.trace_id, manifest))
            context.store.table.purge(context.store.now())


def _find_fingerprints(context: Context, spans: Sequence[Span], fingerprints: set[str]) -> set[str]:
    text = b"".join(span.encoded for span in spans).decode(errors="replace")
    matches = Fingerprints(create_fingerprint_key_loader(context), fingerprints).find_matches(text)
    return {fingerprint for *_, fingerprint in matches}


def _clear_obsolete_keys(
    context: Context, trace_id: bytes, purged_manifest: TurnManifest, txn: Transaction
) -> None:
    key = storage_keys.get_manifest_key(context.tenant, trace_id)
    if (
        manifest := txn.get(key, TurnManifest)
    ) and manifest.masking.obsolete_keys == purged_manifest.masking.obsolete_keys:
        manifest.masking.obsolete_keys = []
        txn.put(key, manifest, manifest.expires_at)
