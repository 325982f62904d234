"""Indexes a conversation's secrets, so that a secret found in one turn is redacted in every turn.

A background job maintains the index. A read also scans the unindexed turns, so it is correct when
the job lags. Short conversations have no index, which saves a write.
"""

from collections.abc import Iterator
from functools import partial
from itertools import batched

from msgspec import Struct

from turnlog.guardrails import Scrubber
from turnlog.guardrails.engine.fingerprints import Fingerprints, is_fingerprint
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.redaction.masking import mask_stored_repeats
from turnlog.services.redaction.rules import (
    create_fingerprint_key_loader,
    load_rules,
    load_scrubber,
)
from turnlog.services.redaction.turn_scans import (
    decode_secret,
    encode_secret,
    hash_rules,
    iter_turn_secrets,
    store_scan,
)
from turnlog.services.turn_store.conversation_reader import ConversationReader
from turnlog.services.turn_store.conversation_writer import put_conversation
from turnlog.services.turn_store.reader import StoredTurn, iter_loaded_turns, load_turns
from turnlog.services.turn_store.records import Conversation
from turnlog.storage.store import Transaction
from turnlog.storage.table import KeyRange

_TURNS_PER_BATCH = 100
_RUN_TIMEOUT_SECONDS = 40
_MASKING_LOOKBACK_TURNS = 16


class _SecretIndex(Struct, array_like=True):
    rules_fingerprint: str  # hash of the rules that detected the secrets
    # Maps each secret, as bytes because it may not be valid Unicode, to its last turn's expiry.
    secrets: dict[bytes, int]


def load_conversation_scrubber(context: Context, conversation: Conversation) -> Scrubber:
    scrubber, secrets = load_scrubber(context), load_secrets(context, conversation)
    return (
        scrubber.with_secrets(secrets, create_fingerprint_key_loader(context))
        if secrets
        else scrubber
    )


def load_secrets(context: Context, conversation: Conversation) -> set[str]:
    """Return the secrets of `conversation` and of every conversation it was forked from."""
    now = context.store.now()
    secrets: set[str] = set()
    for ancestor in _load_lineage(context, conversation):
        index, unindexed_range = _load_index(context, ancestor)
        secrets.update(
            decode_secret(secret)
            for secret, secret_expiry in index.secrets.items()
            if secret_expiry > now
        )
        for batch in _iter_turn_batches(context, unindexed_range):
            for turn, turn_secrets in iter_turn_secrets(context, batch):
                secrets.update(turn_secrets, turn.manifest.masking.fingerprints)
    return secrets


def load_fingerprints(context: Context, conversation: Conversation) -> set[str]:
    """Return the masked-secret fingerprints of `conversation` and its fork ancestors.

    No spans are read.
    """
    now = context.store.now()
    secrets: set[str] = set()
    for ancestor in _load_lineage(context, conversation):
        if ancestor.has_masked_secrets:
            index, unindexed_range = _load_index(context, ancestor)
            secrets.update(
                decode_secret(secret)
                for secret, secret_expiry in index.secrets.items()
                if secret_expiry > now
            )
            for batch in _iter_turn_batches(context, unindexed_range):
                secrets.update(*(turn.manifest.masking.fingerprints for turn in batch))
    return set(filter(is_fingerprint, secrets))


def _load_lineage(context: Context, conversation: Conversation) -> list[Conversation]:
    """Return `conversation` and every conversation that it was forked from."""
    keys = [
        storage_keys.get_conversation_key(context.tenant, source_id)
        for source_id, _ in conversation.inherited
    ]
    return [conversation, *context.store.get_many(keys, Conversation).values()]


def update_secret_index(context: Context, conversation_id: str, attempts: int) -> float | None:
    """Add the unindexed turns of `conversation_id` to its secret index.

    Return the job's next run time, or None. When indexing is complete, that is the earliest expiry
    of a secret, which the next run erases.
    """
    store, deadline = context.store, context.store.now() + _RUN_TIMEOUT_SECONDS
    key = storage_keys.get_conversation_key(context.tenant, conversation_id)
    while (conversation := store.get(key, Conversation)) and conversation.exists:
        if store.now() > deadline:
            return store.now()
        index, unindexed_range = _load_index(context, conversation)
        batch = next(_iter_turn_batches(context, unindexed_range), [])
        if batch and conversation.has_masked_secrets and load_rules(context).mask_at_ingest:
            _mask_batch(context, conversation, index, batch)
            batch = next(_iter_turn_batches(context, unindexed_range), [])
        reader = ConversationReader(context, conversation)
        for turn in batch:
            if turn.manifest.row_location:
                store_scan(reader, turn)
        _add_secrets(context, index, batch)
        is_saved = store.transact(
            partial(_save_index, context, conversation, index, unindexed_range, batch)
        )
        if is_saved and len(batch) < _TURNS_PER_BATCH:
            return min(index.secrets.values(), default=None)
    return None


