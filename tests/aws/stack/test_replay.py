"""A replay through the gateway, its queue and its worker."""

import json
from pathlib import Path
from types import SimpleNamespace

from tests.support.client import ApiClient
from tests.support.incidents import send_traces
from tests.support.policy_agent import PolicyAgent, build_policy_turn
from tests.support.process import run_turnlog
from tests.support.receiver import MockReceiver
from tests.support.spans import TraceBuilder
from tests.support.waiting import wait_until


def test_saved_cases_fail_before_fix_and_pass_after_it(
    owner: ApiClient, receiver: MockReceiver, tmp_path: Path
) -> None:
    agent = PolicyAgent(SimpleNamespace(owner=owner, create_client=lambda role: owner), receiver)
    send_traces(
        owner, [build_policy_turn(TraceBuilder(f"c{n}", n), is_fixed=False) for n in range(3)]
    )
    wait_until(lambda: owner.get("/agents/support/turns")["total"] == 3, 180)
    file = tmp_path / "cases.jsonl"
    saving = ("cases", "support", "--document", "returns-2023.pdf", "--followed", "--output", file)
    assert run_turnlog(*saving, client=owner).returncode == 0

    statuses = []
    for agent.is_fixed in (False, True):
        result = run_turnlog("replay", file, "--agent", "support", "--json", client=owner)
        cases = json.loads(result.stdout)["cases"]
        statuses.append((result.returncode, [case["status"] for case in cases]))

    assert statuses == [(1, ["failed"] * 3), (0, ["passed"] * 3)]
    assert owner.get("/agents/support/stats")["groups"][0]["turns"] == 3
