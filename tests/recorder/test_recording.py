import asyncio
import multiprocessing
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import pytest
from opentelemetry.sdk.trace import TracerProvider

from tests.support.waiting import wait_until
from turnlog.recorder import Hit, Recorder, ToolType

TYPES: list[ToolType] = [
    "code_execution",
    "api_call",
    "knowledge_search",
    "connector_action",
    "mcp",
    "subagent",
]
HIT = Hit("Within 30 days.", "returns.pdf", "doc_71", 4, 0.91, {"tag": "policy-2024"})


def get_only_turn(server, conversation: str = "conv") -> Any:
    [row] = server.owner.get_rows(conversation)
    return server.owner.get_turn(row["id"], conversation)


def record_sync(recorder: Recorder) -> None:
    with recorder.turn("conv", "Can I return it?", user_id="u1") as turn:
        with recorder.retrieval("returns") as search:
            search.hits = [HIT]
        for index, kind in enumerate(TYPES):
            with recorder.tool(f"tool_{index}", {"n": index}, type=kind) as call:
                call.output = {"done": kind}
        with recorder.model("gpt-4o", "Can I return it?") as model:
            model.output, model.input_tokens, model.output_tokens = "Yes.", 1000, 100
        turn.output = "Yes."


async def record_async(recorder: Recorder) -> None:
    async with recorder.turn("conv", "Can I return it?", user_id="u1") as turn:
        async with recorder.retrieval("returns") as search:
            search.hits = [HIT]
        for index, kind in enumerate(TYPES):
            async with recorder.tool(f"tool_{index}", {"n": index}, type=kind) as call:
                await asyncio.sleep(0)
                call.output = {"done": kind}
        async with recorder.model("gpt-4o", "Can I return it?") as model:
            model.output, model.input_tokens, model.output_tokens = "Yes.", 1000, 100
        turn.output = "Yes."


@pytest.mark.parametrize("style", ["sync", "async"])
def test_run_with_all_six_tool_types_reads_back_in_order(
    server, recorder: Recorder, style: str
) -> None:
    record_sync(recorder) if style == "sync" else asyncio.run(record_async(recorder))

    turn = get_only_turn(server)
    assert [(c["tool"], c["type"], c["input"], c["output"]) for c in turn["tool_calls"]] == [
        (f"tool_{n}", kind, {"n": n}, {"done": kind}) for n, kind in enumerate(TYPES)
    ]
    steps = turn["steps"]
    assert [step["kind"] for step in steps] == ["agent", "retrieval", *["tool"] * 6, "model"]
    assert {step["parent_id"] for step in steps[1:]} == {steps[0]["id"]}
    assert {
        (step["attributes"]["gen_ai.conversation.id"], step["attributes"]["turnlog.agent.id"])
        for step in steps
    } == {("conv", "support")}
    assert turn["retrievals"] == [
        {
            "source": "knowledge_base",
            "score": 0.91,
            "documentName": "returns.pdf",
            "chunkIndex": 4,
            "contentPreview": "Within 30 days.",
            "documentId": "doc_71",
            "metadata": {"tag": "policy-2024"},
            "distance": None,
            "url": None,
            "step_id": steps[1]["id"],
            "chunkId": None,
        }
    ]
    fields = ("status", "user_message", "assistant_response", "tokens_used", "cost_cents")
    assert [turn[name] for name in fields] == ["succeeded", "Can I return it?", "Yes.", 1100, 0.35]
    assert server.owner.get_conversation()["user_id"] == "u1"


def test_message_and_each_step_show_while_turn_runs(server, recorder: Recorder) -> None:
    with recorder.turn("conv", "Hello?"):
        wait_until(lambda: server.owner.get("/agents")["agents"])
        turn = get_only_turn(server)
        assert (turn["status"], turn["user_message"]) == ("running", "Hello?")
        with recorder.tool("lookup"):
            pass
        wait_until(lambda: get_only_turn(server)["tool_call_count"] == 1)
    assert [step["status"] for step in get_only_turn(server)["steps"]] == ["ok", "ok"]