def _mask_batch(
    context: Context, conversation: Conversation, index: _SecretIndex, batch: list[StoredTurn]
) -> None:
    """Mask the secrets of `conversation` in `batch`.

    Secrets that are not yet in `index` are also masked in the preceding turns.
    """
    fingerprints = load_fingerprints(context, conversation)
    mask_stored_repeats(context, batch, fingerprints)
    new_fingerprints = {
        fingerprint
        for fingerprint in fingerprints
        if encode_secret(fingerprint) not in index.secrets
    }
    if new_fingerprints and (location := batch[0].manifest.row_location):
        key_range = storage_keys.get_rows_range(
            context.tenant, conversation.id, before=location.sort_key
        )
        entries = context.store.query(key_range, _MASKING_LOOKBACK_TURNS, descending=True)
        earlier_turns = load_turns(
            context, [storage_keys.parse_trace_id(sort_key) for sort_key, _ in entries]
        )
        mask_stored_repeats(context, earlier_turns, new_fingerprints)


def is_indexed(context: Context, conversation: Conversation) -> bool:
    return _load_index(context, conversation)[1] != storage_keys.get_rows_range(
        context.tenant, conversation.id
    )


def _load_index(context: Context, conversation: Conversation) -> tuple[_SecretIndex, KeyRange]:
    """Return the secret index of `conversation` and the key range of its unindexed rows.

    The index is empty if the rules have changed.
    """
    tenant, indexed_before = context.tenant, conversation.secrets_indexed_before
    fingerprint = hash_rules(context)
    key = storage_keys.get_secret_index_key(tenant, conversation.id)
    index = context.store.get(key, _SecretIndex) if indexed_before else None
    if index is None or index.rules_fingerprint != fingerprint:
        return _SecretIndex(fingerprint, {}), storage_keys.get_rows_range(tenant, conversation.id)
    return index, storage_keys.get_rows_range(
        tenant, conversation.id, storage_keys.get_preceding_sort_key(indexed_before)
    )


def _iter_turn_batches(context: Context, key_range: KeyRange) -> Iterator[list[StoredTurn]]:
    entries = context.store.iter_range(key_range, _TURNS_PER_BATCH)
    for batch in batched(entries, _TURNS_PER_BATCH, strict=False):
        yield load_turns(context, [storage_keys.parse_trace_id(sort_key) for sort_key, _ in batch])


def _add_secrets(context: Context, index: _SecretIndex, turns: list[StoredTurn]) -> None:
    """Add the secrets of `turns` to `index`. Each expires with the last turn that contains it."""
    secrets = index.secrets
    for turn, matches in iter_turn_secrets(context, turns):
        for secret in map(encode_secret, (*matches, *turn.manifest.masking.fingerprints)):
            secrets[secret] = max(secrets.get(secret, 0), turn.manifest.expires_at)
    earliest_expiry = min(secrets.values(), default=float("inf"))
    masked = Fingerprints(
        create_fingerprint_key_loader(context), filter(is_fingerprint, map(decode_secret, secrets))
    )
    for turn in iter_loaded_turns(
        context, (turn for turn in turns if turn.manifest.expires_at > earliest_expiry)
    ):
        encoded_spans, expires_at = (
            b"".join(span.encoded for span in turn.load_spans().list_parts()),
            turn.manifest.expires_at,
        )
        repeated = {
            encode_secret(matches[2])
            for matches in masked.find_matches(encoded_spans.decode(errors="replace"))
        }
        for secret, secret_expiry in secrets.items():
            if secret_expiry < expires_at and (secret in repeated or secret in encoded_spans):
                secrets[secret] = expires_at
    now = context.store.now()
    index.secrets = {
        secret: secret_expiry for secret, secret_expiry in secrets.items() if secret_expiry > now
    }


def _save_index(
    context: Context,
    snapshot: Conversation,
    index: _SecretIndex,
    key_range: KeyRange,
    scanned: list[StoredTurn],
    txn: Transaction,
) -> bool:
    """Save `index`. Return False if a scanned turn changed or a concurrent run saved first."""
    tenant = context.tenant
    conversation = txn.get(storage_keys.get_conversation_key(tenant, snapshot.id), Conversation)
    if not conversation or not conversation.exists:
        return False
    if conversation.secrets_indexed_before != snapshot.secrets_indexed_before:
        return False
    if conversation.revision != snapshot.revision:
        current = next(_iter_turn_batches(context, key_range), [])[: len(scanned)]
        if [turn.manifest for turn in current] != [turn.manifest for turn in scanned]:
            return False
    # The last turn stays unindexed, because it may still be running.
    sort_keys = (
        turn.manifest.row_location.sort_key for turn in scanned if turn.manifest.row_location
    )
    conversation.secrets_indexed_before = max(sort_keys, default=snapshot.secrets_indexed_before)
    put_conversation(txn, tenant, conversation, changed=False)
    txn.put(storage_keys.get_secret_index_key(tenant, snapshot.id), index, conversation.expires_at)
    return True
