"""Manages a tenant's push destinations."""

from typing import Annotated
from urllib.parse import urlsplit

import msgspec
from msgspec import UNSET, Struct, UnsetType
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator

from turnlog.errors import Conflict, InvalidInputError, NotFound
from turnlog.services.common import (
    audit_log,
    encryption,
    storage_keys,
    webhook_signing,
)
from turnlog.services.common.context import Context
from turnlog.services.common.roles import MANAGE_ROLES
from turnlog.services.push.records import Destination, DestinationSecrets
from turnlog.services.push.types.base import Trial
from turnlog.services.push.types.registry import DESTINATION_TYPES
from turnlog.services.turn_store.hot_key_cache import put_policy
from turnlog.services.turn_store.records import Policy
from turnlog.storage.store import Transaction, unpack

_MAX_DESTINATIONS = 20
_MAX_FAILURE_COUNT = 1000

HeaderName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9!#$%&'*+.^_`|~-]{1,100}$")]
HeaderValue = Annotated[
    str, StringConstraints(strip_whitespace=True, pattern=r"^[ -~]*$", max_length=4000)
]


class ShownDestination(BaseModel):
    """The destination as it was when the caller started to edit it."""

    type: str
    url: str | None = None
    scheduled: bool
    revision: int


class DestinationRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    type: str = Field(json_schema_extra={"enum": [*DESTINATION_TYPES]})
    url: Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000)] | None = None
    headers: dict[HeaderName, HeaderValue] | None = Field(
        None, max_length=20, description="If omitted, they are kept unless the host changes."
    )
    scheduled: bool = False
    based_on: ShownDestination | None = Field(
        None,
        description="Only fields that differ from this are changed. 409 on a concurrent change.",
    )
    create_only: bool = Field(False, description="409 if the name is taken.")

    @field_validator("type")
    @classmethod
    def _validate_type(cls, name: str) -> str:
        if name not in DESTINATION_TYPES:
            raise ValueError(f"it must be one of {', '.join(DESTINATION_TYPES)}")
        return name


class DestinationView(Struct):
    """`url` and `header_names` are omitted for a developer, because a URL can be a secret."""

    name: str
    type: str
    scheduled: bool
    url: str | UnsetType | None = UNSET
    header_names: list[str] | UnsetType = UNSET
    revision: int | UnsetType = UNSET
    failed_deliveries: int | UnsetType = UNSET  # omitted if 0; capped at 1,000


class SavedDestination(Struct):
    destination: DestinationView
    webhook_secret: str | UnsetType = UNSET  # returned once, on creation or a change of host


class TypeView(Struct):
    name: str
    title: str
    hint: str
    has_address: bool
    takes_turns: bool
    takes_alerts: bool


class DestinationList(Struct):
    destinations: list[DestinationView]
    types: list[TypeView]
    next_cursor: None = None


def load_destinations(context: Context) -> list[Destination]:
    destinations = (
        unpack(data, Destination)
        for _, data in context.store.iter_range(storage_keys.get_destinations_range(context.tenant))
    )
    return sorted(destinations, key=lambda destination: destination.name)


def find_destination(context: Context, name: str) -> Destination:
    if destination := context.store.get(
        storage_keys.get_destination_key(context.tenant, name), Destination
    ):
        return destination
    raise NotFound("No such destination.")


def list_destinations(context: Context) -> DestinationList:
    def build_view_with_failures(destination: Destination) -> DestinationView:
        destination_view = _build_view(context, destination)
        failures_range = storage_keys.get_failed_deliveries_range(context.tenant, destination.name)
        destination_view.failed_deliveries = (
            len(context.store.query(failures_range, _MAX_FAILURE_COUNT)) or UNSET
        )
        return destination_view

    return DestinationList(
        context.store.table.map_reads(build_view_with_failures, load_destinations(context)),
        [
            msgspec.convert(destination_type, TypeView, from_attributes=True)
            for destination_type in DESTINATION_TYPES.values()
        ],
    )


def probe_destination(context: Context, name: str, *, is_silent: bool = False) -> Trial:
    destination = find_destination(context, name)
    destination_type = DESTINATION_TYPES[destination.type]
    return (destination_type.check_connection if is_silent else destination_type.send_test)(
        context, destination
    )