def test_concurrent_turns_keep_their_own_steps(server, recorder: Recorder) -> None:
    async def record_one(name: str) -> None:
        async with recorder.turn(name, name), recorder.tool(name):
            await asyncio.sleep(0.01)

    async def record_three(prefix: str) -> None:
        await asyncio.gather(*(record_one(f"{prefix}/{n} é") for n in range(3)))

    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda prefix: asyncio.run(record_three(prefix)), "ab"))
    for name in (f"{prefix}/{n} é" for prefix in "ab" for n in range(3)):
        assert [call["tool"] for call in get_only_turn(server, name)["tool_calls"]] == [name]


def test_exception_fails_turn_and_reaches_agent(server, recorder: Recorder) -> None:
    with pytest.raises(OSError, match="no route"), recorder.turn("conv", "Hi"), recorder.tool("t"):
        raise OSError("no route \ud800")
    turn = get_only_turn(server)
    assert (turn["status"], turn["error"]) == ("failed", "no route \\ud800")
    assert turn["tool_calls"][0]["status"] == "error"


def test_tool_can_fail_without_failing_turn(server, recorder: Recorder) -> None:
    with recorder.turn("conv", "Hi"), recorder.tool("lookup") as call:
        call.error, call.cost_cents = "No such order", 2.5
    turn = get_only_turn(server)
    assert (turn["status"], turn["cost_cents"]) == ("succeeded", 2.5)
    assert turn["tool_calls"][0]["error"] == "No such order"


class Unprintable:
    def __str__(self) -> str:
        raise RuntimeError


@dataclass
class Parcel:
    due: date


def test_non_json_values_are_recorded_as_text(server, recorder: Recorder) -> None:
    cycle: list[object] = [1]
    cycle.append(cycle)
    deep: list[object] = []
    for _ in range(5000):
        deep = [deep]
    cases = [
        (cycle, [1, "<cycle>"]),
        ({"a": float("nan"), "b": [float("inf"), 2]}, {"a": "nan", "b": ["inf", 2]}),
        ({"half\ud83d": "é\udc00"}, {"half\\ud83d": "é\\udc00"}),
        ({(1, 2): b"\xff"}, {"(1, 2)": "b'\\xff'"}),
        (Unprintable(), "<unprintable Unprintable>"),
        ([Parcel(date(2026, 9, 8)), {3}], [{"due": "2026-09-08"}, [3]]),
        (10**5000, hex(10**5000)),
        ("42", "42"),
    ]
    with recorder.turn("conv", "Half an emoji: \ud83d"):
        for value in [*(value for value, _ in cases), deep]:
            with recorder.tool("echo") as call:
                call.output = value
    turn = get_only_turn(server)
    *outputs, truncated = (call["output"] for call in turn["tool_calls"])
    assert outputs == [expected for _, expected in cases]
    assert str(truncated) == "[" * 100 + "'<too deep>'" + "]" * 100
    assert turn["user_message"] == "Half an emoji: \\ud83d"


def test_turn_inside_web_request_starts_new_trace(server, recorder: Recorder) -> None:
    with TracerProvider().get_tracer("web").start_as_current_span("POST /chat"):
        for text in ("one", "two"):
            with recorder.turn("conv", text):
                pass
    rows = server.owner.get_rows()
    assert [(r["user_message"], r["status"]) for r in rows] == [
        ("one", "succeeded"),
        ("two", "succeeded"),
    ]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_worker_records_too(server, recorder: Recorder) -> None:
    def record_turn(text: str) -> None:
        with recorder.turn("conv", text):
            pass

    record_turn("parent")
    worker = multiprocessing.get_context("fork").Process(
        target=record_turn, args=["child"], daemon=True
    )
    worker.start()
    worker.join(60)
    assert [row["user_message"] for row in server.owner.get_rows()] == ["parent", "child"]


def test_importing_recorder_loads_no_server_code() -> None:
    program = "import sys, turnlog.recorder; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {name.split(".")[1] for name in loaded if name.startswith("turnlog.")} == {"recorder"}
    assert not {"fastapi", "pydantic", "msgspec", "boto3", "uvicorn", "sqlite3"} & set(loaded)


def test_both_distributions_have_one_version() -> None:
    root = Path(__file__).parents[2]
    server_version, recorder_version = (
        tomllib.loads((directory / "pyproject.toml").read_text())["project"]
        for directory in (root, root / "recorder")
    )
    assert recorder_version["version"] == server_version["version"]
