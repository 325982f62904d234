"""Evaluators on a running server, from the command line and through MCP."""

import asyncio
import json
from typing import Any

import pytest
from mcp import Client as McpClient
from typer.testing import CliRunner

from tests.support.evaluators import (
    EVALUATORS,
    get_evaluator,
    list_score_values,
    put_rule,
    send_answer,
)
from tests.support.product import AppHarness
from tests.support.waiting import wait_until
from turnlog.cli.client import Client
from turnlog.cli.main import app
from turnlog.cli.mcp_server import build_server


def test_run_result_is_listed_and_deleted(
    server: AppHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("TURNLOG_URL", server.url)
    monkeypatch.setenv("TURNLOG_KEY", server.owner.key)
    send_answer(server, "Hello", minute=0), send_answer(server, "Bye", minute=1)
    put_rule(server, "greets", {"contains": ["hello"]})
    server.owner.call("POST", f"{EVALUATORS}/greets/runs")
    wait_until(lambda: get_evaluator(server, "greets")["pending"] == 0)

    row = CliRunner().invoke(app, ["evaluators", "support"]).stdout.splitlines()[1]
    assert row.split() == ["greets", "rule", "turn", "2/2", "0.50", "0", "-", "-", "-"]

    async def call_tool() -> Any:
        async with McpClient(build_server(Client())) as client:
            result: Any = await client.call_tool("list_evaluators", {"agent_id": "support"})
            return json.loads(result.content[0].text)

    (listed,) = asyncio.run(call_tool())["evaluators"]
    assert listed["coverage"] == {"scored": 2, "total": 2, "mean": 0.5}
    assert "checks" not in listed

    server.owner.call("DELETE", f"{EVALUATORS}/greets")
    wait_until(lambda: list_score_values(server, "greets") == [None, None])
