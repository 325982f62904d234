"""The demo's scenarios, through HTTP. Seeded turns use a simulated clock, so times are exact."""

import os
import re
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import pytest

from tests.support.client import ApiClient, build_conversation_path
from tests.support.process import TURNLOG
from tests.support.product import AppHarness
from tests.support.waiting import wait_until
from turnlog.demo.run import Demo, run_demo

RETURNS_QUESTION = "What is your returns window?"


@pytest.fixture
def demo(server: AppHarness) -> Iterator[Demo]:
    with run_demo(server.url, server.owner.key, server.create_client("agent").key) as running:
        yield running


@pytest.fixture
def owner(server: AppHarness) -> ApiClient:
    return server.owner


@pytest.fixture
def site(demo: Demo) -> Iterator[httpx.Client]:
    with httpx.Client(
        base_url=demo.knowledge_base_url, follow_redirects=True, trust_env=False
    ) as c:
        yield c


def get_turn_at(owner: ApiClient, conversation: str, index: int) -> Any:
    return owner.get_turn(owner.get_rows(conversation)[index]["id"], conversation)


def send_to_fork(owner: ApiClient, conversation: str, text: str) -> str:
    fork: str = owner.call("POST", f"{build_conversation_path(conversation)}/fork")["conversation"][
        "id"
    ]
    owner.call("POST", f"{build_conversation_path(fork)}/messages", {"text": text})
    return fork


def wait_for_last_turn(owner: ApiClient, conversation: str, status: str) -> Any:
    wait_until(lambda: owner.get_rows(conversation)[-1]["status"] == status)
    return get_turn_at(owner, conversation, -1)


def decide_approval(owner: ApiClient, conversation: str, decision: str) -> Any:
    paused = wait_for_last_turn(owner, conversation, "awaiting_approval")
    approval_id = paused["tool_calls"][0]["approval_id"]
    owner.call("POST", f"/approvals/{approval_id}/decision", {"decision": decision})
    return wait_for_last_turn(owner, conversation, "succeeded")


def test_one_turn_is_slow_and_one_costly(owner: ApiClient, demo: Demo) -> None:
    *before, slow, costly, last = owner.get_rows(demo.conversation_id)
    assert (slow["turn_index"], slow["user_message"]) == (11, RETURNS_QUESTION)
    assert (slow["prep_latency_ms"], slow["graph_latency_ms"]) == (612, 1228)
    assert all(700 <= row["latency_ms"] <= 900 for row in [*before, costly, last])
    assert 5.5 < costly["cost_cents"] / median(row["cost_cents"] for row in before) < 6.5
    findings = owner.get(f"{build_conversation_path(demo.conversation_id)}/findings")["findings"]
    assert [(f["turn_index"], f["kind"], f["culprit"]) for f in findings] == [
        (11, "conflicting_sources", "returns-policy.pdf"),
        (11, "slow_prep", "returns-policy.pdf"),
        (11, "slow_graph", "stand-in-model"),
        (12, "cost_spike", "search_web"),
    ]


def test_demo_has_failed_turn_and_subagent(owner: ApiClient, demo: Demo) -> None:
    failed = get_turn_at(owner, demo.failed_conversation_id, -1)
    assert failed["status"] == "failed"
    assert "tracking service" in failed["error"]
    delegated = get_turn_at(owner, demo.subagent_conversation_id, -1)
    assert [(call["tool"], call["type"]) for call in delegated["tool_calls"]] == [
        ("billing_specialist", "subagent"),
        ("list_charges", "api_call"),
    ]
    assert "$120 once" in delegated["assistant_response"]


