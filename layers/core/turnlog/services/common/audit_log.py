"""The audit log. Entries contain ids and names, never turn text."""

import secrets
from functools import cache, partial

from msgspec import Struct
from msgspec.structs import replace

from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.services.common.key_records import get_caller_name, get_key_name
from turnlog.services.common.pagination import PageRequest, create_sort_key_codec
from turnlog.services.common.roles import Role
from turnlog.storage.store import Transaction, unpack
from turnlog.storage.table import MAX_SORT_KEY
from turnlog.traces.json_values import format_iso_time

RETENTION_SECONDS = 400 * 86_400


class AuditEntry(Struct):
    at: str
    actor: str
    role: Role
    action: str
    subject: str
    details: dict[str, str]
    actor_name: str | None = None
    subject_name: str | None = None  # set if the subject is an API key


class AuditPage(Struct):
    entries: list[AuditEntry]
    next_cursor: str | None


def record_action(
    context: Context, txn: Transaction, action: str, subject: str, /, **details: str
) -> None:
    now_ns, caller = int(txn.now * 1e9), context.caller
    key = (
        storage_keys.get_audit_range(context.tenant).partition,
        storage_keys.encode_sortable_int(now_ns) + secrets.token_hex(4),
    )
    entry = AuditEntry(
        format_iso_time(now_ns),
        caller.actor,
        caller.role,
        action,
        subject,
        details,
        get_caller_name(context),
    )
    txn.put(key, entry, int(txn.now) + RETENTION_SECONDS)


def list_entries(context: Context, page: PageRequest) -> AuditPage:
    cursors = create_sort_key_codec("audit", context.tenant)
    key_range = replace(
        storage_keys.get_audit_range(context.tenant), before=cursors.decode(page) or MAX_SORT_KEY
    )
    records = context.store.iter_range(key_range, page.limit + 1, descending=True)
    audit_entries, cursor = cursors.paginate(
        page, ((sort_key, unpack(data, AuditEntry)) for sort_key, data in records)
    )
    get_name = cache(partial(get_key_name, context))
    for entry in audit_entries:
        # Older entries store only the key id, not the name.
        entry.actor_name = entry.actor_name or get_name(entry.actor)
        if entry.action.startswith("key."):
            entry.subject_name = get_name(entry.subject)
    return AuditPage(audit_entries, cursor)
