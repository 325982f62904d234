"""Roles and the caller's identity."""

from typing import Literal

from msgspec import Struct

Role = Literal["owner", "admin", "developer", "supervisor", "member", "agent"]

MANAGE_ROLES: frozenset[Role] = frozenset({"owner", "admin"})
DEBUG_ROLES: frozenset[Role] = MANAGE_ROLES | {"developer"}
READ_ROLES: frozenset[Role] = DEBUG_ROLES | {"supervisor", "member"}
WRITE_ROLES: frozenset[Role] = DEBUG_ROLES | {"agent"}
ANY_CREDENTIAL = READ_ROLES | WRITE_ROLES


class Caller(Struct, frozen=True):
    tenant: str
    role: Role
    actor: str  # a key's id or a token's subject, for the audit log
    display_name: str = ""  # from a token; never null, which API Gateway rejects in a context


def create_system_caller(tenant: str, actor: str) -> Caller:
    """Return an owner-level caller for the worker, or for the CLI with direct store access."""
    return Caller(tenant, "owner", actor)
