"""Authorization by role and tenant."""

import re
from typing import Any, get_args

import pytest

from tests.support.client import ApiClient, build_agent_path, build_conversation_path
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_simple_turn
from turnlog.api.access import PAGE_PATHS, ROLES_BY_ROUTE, TURN_PATH
from turnlog.api.routing import list_route_groups, load_routes
from turnlog.services.common.roles import WRITE_ROLES, Role

DEBUG_ROLES = {"owner", "admin", "developer"}
REQUEST_BODIES = {
    "messages": {"text": "again"},
    "decision": {"decision": "approve"},
    "{id}": {"status": "resolved"},
}


def test_route_table_matches_app_routes() -> None:
    assert {
        (route.method, route.path_format) for route in load_routes(list_route_groups())
    } == ROLES_BY_ROUTE.keys()


def test_turn_internals_require_debug_role() -> None:
    internal_routes = (
        "debug-log|findings|overview|execution-trace|settings|decision|fork|messages|deliveries"
    )
    for (method, path), roles in ROLES_BY_ROUTE.items():
        if path.endswith(f"{TURN_PATH}/scores"):
            assert (method, roles) == ("POST", WRITE_ROLES)  # it returns only its own input
        elif roles is None:
            assert path in PAGE_PATHS or not re.search(internal_routes, path), path
        elif re.search(internal_routes, path) or (method, path.rpartition("/")[2]) == (
            "GET",
            "turns",
        ):
            assert roles == DEBUG_ROLES, path


def test_every_route_against_every_role_and_another_tenant(product: AppHarness) -> None:
    trace, owner = build_simple_turn(), product.owner
    owner.send_spans(trace.spans)
    owner.call("PUT", "/destinations/box", {"type": "archive"})
    names = {"agentId": "support", "conversationId": "conv", "turnId": trace.id, "name": "box"}
    names["stepId"] = trace.root_id.hex()
    resource_ids = {
        "approvals": owner.call(
            "POST", f"{build_agent_path('conv')}/approvals", {"turn_id": trace.id, "tool": "refund"}
        )["approval"],
        "deliveries": owner.call("POST", f"{build_agent_path('conv')}/execution-trace/push")[
            "delivery"
        ],
        "keys": owner.call("POST", "/keys", {"role": "member"}),
    }
    clients = {role: product.create_client(role) for role in get_args(Role)}
    other_tenant = product.create_client("owner", "globex")
    for (method, route), roles in ROLES_BY_ROUTE.items():
        if roles is None:
            continue
        path = route.format(**names, id=resource_ids.get(route.split("/")[1], {}).get("id"))
        for key in ("tlk_wrong", "not.a.token"):
            assert ApiClient(product.http, key).request(method, path).status_code == 401, route
        assert product.http.request(method, path, content=b"{broken").status_code == 401, route
        for role in clients.keys() - roles:
            assert clients[role].request(method, path, content=b"{broken").status_code == 403, (
                route,
                role,
            )
        is_creation = method in ("POST", "PUT") and route.endswith(
            ("turns", "approvals", "scores", "{name}")
        )
        # Langfuse's report on an upload looks nothing up.
        is_lookup = not is_creation and route != "/api/public/media/{id}"
        if re.search("{(conversationId|id|name)}", route) and is_lookup:
            body = REQUEST_BODIES.get(route.rpartition("/")[2])
            assert other_tenant.request(method, path, json=body).status_code == 404, route
    assert len(owner.get_rows()) == 1


def test_missing_and_foreign_conversations_get_same_response(local: AppHarness) -> None:
    local.owner.send_spans(build_simple_turn().spans)
    foreign = local.create_client("owner", "globex").request(
        "GET", f"{build_conversation_path('conv')}/debug-log"
    )
    assert (
        foreign.json()
        == local.owner.request("GET", f"{build_conversation_path('absent')}/debug-log").json()
    )


def test_no_id_can_forge_another_tenants_key(product: AppHarness) -> None:
    product.create_client("owner", "a#c#b").send_spans(build_simple_turn("c").spans)
    assert (
        product.create_client("owner", "a")
        .request("GET", build_conversation_path("b#c#c"))
        .status_code
        == 404
    )


@pytest.mark.parametrize("role", ["member", "supervisor"])
def test_member_sees_no_cost_model_argument_or_chunk(product: AppHarness, role: str) -> None:
    trace = TraceBuilder()
    trace.add_retrieval([("internal.pdf", 1, 0.9, "chunk text")]), trace.add_model_call()
    trace.add_tool_call(arguments={"password": "Otter4471x", "note": "argument text"})
    trace.add_agent("It is Otter4471x, try that")
    product.owner.send_spans(trace.spans)
    member, path = product.create_client(role), build_conversation_path("conv")
    for url in (
        "/agents",
        "/agents/support/conversations",
        path,
        f"{path}/transcript",
        *(
            f"{path}/export?format={export_format}"
            for export_format in ("md", "html", "csv", "json")
        ),
    ):
        text = member.request("GET", url).raise_for_status().text
        assert not re.search(
            "cost|tokens|gpt-4o|argument text|chunk text|internal.pdf|Otter4471x", text
        ), url


def test_keys_are_shown_once_revoked_immediately_and_audited(product: AppHarness) -> None:
    admin = product.create_client("admin")
    created = admin.call("POST", "/keys", {"role": "developer", "name": "laptop"})
    developer = ApiClient(product.http, created["key"])
    assert developer.get("/me") == {"tenant": "acme", "role": "developer"}
    listed: list[Any] = admin.get_all_pages("/keys", "keys", limit=2)
    assert (len(listed), created["key"] in str(listed)) == (3, False)
    owner_key_id = next(key["id"] for key in listed if key["role"] == "owner")
    assert admin.request("POST", "/keys", json={"role": "owner"}).status_code == 403
    assert admin.request("DELETE", f"/keys/{owner_key_id}").status_code == 403
    admin.call("DELETE", f"/keys/{created['id']}")
    assert developer.request("GET", "/me").status_code == 401
    entries = admin.get_all_pages("/audit", "entries", limit=3)[:2]
    assert [(e["action"], e["subject"], e["role"]) for e in entries] == [
        ("key.revoke", created["id"], "admin"),
        ("key.create", created["id"], "admin"),
    ]


def test_agent_key_cannot_forge_or_read(local: AppHarness) -> None:
    agent, trace = local.create_client("agent"), build_simple_turn(question="a private question")
    trace.add_span(
        "wait",
        0,
        700,
        {
            "turnlog.approval.status": "approved",
            "turnlog.step.kind": "approval",
            "gen_ai.tool.name": "refund",
        },
    )
    agent.send_spans(trace.spans)
    turn = local.owner.get_turn(trace.id)
    assert (turn["latency_ms"], {step["kind"] for step in turn["steps"]}) == (
        800,
        {"agent", "model", "other"},
    )
    assert (
        "private"
        not in agent.request(
            "POST", f"{build_agent_path('conv')}/turns", json={"id": trace.id}
        ).text
    )
    agent.call(
        "POST", f"{build_agent_path('conv')}/turns", {"id": "posted", "settled_cost_cents": 0}
    )
    assert local.owner.get_turn("posted")["settled_cost_cents"] is None
    assert (
        local.create_client("developer")
        .request("PATCH", "/agents/support/settings", json={"webhook_url": None})
        .status_code
        == 403
    )
