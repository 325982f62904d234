"""An agent's settings: prices, approval gates, webhook and knowledge base link."""

import re
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
from msgspec import UNSET, UnsetType
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator

from turnlog.errors import Conflict, Forbidden, InvalidInputError
from turnlog.services.common import (
    audit_log,
    encryption,
    http_client,
    storage_keys,
    webhook_signing,
)
from turnlog.services.common.context import Context
from turnlog.services.common.roles import MANAGE_ROLES
from turnlog.services.common.settings_changes import describe_changes, diff_settings
from turnlog.services.turn_store.conversation_reader import load_agent_settings
from turnlog.storage.store import Transaction
from turnlog.traces.models import AgentSettings

_MAX_ENTRIES = 500
_URL_PLACEHOLDERS = ("{documentId}", "{chunkIndex}")

Name = Annotated[str, StringConstraints(min_length=1, max_length=256)]
Url = Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000)]
Price = Annotated[float, Field(ge=0, le=1e6, strict=True)]


class _PatchModel(BaseModel):
    model_config = ConfigDict(extra="forbid")


class ToolPatch(_PatchModel):
    price_cents: Price | None = None
    requires_approval: Annotated[bool, Field(strict=True)] | None = None
    safe_in_what_if: Annotated[bool, Field(strict=True)] | None = None


class ModelPatch(_PatchModel):
    input_usd_per_mtok: Price | None = None
    output_usd_per_mtok: Price | None = None
    cached_input_usd_per_mtok: Price | None = None


class SettingsFields(_PatchModel):
    knowledge_base_url: Url | None = None
    webhook_url: Url | None = None
    tools: dict[Name, ToolPatch | None] | None = None
    models: dict[Name, ModelPatch | None] | None = None


class SettingsPatch(SettingsFields):
    """A JSON merge patch: null removes a field, and an omitted field is unchanged."""

    expected: SettingsFields | None = Field(
        None,
        description="The values that the caller last read, null for what was not set."
        " If the patch would overwrite a later change to one of them, the answer is a 409.",
    )

    @field_validator("knowledge_base_url")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        if pattern is None:
            return None
        url = urlsplit(pattern)
        if url.scheme not in ("http", "https") or not url.hostname or re.search(r"\s", pattern):
            raise ValueError("it must be an http or https address")
        if "{" in url.netloc:
            raise ValueError("a placeholder cannot be part of the host")
        if unknown := set(re.findall(r"\{[^{}]*\}?", pattern)) - set(_URL_PLACEHOLDERS):
            raise ValueError(f"{min(unknown)} is neither {' nor '.join(_URL_PLACEHOLDERS)}")
        if _URL_PLACEHOLDERS[0] not in pattern:
            raise ValueError(f"it needs {_URL_PLACEHOLDERS[0]} where the document's id goes")
        return pattern


class SettingsView(AgentSettings):
    webhook_secret: str | UnsetType = UNSET  # only in the response that sets `webhook_url`


def get_settings(context: Context, agent_id: str) -> SettingsView:
    return SettingsView(**msgspec.structs.asdict(load_agent_settings(context, agent_id)))


def patch_settings(context: Context, agent_id: str, patch: SettingsPatch) -> SettingsView:
    changes = patch.model_dump(exclude_unset=True, exclude={"expected"})
    expected = patch.expected.model_dump(exclude_unset=True) if patch.expected else {}
    secret = encrypted_secret = None
    if "webhook_url" in changes and context.caller.role not in MANAGE_ROLES:
        raise Forbidden("Only an owner or admin sets webhook_url.")
    if patch.webhook_url is not None:
        http_client.validate_url(context.deployment.settings, "webhook_url", patch.webhook_url)
        secret = webhook_signing.generate_webhook_secret()
        encrypted_secret = encryption.encrypt_secret(context, secret.encode())

    def write(txn: Transaction) -> AgentSettings:
        key = storage_keys.get_agent_settings_key(context.tenant, agent_id)
        stored = msgspec.to_builtins(txn.get(key, AgentSettings) or AgentSettings())
        merged = _apply_merge_patch(stored, changes)
        changed = diff_settings(stored, merged)
        overwritten = {*changed, *([("webhook_url",)] if encrypted_secret else [])}
        if stale := sorted(
            overwritten & diff_settings(stored, _apply_merge_patch(stored, expected)).keys()
        ):
            raise Conflict(f"{'.'.join(stale[0])}: it has changed since you read it.")
        settings = _validate_settings(merged)
        txn.put(key, settings, None)
        if encrypted_secret:
            txn.put(
                storage_keys.get_webhook_secret_key(context.tenant, agent_id),
                encrypted_secret,
                None,
            )
        details = {"fields": ", ".join(changes), **describe_changes(changed)}
        if encrypted_secret:
            details["webhook_secret"] = "replaced"
        audit_log.record_action(context, txn, "settings.update", agent_id, **details)
        return settings

    settings = context.store.transact(write)
    # Notify open debug pages, so that they display the new prices immediately.
    context.deployment.changes.notify(
        [storage_keys.get_agent_settings_key(context.tenant, agent_id)[0]]
    )
    return SettingsView(**msgspec.structs.asdict(settings), webhook_secret=secret or UNSET)


def mark_tool_safe(context: Context, txn: Transaction, agent_id: str, tool: str) -> None:
    """Set `safe_in_what_if` for `tool` as part of `txn`."""
    key = storage_keys.get_agent_settings_key(context.tenant, agent_id)
    stored = msgspec.to_builtins(txn.get(key, AgentSettings) or AgentSettings())
    merged = _apply_merge_patch(stored, {"tools": {tool: {"safe_in_what_if": True}}})
    txn.put(key, _validate_settings(merged), None)
    details = describe_changes(diff_settings(stored, merged))
    audit_log.record_action(context, txn, "settings.update", agent_id, fields="tools", **details)


def _apply_merge_patch(target: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = _apply_merge_patch(merged.get(name), value)
    return merged


def _validate_settings(document: dict[str, Any]) -> AgentSettings:
    for group in ("tools", "models"):
        if len(document.get(group, ())) > _MAX_ENTRIES:
            raise InvalidInputError(f"{group}: an agent may have {_MAX_ENTRIES} at most.")
    for name, price in document.get("models", {}).items():
        for field in ("input_usd_per_mtok", "output_usd_per_mtok"):
            if field not in price:
                raise InvalidInputError(f"models.{name}.{field}: a model needs both of its prices.")
    return msgspec.convert(document, AgentSettings)
