"""Problems, from the command line and through MCP."""

import asyncio
import json
from typing import Any

import pytest
from mcp import Client as McpClient
from typer.testing import CliRunner

from tests.support.incidents import create_tool_outage
from tests.support.product import AppHarness
from turnlog.cli.client import Client
from turnlog.cli.main import app
from turnlog.cli.mcp_server import build_server


@pytest.fixture
def problem(server: AppHarness, monkeypatch: pytest.MonkeyPatch) -> Any:
    monkeypatch.setenv("TURNLOG_URL", server.url)
    monkeypatch.setenv("TURNLOG_KEY", server.owner.key)
    return create_tool_outage(server.owner)


def test_problem_is_listed_shown_and_resolved(problem: Any) -> None:
    def run(*arguments: str) -> str:
        return CliRunner().invoke(app, ["problems", "support", *arguments]).stdout

    assert run().startswith(f"{problem['title']}\n- {problem['id']}: open, since ")
    assert "No problems" in run("--tool", "lookup")
    assert "execute_tool track: 503 from node" in run(problem["id"], "--mark", "resolved")
    assert json.loads(run("--json"))["problems"][0]["status"] == "resolved"


def test_mcp_get_problem_identifies_failing_step(problem: Any) -> None:
    async def ask(tool: str, **arguments: str) -> Any:
        async with McpClient(build_server(Client())) as client:
            result: Any = await client.call_tool(tool, {"agent_id": "support", **arguments})
            return json.loads(result.content[0].text)

    assert asyncio.run(ask("list_problems"))["problems"][0]["id"] == problem["id"]
    detail = asyncio.run(ask("get_problem", problem_id=problem["id"]))
    assert detail["examples"][0]["at_fault"]["text"].startswith("503 from node")
