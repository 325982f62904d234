"""Search and stats, from the command line and through MCP."""

import asyncio
import json
import re
from pathlib import Path
from typing import Any

import pytest
from mcp import Client as McpClient
from typer.testing import CliRunner

from tests.support.product import AppHarness
from tests.support.scores import post_scores
from tests.support.spans import build_simple_turn
from turnlog.cli.client import Client
from turnlog.cli.main import app
from turnlog.cli.mcp_server import build_server


@pytest.fixture(autouse=True)
def _turns(server: AppHarness, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TURNLOG_URL", server.url)
    monkeypatch.setenv("TURNLOG_KEY", server.owner.key)
    for number, plan in enumerate(["free", "pro", "pro"]):
        labels = {"metadata": {"plan": plan, "password": "Otter4471x"}}
        answer = f"Within {number}0 days.\x1b[2J"
        server.owner.send_spans(
            build_simple_turn(f"c{number}", number, answer=answer, attributes=labels).spans
        )


def run_command(*arguments: str) -> Any:
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_search_prints_matches_and_writes_table(tmp_path: Path) -> None:
    stdout = run_command("search", "support", "20 DAYS", "--in", "answer", "--since", "1d").stdout
    assert "answer: Within 20 days." in stdout
    assert ("1 of 1 turns." in stdout, "\x1b" in stdout) == (True, False)
    assert "0 of 0 turns." in run_command("search", "support", "--since", "1h").stdout
    page = json.loads(
        run_command("search", "support", "--meta", "plan=pro", "--limit", "1", "--json").stdout
    )
    assert (page["total"], [row["conversation_id"] for row in page["turns"]]) == (2, ["c2"])

    run_command("search", "support", "--meta", "plan=pro", "-o", str(tmp_path / "pro.jsonl"))
    lines = (tmp_path / "pro.jsonl").read_text().splitlines()
    assert [json.loads(line)["conversation_id"] for line in lines] == ["c1", "c2"]
    assert run_command("search", "support", "-o", str(tmp_path / "pro.xls")).exit_code == 2
    assert run_command("search", "support", "--meta", "plan").exit_code == 2


def test_stats_prints_line_for_each_group() -> None:
    _, line, _, more = run_command(
        "stats", "support", "--group-by", "meta.plan", "--limit", "1"
    ).stdout.splitlines()
    assert (line.split()[:2], line.split()[-1]) == (["pro", "2"], "0.70¢")
    assert more.startswith("1 more")


def test_mcp_searches_and_counts_without_secrets() -> None:
    async def ask() -> None:
        async with McpClient(build_server(Client())) as client:

            async def call(tool: str, **arguments: Any) -> Any:
                result: Any = await client.call_tool(tool, {"agent_id": "support", **arguments})
                assert "Otter4471x" not in result.content[0].text
                return json.loads(result.content[0].text)

            filters = {"meta.plan": ["pro"], "scrub": "false"}
            matches = await call("search_turns", text="10 days", since="1d", filters=filters)
            assert [row["match"]["field"] for row in matches["turns"]] == ["answer"]
            table = await call("get_stats", group_by="meta.plan,meta.password", filters=filters)
            assert table["columns"][:3] == ["meta.plan", "meta.password", "turns"]
            assert [row[:3] for row in table["rows"]] == [["pro", "[redacted]", 2]]

    asyncio.run(ask())


def post_quality_scores(server: AppHarness) -> None:
    entries = [
        {"conversation_id": row["conversation_id"], "turn_id": row["id"], **score}
        for value, row in enumerate(server.owner.get("/agents/support/turns")["turns"])
        for score in (
            {"name": "quality", "value": value / 4},
            {"name": "tone\x1b[2J", "label": "warm\x1b[2J", "comment": "Polite."},
        )
    ]
    post_scores(server.owner, *entries)


def test_commands_print_scores(server: AppHarness) -> None:
    post_quality_scores(server)
    options = ("--min-score", "quality=0.25", "--score", "quality", "--verdict", "none")
    found = run_command("search", "support", *options, "--sort", "score.quality", "--ascending")
    assert re.findall(r"quality=([\d.]+)", found.stdout) == ["0.25", "0.5"]
    stats = run_command("stats", "support", "--max-score", "quality=0.25").stdout
    assert ("SCORE.QUALITY" in stats, "0.125 (n=2)" in stats) == (True, True)
    names = run_command("scores", "support").stdout
    assert names.splitlines()[1].split() == ["quality", "numeric", "3", "0.25", "0", "0.5", "-"]
    shown = run_command("show", "c0", "0").stdout
    assert ("  quality  0.5  (" in shown, "comment Polite." in shown) == (True, True)
    for stdout in (found.stdout, stats, names, shown):
        assert ("\\u001b" in stdout, "\x1b" in stdout) == (True, False)
    assert run_command("search", "support", "--min-score", "quality").exit_code == 2


def test_show_and_mcp_print_evaluator_scores(server: AppHarness) -> None:
    definition = {"type": "rule", "checks": {"contains": ["kind regards"]}}
    server.owner.call("PUT", "/agents/support/evaluators/polite", definition)
    server.owner.send_spans(build_simple_turn("graded").spans)
    assert "  polite  0  (rule evaluator)\n    reason  " in run_command("show", "graded").stdout

    async def get_turn() -> Any:
        async with McpClient(build_server(Client())) as client:
            result: Any = await client.call_tool(
                "get_turn", {"conversation_id": "graded", "turn": 0}
            )
            return json.loads(result.content[0].text)

    (evaluation,) = asyncio.run(get_turn())["evaluations"]
    assert (evaluation["name"], evaluation["value"]) == ("polite", 0)


def test_mcp_returns_scores(server: AppHarness) -> None:
    post_quality_scores(server)

    async def call_tools() -> None:
        async with McpClient(build_server(Client())) as client:

            async def call_tool(tool: str, **arguments: Any) -> Any:
                result: Any = await client.call_tool(tool, {"agent_id": "support", **arguments})
                return json.loads(result.content[0].text)

            filters = {"min_score.quality": 0.25}
            found = await call_tool("search_turns", filters=filters, sort="score.quality")
            assert [row["score_values"]["quality"] for row in found["turns"]] == [0.5, 0.25]
            table = await call_tool("get_stats", group_by="time", interval="minute")
            column = table["columns"].index("scores")
            assert [row[column]["quality"]["mean"] for row in table["rows"]] == [0.5, 0.25, 0]
            assert (await call_tool("list_scores"))["scores"][0]["name"] == "quality"

    asyncio.run(call_tools())