def save_destination(context: Context, name: str, request: DestinationRequest) -> SavedDestination:
    DESTINATION_TYPES[request.type].validate_settings(context, request.url, request.headers or {})

    def put_destination(txn: Transaction) -> SavedDestination:
        existing = txn.get(storage_keys.get_destination_key(context.tenant, name), Destination)
        if existing and request.create_only:
            raise Conflict("destination: a destination with this name already exists.")
        merged = _merge_request(request, existing)
        destination_type = DESTINATION_TYPES[merged.type]
        if merged.scheduled and not destination_type.takes_turns:
            raise InvalidInputError(
                f"scheduled: {destination_type.title} receives only alerts, not turns."
            )
        url = merged.url if destination_type.has_address else None
        # Credentials are discarded when the host changes, so that a new URL cannot exfiltrate them.
        is_same_origin = existing and _get_origin(existing.url) == _get_origin(url)
        secrets = (
            _load_secrets_or_default(context, existing)
            if existing and is_same_origin
            else DestinationSecrets()
        )
        if merged.headers is not None:
            secrets.headers = merged.headers
        needs_secret = destination_type.is_signed and not secrets.signing
        new_secret = webhook_signing.generate_webhook_secret() if needs_secret else None
        secrets.signing = new_secret or secrets.signing
        encrypted = encryption.encrypt_secret(context, msgspec.json.encode(secrets))
        # Based on the clock, so a deleted and recreated destination does not reuse a revision.
        revision = max(int(txn.now * 1000), existing.revision + 1 if existing else 0)
        destination = Destination(
            name,
            destination_type.name,
            url,
            merged.scheduled,
            list(secrets.headers),
            encrypted,
            revision,
        )
        keeps_headers = existing and is_same_origin and merged.headers is None
        destination.headers_revision = (
            existing.headers_revision if existing and keeps_headers else revision
        )
        destination.scheduled_since = (
            existing.scheduled_since if existing and existing.scheduled else txn.now
        )
        _replace_destination(context, txn, name, destination)
        changed = {"changed": _describe_changes(existing, destination)} if existing else {}
        audit_log.record_action(
            context, txn, "destination.save", name, type=destination_type.name, **changed
        )
        return SavedDestination(_build_view(context, destination), new_secret or UNSET)

    return context.store.transact(put_destination)


def delete_destination(context: Context, name: str, revision: int | None = None) -> None:
    def remove_destination(txn: Transaction) -> None:
        existing = txn.get(storage_keys.get_destination_key(context.tenant, name), Destination)
        if existing is None:
            raise NotFound("No such destination.")
        if revision not in (None, existing.revision):
            raise Conflict("Someone changed this destination meanwhile, so it was not removed.")
        _replace_destination(context, txn, name, None)
        audit_log.record_action(context, txn, "destination.delete", name)

    context.store.transact(remove_destination)


def _merge_request(request: DestinationRequest, current: Destination | None) -> DestinationRequest:
    """Return the three-way merge of `request` and `current`, based on `request.based_on`."""
    base = request.based_on
    if base is None:
        return request
    if current is None:
        raise Conflict("Someone removed this destination meanwhile, so nothing was saved.")
    # Type, URL and headers depend on each other, so they are merged as one setting.
    base_target, requested_target, current_target = (
        (version.type, version.url or None) for version in (base, request, current)
    )
    is_changed_by_request = requested_target != base_target or request.headers is not None
    is_changed_concurrently = (
        current_target != base_target or current.headers_revision > base.revision
    )
    if (
        is_changed_by_request
        and is_changed_concurrently
        and (requested_target != current_target or request.headers is not None)
    ):
        raise Conflict(
            "Someone changed this destination's type, address or headers meanwhile, so nothing"
            " was saved. Open it again to see their change."
        )
    type_name, url = requested_target if is_changed_by_request else current_target
    scheduled = current.scheduled if request.scheduled == base.scheduled else request.scheduled
    return request.model_copy(update={"type": type_name, "url": url, "scheduled": scheduled})


def _describe_changes(existing: Destination, new: Destination) -> str:
    """Return the names of the fields that differ between `existing` and `new`.

    Values are omitted, because a URL or header may be a secret.
    """
    changes = {
        "type": existing.type != new.type,
        "address": existing.url != new.url,
        "headers": existing.headers_revision != new.headers_revision
        and bool(existing.header_names or new.header_names),
        f"schedule {'on' if new.scheduled else 'off'}": existing.scheduled != new.scheduled,
    }
    return ", ".join(name for name, differs in changes.items() if differs) or "nothing"


def _get_origin(url: str | None) -> tuple[str, ...]:
    return urlsplit(url or "")[:2]


def _load_secrets_or_default(context: Context, destination: Destination) -> DestinationSecrets:
    try:
        return destination.decrypt_secrets(context)
    except Conflict:
        return DestinationSecrets()  # allows saving again after the encryption key is lost


def _replace_destination(
    context: Context, txn: Transaction, name: str, destination: Destination | None
) -> None:
    # Every change rewrites the policy, so reading it first also locks the destination list.
    policy = txn.get(storage_keys.get_policy_key(context.tenant), Policy) or Policy()
    destinations = [other for other in load_destinations(context) if other.name != name]
    if destination is None:
        txn.delete(storage_keys.get_destination_key(context.tenant, name))
    elif len(destinations) >= _MAX_DESTINATIONS:
        raise Conflict(f"A tenant may have {_MAX_DESTINATIONS} destinations at most.")
    else:
        destinations.append(destination)
        txn.put(storage_keys.get_destination_key(context.tenant, name), destination, None)
    txn.delete(storage_keys.get_destination_pause_key(context.tenant, name))
    policy.pushes_on_schedule = any(other.scheduled for other in destinations)
    put_policy(txn, context.tenant, policy)


def _build_view(context: Context, destination: Destination) -> DestinationView:
    view = DestinationView(destination.name, destination.type, destination.scheduled)
    if context.caller.role in MANAGE_ROLES:
        view.url, view.header_names = destination.url, destination.header_names
        view.revision = destination.revision
    return view
