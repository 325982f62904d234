"""Scans a turn for secrets. A long turn's result is stored, so list requests skip the scan."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct

from turnlog.guardrails import Scrubber
from turnlog.guardrails.otlp_spans import find_span_secrets, scrub_spans
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.redaction.rules import load_rules, load_scrubber
from turnlog.services.turn_store.conversation_reader import ConversationReader
from turnlog.services.turn_store.details import read_turn
from turnlog.services.turn_store.reader import StoredTurn, iter_loaded_turns
from turnlog.services.turn_store.records import RowValues, TurnManifest
from turnlog.storage.store import Transaction
from turnlog.traces.analysis.history import TurnSpans
from turnlog.traces.analysis.span_summary import RULES_VERSION

_MAX_CACHED_SCANS = 20_000

# Scan results by scrubber and turn content. None means that nothing is redacted.
_scan_cache: dict[tuple[object, ...], list[str] | None] = {}


class TurnScan(Struct, array_like=True):
    """A turn's scan result. Its texts are scrubbed only of the secrets detected in that turn."""

    version: str
    secrets: list[bytes]  # bytes, because a secret may not be valid Unicode
    row: RowValues
    message: str | None
    answer: str | None


def hash_rules(context: Context) -> str:
    return storage_keys.hash_text(load_rules(context).model_dump_json(exclude={"mask_at_ingest"}))


def is_known_clean(turn: StoredTurn, scrubber: Scrubber) -> bool:
    """Return True if a cached scan of the current spans of `turn` found nothing to redact."""
    return _scan_cache.get(_get_cache_key(turn, scrubber), ()) is None


def load_scrubbed_spans(turn: StoredTurn, scrubber: Scrubber) -> TurnSpans | None:
    """Return the scrubbed spans of `turn`, or None if the stored spans need no scrubbing."""
    if is_known_clean(turn, scrubber):
        return None
    content = turn.load_spans()
    scrubbed = scrub_spans(scrubber, parts := content.list_parts())
    # Missing spans cannot be scrubbed, so their stored previews must not be used.
    return None if scrubbed is parts and not turn.has_lost_spans else content.with_parts(scrubbed)


def iter_turn_secrets(
    context: Context, turns: Sequence[StoredTurn]
) -> Iterator[tuple[StoredTurn, list[str]]]:
    scrubber, unscanned = load_scrubber(context), []
    for turn in turns:
        if (secrets := _scan_cache.get(_get_cache_key(turn, scrubber), ())) != ():
            yield turn, list(secrets or ())
        elif scan := load_scan(context, turn):
            yield turn, list(map(decode_secret, scan.secrets))
        else:
            unscanned.append(turn)
    for turn in iter_loaded_turns(context, unscanned):
        secrets = find_span_secrets(scrubber, turn.load_spans().list_parts())
        if len(_scan_cache) >= _MAX_CACHED_SCANS:
            _scan_cache.clear()
        if not turn.has_lost_spans:
            _scan_cache[_get_cache_key(turn, scrubber)] = secrets
        yield turn, secrets or []


def load_scan(context: Context, turn: StoredTurn) -> TurnScan | None:
    if not turn.is_long:
        return None
    scan = context.store.get(
        storage_keys.get_turn_scan_key(context.tenant, turn.trace_id), TurnScan
    )
    return scan if scan and scan.version == _get_scan_version(context, turn) else None


def store_scan(reader: ConversationReader, turn: StoredTurn) -> None:
    """Store the scan result of `turn` if it is long and has ended.

    A running turn is skipped, because its answer can change.
    """
    context, manifest = reader.context, turn.manifest
    if not (turn.is_long and manifest.has_ended) or load_scan(context, turn):
        return
    version = _get_scan_version(context, turn)
    ((_, secrets),) = iter_turn_secrets(context, [turn])
    content = load_scrubbed_spans(turn, load_scrubber(context))
    detail, row = read_turn(reader, turn, 0, content.get_delta_spans() if content else None)
    values = msgspec.convert(row, RowValues, from_attributes=True)
    scan = TurnScan(
        version, list(map(encode_secret, secrets)), values, *detail.get_transcript_exchange(row)
    )
    turn.clear_span_cache()

    def write_scan(txn: Transaction) -> None:
        # Rewrite the manifest to conflict with a concurrent deletion, which would orphan the scan.
        key = storage_keys.get_manifest_key(context.tenant, turn.trace_id)
        if (current := txn.get(key, TurnManifest)) and not current.is_deleted:
            txn.put(key, current, current.expires_at)
            txn.put(
                storage_keys.get_turn_scan_key(context.tenant, turn.trace_id),
                scan,
                manifest.expires_at,
            )

    context.store.transact(write_scan)


def _get_scan_version(context: Context, turn: StoredTurn) -> str:
    manifest = turn.manifest
    return f"{hash_rules(context)}/{RULES_VERSION}/{manifest.span_count}/{manifest.updated_at}"


def _get_cache_key(turn: StoredTurn, scrubber: Scrubber) -> tuple[object, ...]:
    manifest = turn.manifest
    chunk_ids = (batch.chunk_id for batch in manifest.recent_batches)
    return (
        scrubber,
        turn.trace_id,
        len(manifest.session.moved_span_ids),
        *manifest.page_ids,
        *chunk_ids,
    )


def encode_secret(secret: str) -> bytes:
    return secret.encode(errors="surrogatepass")


def decode_secret(secret: bytes) -> str:
    return secret.decode(errors="surrogatepass")
