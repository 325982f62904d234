"""Creates, lists and revokes API keys."""

import secrets

from msgspec import Struct
from msgspec.structs import asdict, replace

from turnlog.errors import Forbidden, NotFound
from turnlog.services.auth.credentials import KEY_PREFIX, hash_key
from turnlog.services.common import audit_log, storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.key_records import KEY_ID_PREFIX, ApiKey, StoredKey, get_key_record_key
from turnlog.services.common.pagination import PageRequest, create_sort_key_codec
from turnlog.services.common.roles import Caller, Role
from turnlog.storage.store import Transaction, unpack
from turnlog.traces.json_values import format_iso_time


class NewKey(ApiKey):
    key: str  # returned only on creation


class KeyPage(Struct):
    keys: list[ApiKey]
    next_cursor: str | None


def create_key(context: Context, role: Role, name: str | None = None) -> NewKey:
    _check_owner_permission(context, role, "makes")
    secret = KEY_PREFIX + secrets.token_hex(32)
    now = context.store.now()
    key_id = f"{KEY_ID_PREFIX}{int(now * 1000):011x}{secrets.token_hex(3)}"
    api_key = ApiKey(key_id, role, name, format_iso_time(int(now) * 10**9), secret[-4:])

    def write(txn: Transaction) -> None:
        txn.put(
            storage_keys.get_credential_key(hash_key(secret)),
            Caller(context.tenant, role, key_id),
            None,
        )
        txn.put(get_key_record_key(context, key_id), StoredKey(api_key, hash_key(secret)), None)
        audit_log.record_action(context, txn, "key.create", key_id, role=role)

    context.store.transact(write)
    return NewKey(**asdict(api_key), key=secret)


def list_keys(context: Context, page: PageRequest) -> KeyPage:
    cursors = create_sort_key_codec("keys", context.tenant)
    key_range = replace(
        storage_keys.get_api_keys_range(context.tenant), after=cursors.decode(page) or ""
    )
    entries = context.store.iter_range(key_range, page.limit + 1)
    keys = ((sort_key, unpack(data, StoredKey)) for sort_key, data in entries)
    return KeyPage(
        *cursors.paginate(
            page, ((sort_key, key.shown) for sort_key, key in keys if not key.revoked)
        )
    )


def revoke_key(context: Context, key_id: str) -> None:
    def write(txn: Transaction) -> None:
        stored = txn.get(get_key_record_key(context, key_id), StoredKey)
        if stored is None or stored.revoked:
            raise NotFound(f"The tenant {context.tenant} has no such key.")
        _check_owner_permission(context, stored.shown.role, "revokes")
        txn.delete(storage_keys.get_credential_key(stored.key_hash))
        stored.revoked = True
        txn.put(
            get_key_record_key(context, key_id), stored, int(txn.now) + audit_log.RETENTION_SECONDS
        )
        audit_log.record_action(context, txn, "key.revoke", key_id, role=stored.shown.role)

    context.store.transact(write)


def _check_owner_permission(context: Context, role: Role, verb: str) -> None:
    if role == "owner" and context.caller.role != "owner":
        raise Forbidden(f"Only an owner {verb} an owner's key.")
