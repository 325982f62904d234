"""The requests that Langfuse's SDKs send besides traces: scores, media and trace links."""

import base64
import hashlib
from urllib.parse import urljoin

import pytest

from tests.support.client import build_agent_path, build_conversation_path
from tests.support.residue import read_stored_bytes
from tests.support.spans import build_simple_turn

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
MEDIA_PATH = "/api/public/media"


def build_media_request(trace, content=PNG):
    return {
        "traceId": trace.id,
        "observationId": trace.spans[0].span_id.hex(),
        "contentType": "image/png",
        "contentLength": len(content),
        "sha256Hash": base64.b64encode(hashlib.sha256(content).digest()).decode(),
        "field": "input",
    }


def list_refusals(product):
    return {(item["what"], item["reason"]) for item in product.owner.get("/arrivals")["refused"]}


def test_agent_key_sends_any_score_on_every_route(product):
    agent, trace = product.create_client("agent"), build_simple_turn()
    trace.add_span("score", 0, 0, {"turnlog.score.id": "s", "gen_ai.evaluation.name": "by_span"})
    assert agent.send_spans(trace.spans).rejected_spans == 0
    score = {"traceId": trace.id, "value": 0.5}
    agent.call("POST", "/api/public/scores", score | {"name": "by_langfuse"})
    path = f"{build_conversation_path('conv')}/debug-log/{trace.id}/scores"
    agent.call("POST", path, {"name": "verdict", "value": 1})
    posted = {"id": "posted", "scores": [{"name": "by_turn", "value": 2}]}
    agent.call("POST", f"{build_agent_path('conv')}/turns", posted)

    turns = [product.owner.get_turn(trace.id), product.owner.get_turn("posted")]
    assert {(s["name"], s["source"]) for turn in turns for s in turn["scores"]} == {
        (name, "agent") for name in ("by_span", "by_langfuse", "verdict", "by_turn")
    }
    assert [turn["verdict"] for turn in turns] == [None, None]


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("user-thumbs", 0, "down"),
        ("user-thumbs", 1, "up"),
        ("Thumbs Up", True, "up"),
        ("user-thumbs", 4, None),
        ("thumbs-down", 1, None),
        ("is_toxic", 1, None),
    ],
)
def test_boolean_thumbs_score_sets_feedback(product, name, value, expected):
    agent, trace = product.create_client("agent"), build_simple_turn()
    agent.send_spans(trace.spans)
    agent.call("POST", "/api/public/scores", {"traceId": trace.id, "name": name, "value": value})
    turn = product.owner.get_turn(trace.id)
    assert (turn["feedback"], [s["name"] for s in turn["scores"]]) == (expected, [name])


@pytest.mark.parametrize("is_upload_first", [True, False])
def test_uploaded_media_is_shown_and_deleted_with_its_turn(product, is_upload_first):
    agent, trace = product.create_client("agent"), build_simple_turn()
    if not is_upload_first:
        agent.send_spans(trace.spans)
    request = build_media_request(trace)
    upload = agent.call("POST", MEDIA_PATH, request)
    assert upload["mediaId"] == base64.urlsafe_b64encode(hashlib.sha256(PNG).digest())[:22].decode()
    for _ in range(2):
        assert product.http.put(upload["uploadUrl"], content=PNG).status_code == 200
    media_path, auth = f"{MEDIA_PATH}/{upload['mediaId']}", ("pk-lf", agent.key)
    report = product.http.patch(media_path, json={"uploadHttpStatus": 200}, auth=auth)
    assert report.status_code == 204
    if is_upload_first:
        agent.send_spans(trace.spans)

    path = (
        f"{build_conversation_path('conv')}/debug-log/{trace.id}/steps/{request['observationId']}"
    )
    encoded, view = base64.b64encode(PNG).decode(), product.owner.get(path, view="all")
    expected = {"side": "input", "kind": "image", "url": f"data:image/png;base64,{encoded}"}
    assert (view["media"], view["event_count"]) == ([expected], 1)
    assert list_refusals(product) == set()
    assert encoded.encode() in read_stored_bytes(product)
    product.owner.call("DELETE", build_conversation_path("conv"))
    product.run_jobs()
    assert encoded.encode() not in read_stored_bytes(product)


def test_upload_url_accepts_only_its_content_until_it_expires(local):
    url = local.owner.call("POST", MEDIA_PATH, build_media_request(build_simple_turn()))[
        "uploadUrl"
    ]
    other_tenant = url.replace(b"acme".hex(), b"acmf".hex())
    for invalid_url in (url.partition("?")[0], url[:-1], other_tenant):
        assert local.http.put(invalid_url, content=PNG).status_code == 403
    assert local.http.put(url, content=b"other").status_code == 422
    local.advance_clock(3601)
    assert local.http.put(url, content=PNG).status_code == 403


def test_rejections_are_listed_in_arrivals(product):
    agent, media = product.create_client("agent"), build_media_request(build_simple_turn())
    session_score = {"sessionId": "conv", "name": "tone", "value": 1}
    agent.request("POST", "/api/public/scores", json=[session_score])
    agent.request("POST", "/api/public/scores", json={"traceId": media["traceId"], "value": 1})
    event = {"id": "e", "type": "trace-create", "body": {}}
    agent.request("POST", "/api/public/ingestion", json={"batch": [event]})
    agent.request("POST", MEDIA_PATH, json=media | {"contentLength": 1 << 30})
    agent.request("PATCH", f"{MEDIA_PATH}/x", json={"uploadHttpStatus": 413})
    assert {(kind, reason.partition(":")[0]) for kind, reason in list_refusals(product)} == {
        ("scores", "traceId"),
        ("scores", "name"),
        ("events", "type"),
        ("media_files", "contentLength"),
        ("media_files", "the media upload failed with HTTP status 413"),
    }


def test_trace_url_redirects_within_path_prefix(local):
    path = f"/project/acme/traces/{'a' * 32}"
    location = local.http.get(path, follow_redirects=False).headers["location"]
    assert urljoin(f"/Prod{path}", location) == f"/Prod/?id={'a' * 32}&open=true"
