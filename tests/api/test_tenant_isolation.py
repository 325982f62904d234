"""No route reads or writes another tenant's data, even with that tenant's real ids."""

from collections.abc import Iterator
from functools import partial
from typing import Any, get_args

from tests.aws.support.feature_scenario import AUTHENTICATED_ROUTES, Send, call_every_route
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver
from turnlog.services.analytics import engine
from turnlog.services.common.roles import Role

_TABLE_CALLS = ("get_many", "query", "count", "commit", "clear")
_FILE_CALLS = (
    "write",
    "read_head",
    "list_directories",
    "list_files",
    "get_local_paths",
    "delete",
    "delete_directory",
)


def test_every_valid_call_as_every_role_of_both_tenants(
    local: AppHarness, receiver: MockReceiver, monkeypatch: Any
) -> None:
    accessed: list[str] = []

    def record_call(call: Any, *arguments: Any, **options: Any) -> Any:
        accessed.append(repr(arguments))
        return call(*arguments, **options)

    def iter_storage_calls() -> Iterator[tuple[object, str]]:
        yield from ((local.deployment.store.table, name) for name in _TABLE_CALLS)
        yield from ((local.deployment.files, name) for name in _FILE_CALLS)
        yield engine, "execute_query"

    for target, name in iter_storage_calls():
        monkeypatch.setattr(target, name, partial(record_call, getattr(target, name)))
    same_tenant_clients = {role: local.create_client(role) for role in get_args(Role)}
    other_tenant_clients = {role: local.create_client(role, "globex") for role in get_args(Role)}
    local.owner.get("/agents")
    assert "acme" in str(accessed)

    def before(method: str, route: str, send: Send) -> None:
        allowed = AUTHENTICATED_ROUTES[method, route]
        local.deployment.feed.drain_changes("acme", 60)  # a query would index for every tenant
        accessed.clear()
        for role in same_tenant_clients.keys() - allowed:
            assert send(same_tenant_clients[role]).status_code == 403, (method, route, role)
        for role, other_client in other_tenant_clients.items():
            answer = send(other_client)
            assert answer.status_code < 500, (method, route, role)
            assert role in allowed or answer.status_code == 403, (method, route, role)
            assert b"acme" not in answer.content, (method, route, role)
        assert [item for item in accessed if "acme" in item] == [], (method, route)

    call_every_route(local.owner, receiver.url, before)
