"""Stored API key records, and the display names of keys and users."""

from msgspec import Struct

from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.roles import Role
from turnlog.storage.table import Key

KEY_ID_PREFIX = "key_"


class ApiKey(Struct):
    id: str
    role: Role
    name: str | None
    created_at: str
    ends_with: str


class StoredKey(Struct):
    shown: ApiKey
    key_hash: str
    revoked: bool = False  # a revoked key is kept only for its name in the audit log


def get_key_record_key(context: Context, key_id: str) -> Key:
    return storage_keys.get_api_keys_range(context.tenant).partition, key_id


def _find_key(context: Context, actor: str) -> ApiKey | None:
    if not actor.startswith(KEY_ID_PREFIX):
        return None
    stored = context.store.get(get_key_record_key(context, actor), StoredKey)
    return stored.shown if stored else None


def get_key_name(context: Context, actor: str) -> str | None:
    key = _find_key(context, actor)
    return key.name if key else None


def get_caller_name(context: Context) -> str | None:
    return context.caller.display_name or get_key_name(context, context.caller.actor)


def describe_caller(context: Context) -> str:
    """Return the caller's name or, for an unnamed key, its role and last characters."""
    caller = context.caller
    if not caller.display_name and (key := _find_key(context, caller.actor)):
        return key.name or f"{key.role} key …{key.ends_with}"
    return caller.display_name or caller.actor
