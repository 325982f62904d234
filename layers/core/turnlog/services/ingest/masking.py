"""Applies `mask_at_ingest` to the spans of one request."""

from collections.abc import Sequence

from turnlog import ids
from turnlog.guardrails.otlp_spans import mask_spans
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.redaction.masking import get_identifiers, mask_repeats
from turnlog.services.redaction.rules import create_fingerprint_key_loader, get_policy_scrubber
from turnlog.services.redaction.secret_index import load_fingerprints
from turnlog.services.turn_store.conversation_reader import get_stored_conversation_id
from turnlog.services.turn_store.records import Conversation, Policy, TurnManifest
from turnlog.services.turn_store.writer import IncomingSpan, attach_summaries
from turnlog.traces.analysis.turn_summary import TurnAnalysis, summarise_turn
from turnlog.traces.otlp.span import Span


class SpanMasker:
    def __init__(self, context: Context, policy: Policy) -> None:
        self._context, self._scrubber = context, get_policy_scrubber(policy)
        # Fingerprints by conversation id, from storage and from this request's earlier turns.
        self._fingerprints: dict[str, set[str]] = {}

    def mask_turn(self, spans: Sequence[Span]) -> list[IncomingSpan]:
        """Mask the secrets in `spans`, including known secrets of their turn or conversation."""
        if not spans:
            return []
        context = self._context
        spans = mask_spans(self._scrubber, spans, create_fingerprint_key_loader(context))
        incoming = attach_summaries(spans)
        manifest = context.store.get(
            storage_keys.get_manifest_key(context.tenant, spans[0].trace_id), TurnManifest
        )
        conversation_fingerprints = self._get_fingerprints(
            self._find_conversation_id(manifest, incoming)
        )
        fingerprints = (
            conversation_fingerprints | manifest.masking.fingerprints
            if manifest
            else conversation_fingerprints
        )
        identifiers = get_identifiers(step for _, step in incoming)
        masked = mask_repeats(context, self._scrubber, spans, fingerprints, identifiers)
        conversation_fingerprints.update(spans[-1].masked)
        return incoming if masked is spans else attach_summaries(masked)

    def _find_conversation_id(
        self, manifest: TurnManifest | None, incoming: list[IncomingSpan]
    ) -> str | None:
        if manifest and manifest.row_location and manifest.row_location.is_named:
            return manifest.row_location.conversation_id
        steps = [step for _, step in incoming if not step.is_score]
        if not any(step.conversation_id for step in steps):
            return None
        row = summarise_turn(TurnAnalysis(steps), incoming[0][0].trace_id).row
        if ids.is_too_long(row.conversation_id):
            return None
        return get_stored_conversation_id(
            self._context, row.agent_id, row.conversation_id, row.user_id
        )

    def _get_fingerprints(self, conversation_id: str | None) -> set[str]:
        if conversation_id is None:
            return set()
        if conversation_id not in self._fingerprints:
            key = storage_keys.get_conversation_key(self._context.tenant, conversation_id)
            stored = self._context.store.get(key, Conversation)
            loaded = load_fingerprints(self._context, stored) if stored else set()
            self._fingerprints[conversation_id] = loaded
        return self._fingerprints[conversation_id]
