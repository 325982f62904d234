"""One valid call of every authenticated route, in dependency order."""

from collections.abc import Callable
from typing import Any

import httpx
from tenacity import Retrying, stop_after_delay, wait_fixed

from tests.services.ingest.test_langfuse_routes import build_media_request
from tests.support.client import PROTOBUF_HEADERS, ApiClient
from tests.support.incidents import PROBLEMS_PATH, build_parcel_turns, send_traces
from tests.support.spans import build_simple_turn, encode_request
from turnlog.api.access import (
    AGENT_CONVERSATION,
    AGENT_PATH,
    CONVERSATION_PATH,
    EVALUATOR,
    ROLES_BY_ROUTE,
    TURN_PATH,
)

AUTHENTICATED_ROUTES = {
    route: roles for route, roles in ROLES_BY_ROUTE.items() if roles is not None
}

Send = Callable[[ApiClient], httpx.Response]
CONSENT_BODY = {"allow_unguarded_tools": True}


def call_every_route(
    owner: ApiClient,
    receiver_url: str,
    before: Callable[[str, str, Send], None],
    index: Callable[[], None] = lambda: None,
) -> None:
    """Call every authenticated route as `owner`.

    `before` receives each method and route, and a function that resends the request. `index` runs
    the indexer on a host where it does not run automatically.
    """
    trace = build_simple_turn("toured")
    ids = {"agentId": "support", "conversationId": "toured", "turnId": trace.id, "name": "hook"}
    ids["stepId"] = trace.root_id.hex()
    visited = set()

    def call(
        method: str,
        route: str,
        body: object = None,
        query: str = "",
        *,
        is_missing: bool = False,
        **other: str,
    ) -> Any:
        path = route.format(**ids | other) + query
        options = (
            {"content": body, "headers": PROTOBUF_HEADERS}
            if type(body) is bytes
            else {"json": body}
        )
        before(method, route, lambda client: client.request(method, path, **options))
        response = owner.request(method, path, **options)
        is_expected = response.status_code == 404 if is_missing else response.is_success
        assert is_expected, f"{method} {route}: {response.status_code} {response.text}"
        visited.add((method, route))
        return (
            response.json()
            if "json" in response.headers.get("content-type", "") and response.content
            else None
        )

    call("POST", "/v1/traces", encode_request(trace.spans))
    call("POST", "/api/public/otel/v1/traces", encode_request(trace.spans))
    call("POST", "/v1/logs", {})
    call("POST", "/v1/metrics", {})
    call("GET", "/api/public/projects")
    feedback = {"name": "user_feedback", "value": 1}
    call("POST", f"{TURN_PATH}/scores", feedback)
    score = {"conversation_id": "toured", "turn_id": trace.id, "name": "quality", "value": 0.5}
    call("POST", "/agents/{agentId}/scores", {"scores": [score]})
    call("GET", "/agents/{agentId}/scores")
    call("POST", "/api/public/scores", feedback | {"traceId": trace.id})
    call("POST", "/api/public/ingestion", {"batch": []})
    media_id = call("POST", "/api/public/media", build_media_request(trace))["mediaId"]
    call("PATCH", "/api/public/media/{id}", {"uploadHttpStatus": 200}, id=media_id)
    call("POST", f"{AGENT_CONVERSATION}/turns", {"user_message": "Hi"}, conversationId="posted")
    call("PATCH", f"{AGENT_PATH}/settings", {"webhook_url": f"{receiver_url}/agent"})
    usage = {"event_id": "e", "conversation_id": "toured", "turn_id": trace.id, "cost_cents": 1}
    call("POST", f"{AGENT_PATH}/usage-callback", usage)
    send_traces(owner, build_parcel_turns(range(-4, 0), 1))
    index()
    for attempt in Retrying(stop=stop_after_delay(60), wait=wait_fixed(1), reraise=True):
        with attempt:
            problem = owner.get(PROBLEMS_PATH)["problems"][0]["id"]
    call("GET", f"{AGENT_PATH}/problems/{{id}}", id=problem)
    call("PATCH", f"{AGENT_PATH}/problems/{{id}}", {"status": "resolved"}, id=problem)

    selection = {"filter": {"id": trace.id}, "timeout_seconds": 0.1}
    call("POST", f"{AGENT_PATH}/replays/estimate", selection)
    replay = call("POST", f"{AGENT_PATH}/replays", selection | CONSENT_BODY)["replay"]["id"]
    call("GET", "/replays/{id}", query="?scrub=true", id=replay)
    call("GET", "/replays/{id}/cases", id=replay)
    call("GET", f"{AGENT_PATH}/turns/cases", query="?limit=1")
    other = call("POST", f"{AGENT_PATH}/replays", {"cases": [{"input": "Hi"}]} | CONSENT_BODY)[
        "replay"
    ]["id"]
    call("POST", "/replays/{id}/cancel", id=other)

    definition = {"type": "rule", "checks": {"min_length": 1}, "filter": {"id": trace.id}}
    call("POST", f"{AGENT_PATH}/evaluator-estimate", definition)
    call("POST", f"{AGENT_PATH}/evaluator-trials", definition)
    call(
        "GET", f"{AGENT_PATH}/evaluator-trials/{{id}}", is_missing=True, id="absent"
    )  # needs a model
    call("PUT", EVALUATOR, definition)
    call("POST", f"{EVALUATOR}/runs", {})
    call("PUT", EVALUATOR, definition | {"scope": "conversation"}, name="removed")
    call("DELETE", EVALUATOR, name="removed")

    call("POST", f"{AGENT_PATH}/index/rebuild")
    call("PUT", "/guardrails", {"keys": ["badge"]})
    call("PATCH", "/guardrails", {"add": {"keys": ["locker"]}})
    call("POST", "/guardrails/preview", {"add": {"keys": ["order_id"]}})

    call("POST", f"{AGENT_PATH}/guarded-calls", {"tool": "refund"})
    call("GET", f"{AGENT_PATH}/tools")
    asked = {"turn_id": trace.id, "tool": "refund"}
    approval = call("POST", f"{AGENT_CONVERSATION}/approvals", asked)["approval"]["id"]
    call("GET", "/approvals/{id}", id=approval)
    call("POST", "/approvals/{id}/decision", {"decision": "approve"}, id=approval)
    call("POST", "/approvals/{id}/withdraw", id=approval)

    fork = call("POST", f"{CONVERSATION_PATH}/fork", {})["conversation"]["id"]
    call("GET", f"{CONVERSATION_PATH}/unguarded-tools", conversationId=fork)
    call(
        "POST",
        f"{CONVERSATION_PATH}/messages",
        {"text": "And now?"} | CONSENT_BODY,
        conversationId=fork,
    )
    call("POST", f"{TURN_PATH}/explanation")

    call("PUT", "/destinations/{name}", {"type": "slack", "url": receiver_url}, name="chat")
    rule = {"metric": "turns", "above": 0, "window_minutes": 1440}
    alert = {"agent_id": "support", "destination": "chat", "rule": rule}
    call("PUT", "/alerts/{name}", alert)
    call("POST", "/alerts/{name}/test")
    call("PUT", "/destinations/{name}", {"type": "archive"})
    call("POST", "/destinations/{name}/test")
    delivery = call("POST", f"{AGENT_CONVERSATION}/execution-trace/push", {"destination": "hook"})
    call("GET", "/deliveries/{id}", id=delivery["delivery"]["id"])
    call("POST", "/deliveries/{id}/retry", id=delivery["delivery"]["id"])
    call("GET", f"{AGENT_CONVERSATION}/execution-trace/export", query="?scrub=false")
    call("GET", "/find", query="?id=absent")
    call("DELETE", "/keys/{id}", id=call("POST", "/keys", {"role": "member"})["id"])

    for method, route in AUTHENTICATED_ROUTES:
        if method == "GET" and (method, route) not in visited:
            call(method, route)
    call("DELETE", "/alerts/{name}")
    call("DELETE", "/destinations/{name}")
    call("DELETE", CONVERSATION_PATH)
    assert visited == AUTHENTICATED_ROUTES.keys()
