"""Runs the code blocks of the pages on connecting, the recorder, approvals and forks."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import pytest
from fastapi.testclient import TestClient

from tests.support.client import ApiClient, build_conversation_path
from tests.support.process import build_client_environment
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver, MockReply
from tests.support.waiting import wait_until
from turnlog.demo.run import run_demo

ROOT = Path(__file__).parents[2]
PAGES = [
    "getting-started/connecting",
    "getting-started/recorder",
    "guides/approvals",
    "guides/debug-view",
    "guides/forks",
]
needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="The examples use curl.")


def find_code_block(language: str, substring: str) -> str:
    text = "".join((ROOT / "docs" / f"{page}.md").read_text() for page in PAGES)
    blocks = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    [code] = (block for block in blocks if substring in block)
    return str(code)


def build_environment(owner: ApiClient) -> dict[str, str]:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return {"PATH": path, "DO_NOT_TRACK": "true", **build_client_environment(owner)}


def run_shell_block(owner: ApiClient, substring: str) -> str:
    command = ["sh", "-e", "-c", find_code_block("sh", substring)]
    return subprocess.check_output(command, env=build_environment(owner), text=True, timeout=60)


def run_with_auto_approval(server: AppHarness, code: str) -> None:
    exports = find_code_block("sh", "export OTEL_BSP").replace("http://127.0.0.1:4318", server.url)
    variables = {"PATH": os.defpath, "AGENT_KEY": server.create_client("agent").key}
    command = ["sh", "-c", f'{exports}exec "$0" -c "$1"', sys.executable, code]
    with subprocess.Popen(command, env=variables, cwd=ROOT / "examples") as process:
        while process.poll() is None:
            for approval in server.owner.get("/approvals")["approvals"]:
                path = f"/approvals/{approval['id']}/decision"
                server.owner.call("POST", path, {"decision": "approve"})
            time.sleep(0.1)
    assert process.returncode == 0


def get_only_turn(owner: ApiClient) -> Any:
    [row] = owner.get_rows("conv_1")
    return owner.get_turn(row["id"], "conv_1")


@pytest.mark.parametrize(
    ("substring", "answer", "tool", "hit_count", "was_approved"),
    [
        ("recorder.model(", "Yes, within 14 days.", "lookup_order", 1, False),
        ("call.ask_approval()", "Refunded.", "issue_refund", 0, True),
        ("def cancel_order", "Cancelled.", "cancel_order", 0, False),
        ("except ToolRefused", "It is on its way.", "send_invoice", 0, False),
        ('ask_approval_async("refund"', "Your order is refunded.", "refund", 1, True),
    ],
)
def test_recorder_snippet_records_turn(
    server: AppHarness, substring: str, answer: str, tool: str, hit_count: int, was_approved: bool
) -> None:
    code = find_code_block("python", substring)
    example = (ROOT / "examples/approval_in_framework.py").read_text()
    run_with_auto_approval(server, example if code in example else code)  # one block is an excerpt
    turn = get_only_turn(server.owner)
    assert (turn["assistant_response"], turn["retrieval_count"]) == (answer, hit_count)
    [call] = turn["tool_calls"]
    assert (call["tool"], call["status"], bool(call["approval_id"])) == (tool, "ok", was_approved)


def test_webhook_snippet_answers_fork(
    server: AppHarness, receiver: MockReceiver, monkeypatch: pytest.MonkeyPatch
) -> None:
    owner = server.owner
    posted_turn = {"user_message": "Hi", "assistant_response": "Hello"}
    owner.call("POST", "/agents/support/conversations/conv/turns", posted_turn)
    settings = owner.call("PATCH", "/agents/support/settings", {"webhook_url": receiver.url})
    variables = {**build_client_environment(owner), "WEBHOOK_SECRET": settings["webhook_secret"]}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    example: dict[str, Any] = {}
    exec(find_code_block("python", "ForkWebhook("), example)
    with example["recorder"], TestClient(example["app"]) as app:
        receiver.reply = lambda call: MockReply(
            app.post("/turnlog", content=call.body, headers=call.headers).status_code
        )
        fork = owner.call("POST", f"{build_conversation_path('conv')}/fork")["conversation"]["id"]
        sent_message = owner.call(
            "POST", f"{build_conversation_path(fork)}/messages", {"text": "Again?"}
        )
        answer = wait_until(
            lambda: owner.get_turn(sent_message["turn_id"], fork)["assistant_response"]
        )
    assert answer == "Your agent's answer, given 2 earlier messages."


@needs_curl
def test_curl_snippet_posts_turn(server: AppHarness) -> None:
    run_shell_block(server.owner, "conv_1/turns")
    turn = get_only_turn(server.owner)
    assert (turn["id"], turn["tokens_used"], turn["retrieval_count"]) == ("turn_1", 912, 1)


@needs_curl
def test_gate_and_fork_commands_succeed(server: AppHarness) -> None:
    owner = server.owner
    with run_demo(server.url, owner.key, server.create_client("agent").key):
        assert "lookup_order" in run_shell_block(owner, "tail conv_returns")
        assert '"requires_approval":true' in run_shell_block(owner, "requires_approval")
        assert "succeeded" in run_shell_block(owner, "FORK=")
