from msgspec import Struct
from pydantic import Field

from turnlog.api.dependencies import ItemId, Paging, RequestContext
from turnlog.api.fields import Body
from turnlog.api.routing import Router
from turnlog.guardrails import Rules
from turnlog.services.auth import api_keys
from turnlog.services.common import audit_log
from turnlog.services.common.roles import Role
from turnlog.services.redaction import rule_preview, rules
from turnlog.services.redaction.rule_changes import RulesChange, get_whitespace_warning

router = Router("Administration")


class Me(Struct):
    tenant: str
    role: Role


class KeyRequest(Body):
    role: Role
    name: str | None = Field(None, max_length=100)


class Guardrails(Struct):
    keys: list[str]
    patterns: list[str]
    allow: list[str]
    pii: bool
    mask_at_ingest: bool


class SavedGuardrails(Guardrails, omit_defaults=True):
    warnings: list[str] = []


@router.route("GET", "/me")
async def get_me(context: RequestContext) -> Me:
    return Me(context.tenant, context.caller.role)


@router.route("GET", "/keys")
def list_keys(page: Paging, context: RequestContext) -> api_keys.KeyPage:
    return api_keys.list_keys(context, page)


@router.route("POST", "/keys", 201)
def create_key(body: KeyRequest, context: RequestContext) -> api_keys.NewKey:
    """Create an API key. Only this response contains the secret."""
    return api_keys.create_key(context, body.role, body.name)


@router.route("DELETE", "/keys/{id}", 204)
def revoke_key(key_id: ItemId, context: RequestContext) -> None:
    api_keys.revoke_key(context, key_id)


@router.route("GET", "/audit")
def list_audit_entries(page: Paging, context: RequestContext) -> audit_log.AuditPage:
    """List audit log entries, newest first."""
    return audit_log.list_entries(context, page)


@router.route("GET", "/guardrails")
def get_guardrails(context: RequestContext) -> Guardrails:
    return Guardrails(**rules.load_rules(context).model_dump())


@router.route("PUT", "/guardrails")
def put_guardrails(body: Rules, context: RequestContext) -> SavedGuardrails:
    """Replace the tenant's custom rules. The built-in rules always apply."""
    rules.save_rules(context, body)
    warnings = list(filter(None, map(get_whitespace_warning, body.patterns)))
    return SavedGuardrails(**body.model_dump(), warnings=warnings)


@router.route("PATCH", "/guardrails")
def patch_guardrails(body: RulesChange, context: RequestContext) -> Guardrails:
    """Add and remove individual rules. Returns 409 if a replaced rule no longer exists."""
    return Guardrails(**rules.change_rules(context, body).model_dump())


@router.route("POST", "/guardrails/preview")
def preview_guardrails(body: RulesChange, context: RequestContext) -> rule_preview.RulesPreview:
    """Preview what the change would redact from the latest turns, without saving it."""
    return rule_preview.preview_rules_change(context, body)
