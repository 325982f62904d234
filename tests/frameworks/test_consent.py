"""No route, command or page runs a framework agent's unguarded refund tool without consent."""

import subprocess

import pytest

from tests.cli.test_replay import start_replay_process
from tests.frameworks.harness import ANSWER, QUESTION
from tests.frameworks.test_guarded_tools import (
    bench,  # noqa: F401
    run_on_langgraph,
    run_on_openai_agents,
    run_on_pydantic_ai,
)
from tests.support.client import build_conversation_path
from tests.support.policy_agent import REPLAYS_PATH, wait_for_replay
from tests.support.receiver import run_receiver
from tests.support.what_if import connect_webhook


class RefundAgent:
    """An agent whose only stored turn defines the refund tool, but does not call it."""

    def __init__(self, bench, webhook, framework):  # noqa: F811
        self.bench, self.webhook, self.framework, self.refunds = bench, webhook, framework, []
        self.run(ANSWER)
        connect_webhook(bench.product.owner, webhook, self.answer)

    def answer(self, message):
        self.run(("refund", {"order": "A-1"}), ANSWER)

    def run(self, *replies):
        def refund(order: str) -> str:
            """Refund an order."""
            self.refunds.append(order)
            return "Refunded."

        self.bench.set_replies(*replies)
        self.framework(self.bench, refund)


@pytest.fixture
def agent(bench, request):  # noqa: F811
    with run_receiver() as webhook:
        yield RefundAgent(bench, webhook, getattr(request, "param", run_on_langgraph))


@pytest.mark.parametrize("agent", [run_on_langgraph, run_on_pydantic_ai], indirect=True)
def test_routes_require_consent(server, agent):
    owner = server.owner
    fork = owner.call("POST", f"{build_conversation_path('conv')}/fork")["conversation"]
    requests = [
        (f"{build_conversation_path(fork['id'])}/messages", {"text": QUESTION}),
        (REPLAYS_PATH, {"filter": {}}),
        (REPLAYS_PATH, {"cases": [{"input": "Refund A-1"}]}),
    ]

    def assert_refused(reason):
        for path, body in requests:
            response = owner.request("POST", path, json=body)
            assert response.status_code == 409
            assert response.json()["unguarded_tools"] == [{"tool": "refund", "reason": reason}]

    assert_refused("unknown")
    assert agent.webhook.calls == []

    body = {"cases": [{"input": "Refund A-1"}], "allow_unguarded_tools": True}
    replay = wait_for_replay(owner, owner.call("POST", REPLAYS_PATH, body)["replay"]["id"])
    assert replay["cases"][0]["after"]["unguarded_tools_run"] == ["refund"]
    assert_refused("unguarded")
    assert agent.refunds == ["A-1"]


@pytest.mark.parametrize("agent", [run_on_openai_agents], indirect=True)
def test_replay_stops_after_discovering_unguarded_tool(server, agent):
    """This instrumentation records no tool definitions for the Chat Completions API."""
    body = {"cases": [{"input": "Refund A-1"}] * 3, "concurrency": 1}
    replay = wait_for_replay(
        server.owner, server.owner.call("POST", REPLAYS_PATH, body)["replay"]["id"]
    )
    assert agent.refunds == ["A-1"]
    assert [case["status"] for case in replay["cases"][1:]] == ["error", "error"]
    assert "may run for real: refund" in replay["cases"][1]["error"]


def test_command_without_terminal_requires_yes(server, agent, tmp_path):
    (file := tmp_path / "cases.jsonl").write_text(
        '{"input": "Refund A-1", "checks": {"not_contains": ["sorry"]}}'
    )
    with start_replay_process(server, file, stdin=subprocess.DEVNULL) as process:
        output = process.communicate(timeout=60)[0]
    assert (process.returncode, agent.webhook.calls) == (1, [])
    assert "may run for real: refund" in output
    assert "--yes" in output

    with start_replay_process(server, file, "--yes", stdin=subprocess.DEVNULL) as process:
        output = process.communicate(timeout=60)[0]
    assert agent.refunds == ["A-1"]
    assert "refund is not guarded, and ran for real in 1 of 1 cases" in output
