"""The command line and the MCP server, against a real server."""

import asyncio
import gzip
import json
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

import mcp
import pytest
from google.protobuf.json_format import MessageToDict

from benchmarks import workload
from tests.support.client import ApiClient
from tests.support.process import TURNLOG, build_client_environment, run_turnlog
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver, MockReply
from tests.support.spans import BASE_NS, TraceBuilder, build_simple_turn, encode_request
from tests.support.trace_files import read_traces


def build_otlp_json(trace: TraceBuilder, **options: Any) -> str:
    spans = [
        MessageToDict(span, use_integers_for_enums=True)
        | {
            "traceId": span.trace_id.hex(),
            "spanId": span.span_id.hex(),
            "parentSpanId": span.parent_span_id.hex(),
        }
        for span in trace.spans
    ]
    return json.dumps(
        {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}, ensure_ascii=False, **options
    )


@pytest.fixture
def owner(server: AppHarness) -> ApiClient:
    for body in workload.encode_batches(workload.generate_conversation(3, "conv", 14, BASE_NS)):
        server.owner.send_spans(body)
    return server.owner


def get_output(*arguments: object, client: ApiClient) -> str:
    result = run_turnlog(*arguments, client=client)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_log_show_tail_and_explain_lead_to_wrong_chunk(owner: ApiClient) -> None:
    rows = owner.get_rows()
    assert json.loads(get_output("log", "conv", "--json", client=owner)) == {"turns": rows}
    table = get_output("log", "conv", "--sort", "latency_ms", "--limit", 1, client=owner)
    assert table.splitlines()[1].split()[:5] == ["11", "succeeded", "1840", "612", "1228"]
    assert "search_web accounts for 3.30¢" in table
    assert "0.91  returns-policy.pdf chunk 4" in get_output("show", "conv", 11, client=owner)
    streamed = [
        json.loads(line)
        for line in get_output("tail", "conv", rows[11]["id"], "--json", client=owner).splitlines()
    ]
    assert [event["event"] for event in streamed] == ["step"] * 5 + ["turn"]
    explanation = get_output("explain", "conv", 11, client=owner)
    assert "returns-policy.pdf chunk 4" in explanation
    assert "Written by rules" in explanation


def test_tail_follows_new_turns(owner: ApiClient) -> None:
    with subprocess.Popen(
        [TURNLOG, "tail", "conv"],
        env=build_client_environment(owner),
        stdout=subprocess.PIPE,
        text=True,
    ) as tail:
        try:
            headings = (line for line in tail.stdout if line.startswith("Turn"))
            assert next(headings).startswith("Turn 13 succeeded")
            owner.send_spans(
                build_simple_turn(minute=60, question="a new one").spans, workload.AGENT
            )
            assert next(headings).endswith("a new one\n")
        finally:
            tail.kill()


@pytest.mark.parametrize("form", ["json", "otlp"])
def test_export_import_is_idempotent(
    server: AppHarness, owner: ApiClient, tmp_path: Path, form: str
) -> None:
    file, other = tmp_path / "export", server.create_client("owner", "globex")
    get_output("export", "conv", "--format", form, "--output", file, client=owner)
    assert get_output("import", file, file, client=other) == "Imported 140 spans of 14 traces.\n"
    assert other.get_rows() == owner.get_rows()


def test_push_reports_delivery_status(owner: ApiClient, receiver: MockReceiver) -> None:
    owner.call("PUT", "/destinations/main", {"type": "otlp", "url": receiver.url})
    assert "delivered, 14 turns (70 spans)" in get_output("push", "conv", client=owner)
    receiver.set_replies(MockReply(400, b"not here"))
    failed = run_turnlog("push", "conv", client=owner)
    assert (failed.returncode, failed.stderr) == (
        1,
        "turnlog: The push failed. The destination answered 400: not here\n",
    )


def test_import_is_independent_of_file_encoding() -> None:
    first, second = build_simple_turn(question="Où est 你好?"), build_simple_turn(minute=1)
    lines = f"{build_otlp_json(first)}\n{build_otlp_json(second)}\n"
    pretty = f"{build_otlp_json(first, indent=2)}\n{build_otlp_json(second, indent=2)}"
    encodings = [
        *(
            text.encode(codec)
            for text in (lines, pretty)
            for codec in ("utf-8", "utf-8-sig", "utf-16")
        ),
        lines.replace("\n", "\r\n\r\n").encode(),
        f"\n{lines}".encode(),
        f'[{build_otlp_json(first)}, {build_otlp_json(second)}]\n{{"resourceLogs": []}}'.encode(),
        gzip.compress(lines.encode()),
        gzip.compress(encode_request(first.spans + second.spans)),
    ]
    expected = [span.SerializeToString() for span in first.spans + second.spans]
    for contents in map(read_traces, encodings):
        assert ([span.encoded for span in contents.spans], contents.problems) == (expected, [])


def test_invalid_line_is_reported_and_others_are_imported(
    server: AppHarness, tmp_path: Path
) -> None:
    file = tmp_path / "traces.jsonl"
    file.write_text(
        "\n".join(
            [
                build_otlp_json(build_simple_turn()),
                build_otlp_json(build_simple_turn())[:200],
                build_otlp_json(build_simple_turn()),
            ]
        )
    )
    result = run_turnlog("import", file, client=server.owner)
    assert (result.returncode, len(server.owner.get_rows())) == (1, 2)
    assert result.stderr.startswith(f"turnlog: {file}: line 2: not valid JSON")