def test_retagging_obsolete_policy_fixes_answer(
    owner: ApiClient, demo: Demo, site: httpx.Client
) -> None:
    original = owner.get_rows(demo.conversation_id)
    slow = get_turn_at(owner, demo.conversation_id, 11)
    top, _, _ = slow["retrievals"]
    assert (top["documentName"], top["chunkIndex"]) == ("returns-policy.pdf", 4)
    assert round(top["score"], 2) == 0.91
    page = site.get(top["url"]).text
    assert 'value="policy-2024"' in page
    assert f'id="{top["url"].partition("#")[2]}"' in page

    unchanged = wait_for_last_turn(
        owner, send_to_fork(owner, demo.conversation_id, RETURNS_QUESTION), "succeeded"
    )
    assert unchanged["assistant_response"] == slow["assistant_response"]
    assert "30 days" in unchanged["assistant_response"]

    assert (
        "no longer searches" in site.post(top["url"], data={"tag": "policy-2024-deprecated"}).text
    )
    fixed = wait_for_last_turn(
        owner, send_to_fork(owner, demo.conversation_id, RETURNS_QUESTION), "succeeded"
    )
    assert "14 days" in fixed["assistant_response"]
    assert fixed["retrievals"][0]["score"] == pytest.approx(top["score"], abs=0.03)
    # Same work as a typical turn: one model call and no tool call.
    assert [step["kind"] for step in fixed["steps"]] == ["agent", "retrieval", "model"]
    assert owner.get_rows(demo.conversation_id) == original


@pytest.mark.parametrize(
    ("decision", "status", "cents", "words"),
    [("approve", "ok", 1.2, "Testers found"), ("reject", "rejected", None, "not given approval")],
)
def test_gating_search_web_pauses_next_run(
    owner: ApiClient, demo: Demo, decision: str, status: str, cents: float | None, words: str
) -> None:
    gate = {"tools": {"search_web": {"requires_approval": True}}}
    owner.call("PATCH", f"/agents/{demo.agent_id}/settings", gate)
    fork = send_to_fork(owner, demo.conversation_id, "Is there anything better out there?")
    turn = decide_approval(owner, fork, decision)
    [call] = turn["tool_calls"]
    assert (call["tool"], call["status"], call["cost_cents"]) == ("search_web", status, cents)
    assert words in turn["assistant_response"]


def test_waiting_run_finishes_once_decided(owner: ApiClient, demo: Demo) -> None:
    assert owner.get_rows(demo.waiting_conversation_id)[0]["status"] == "awaiting_approval"
    turn = decide_approval(owner, demo.waiting_conversation_id, "approve")
    assert turn["assistant_response"] == "I have refunded $64 to your card."


def test_what_if_run_does_not_repeat_refund(owner: ApiClient, demo: Demo) -> None:
    waiting = demo.waiting_conversation_id
    question = owner.get_rows(waiting)[0]["user_message"]
    refused = decide_approval(owner, send_to_fork(owner, waiting, question), "reject")
    assert "not given approval" in refused["assistant_response"]
    assert demo.executions["issue_refund"] == 0

    original = decide_approval(owner, waiting, "approve")
    again = wait_for_last_turn(owner, send_to_fork(owner, waiting, question), "succeeded")
    assert again["assistant_response"] == original["assistant_response"]
    assert again["tool_calls"][0]["from_recording"]
    assert demo.executions["issue_refund"] == 1


def test_knowledge_base_escapes_tag(site: httpx.Client) -> None:
    page = "/documents/doc_71"
    response = site.post(page, data={"tag": '"><script>x</script>'}).text + site.get("/").text
    assert "<script>" not in response
    assert "&lt;script&gt;" in response
    refused = [
        site.post(page, data={"tag": " "}),
        site.post(page, data={"tag": "x" * 81}),
        site.post(page, data={"tag": "x"}, headers={"Sec-Fetch-Site": "cross-site"}),
        site.get("/documents/none"),
        site.post("/webhook", json={"text": "Hi"}),
    ]
    assert [answer.status_code for answer in refused] == [400, 400, 403, 404, 401]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_command_prints_sign_in_link_and_leaves_no_files(tmp_path: Path, ending: int) -> None:
    with subprocess.Popen(
        [TURNLOG, "demo", "--port", "0"],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert process.stdout
            links = (re.search(r"(\S+)/agents/.*/(\w+)/debug#key=(\w+)", s) for s in process.stdout)
            url, conversation, key = next(filter(None, links)).groups()
            with httpx.Client(base_url=url, trust_env=False) as http:
                assert (
                    ApiClient(http, key).get_rows(conversation)[11]["user_message"]
                    == RETURNS_QUESTION
                )
            assert list(tmp_path.iterdir())
        finally:
            process.send_signal(ending)
        _, errors = process.communicate(timeout=60)
    assert (process.returncode, errors, list(tmp_path.iterdir())) == (0, "", [])