def test_error_output_is_one_line(server: AppHarness, tmp_path: Path) -> None:
    (tmp_path / "notes.txt").write_text("Dear all,\nthis is no trace.\n")
    with socket.socket() as unbound_socket:
        unbound_socket.bind(("127.0.0.1", 0))
        port = unbound_socket.getsockname()[1]
        failures = {
            "Is it running?": run_turnlog(
                "log", "conv", client=server.owner, TURNLOG_URL=f"http://127.0.0.1:{port}"
            ),
            "refused TURNLOG_KEY": run_turnlog(
                "log", "conv", client=server.owner, TURNLOG_KEY="tlk_wrong"
            ),
            "Set TURNLOG_KEY": run_turnlog("show", "conv"),
            "No such conversation": run_turnlog("export", "absent", client=server.owner),
            "neither OTLP traces nor": run_turnlog(
                "import", tmp_path / "notes.txt", client=server.owner
            ),
            "No such file": run_turnlog("import", tmp_path / "absent", client=server.owner),
            "Cannot listen": run_turnlog(
                "serve", "--data", tmp_path / "other", "--port", server.http.base_url.port
            ),
            "TURNLOG_RETENTION_DAYS": run_turnlog(
                "serve", "--data", tmp_path, TURNLOG_RETENTION_DAYS="soon"
            ),
        }
    for expected_text, result in failures.items():
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1), (
            expected_text
        )
        assert expected_text in result.stderr
    assert run_turnlog("log").returncode == 2


def test_control_characters_do_not_reach_terminal(server: AppHarness) -> None:
    text = "\x1b]0;title\x07\x9b2J\u202e[bold]"
    trace = build_simple_turn(question=text, answer=text)
    trace.add_tool_call(text, arguments=text, error=text)
    server.owner.send_spans(trace.spans)
    for command in (["log"], ["show"], ["show", "--json"], ["tail", trace.id], ["explain"]):
        stdout = get_output(command[0], "conv", *command[1:], client=server.owner)
        assert "[bold]" in stdout
        assert not set(stdout) & set("\x1b\x07\x9b\u202e")


def test_keys_are_managed_while_server_runs(server: AppHarness) -> None:
    options = ("--tenant", "new", "--data", server.data_directory)
    key = run_turnlog("keys", "create", "--role", "member", *options).stdout
    client = ApiClient(server.http, key.removesuffix("\n"))
    assert client.get("/me") == {"tenant": "new", "role": "member"}
    (listed,) = json.loads(run_turnlog("keys", "list", "--json", *options).stdout)["keys"]
    assert run_turnlog("keys", "revoke", listed["id"], *options).returncode == 0
    assert client.request("GET", "/me").status_code == 401


def test_help_loads_none_of_heavy_libraries() -> None:
    code = "import sys, turnlog.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"fastapi", "pydantic", "httpx2", "rich", "mcp", "google.protobuf"} & set(loaded)


def test_mcp_client_finds_slow_turn_and_its_chunk(owner: ApiClient) -> None:
    leaky = build_simple_turn(minute=60, question="It is Otter4471x, try that")
    leaky.add_tool_call(arguments={"password": "Otter4471x"}, result="long " * 100_000)
    owner.send_spans(leaky.spans, workload.AGENT)

    async def debug() -> None:
        launch = mcp.StdioServerParameters(
            command=TURNLOG, args=["mcp"], env=build_client_environment(owner)
        )
        async with mcp.Client(launch) as client:

            async def call(tool: str, **arguments: Any) -> Any:
                text = (await client.call_tool(tool, arguments)).content[0].text
                assert "Otter4471x" not in text
                assert len(text) <= 24_000
                return json.loads(text)

            assert all(
                tool.annotations.read_only_hint for tool in (await client.list_tools()).tools
            )
            agent_id = (await call("list_agents"))["agents"][0]["id"]
            options = {
                "conversation_id": (await call("list_conversations", agent_id=agent_id))[
                    "conversations"
                ][0]["id"]
            }
            slow = next(
                f
                for f in (await call("get_findings", **options))["findings"]
                if f["kind"] == "slow_prep"
            )
            sources = await call("get_sources", **options, turn=slow["turn_index"])
            assert sources["passages"]
            assert all(len(passage["from"]) <= 1 for passage in sources["passages"])
            hit = (await call("get_turn", **options, turn=slow["turn_index"]))["retrievals"][0]
            assert (slow["turn_index"], hit["documentName"], hit["chunkIndex"]) == (
                11,
                "returns-policy.pdf",
                4,
            )
            result = await call(
                "search_turns", agent_id=agent_id, document=hit["documentName"], chunk=4
            )
            assert [row["id"] for row in result["turns"]] == [slow["turn_id"]]
            assert (await call("list_turns", **options))["turns"][-1][
                "user_message"
            ] == "It is [redacted], try that"
            assert (await call("get_turn", **options, turn=leaky.id))["tool_calls"][0][
                "output"
            ].startswith("long long")
            assert (await client.call_tool("get_explanation", {**options, "turn": 0})).is_error

    asyncio.run(debug())


def test_export_round_trips_prices_and_unnamed_tool(server: AppHarness, tmp_path: Path) -> None:
    trace, other, file = (
        TraceBuilder(),
        server.create_client("owner", "globex"),
        tmp_path / "trace.json",
    )
    unrecorded = {"role": "assistant", "parts": [{"type": "tool_call", "name": "search"}]}
    trace.add_model_call(10, 90, attributes={"gen_ai.output.messages": [unrecorded]})
    trace.add_model_call(), trace.add_span("", 700, 750, {"gen_ai.operation.name": "execute_tool"})
    server.owner.send_spans([*trace.spans, trace.add_agent()])
    prices = {"tools": {"search": {"price_cents": 5}}}
    server.owner.call("PATCH", "/agents/support/settings", prices)
    get_output("export", "conv", "--output", file, client=server.owner)
    get_output("import", file, client=other)
    assert other.get_rows() == server.owner.get_rows()
