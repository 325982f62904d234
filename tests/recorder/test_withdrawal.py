"""An agent that stops waiting withdraws its approval request."""

import asyncio
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

from tests.recorder.test_approvals import (
    CONVERSATION_ID,
    get_only_turn,
    request_refund,
    wait_for_pending_approval,
)
from tests.support.process import build_client_environment
from turnlog.recorder import Decision, Recorder


def wait_for_withdrawal(server) -> Any:
    [approval] = server.owner.get("/approvals", status="withdrawn")["approvals"]
    assert server.owner.get("/approvals")["approvals"] == []
    return approval


async def request_refund_async(recorder: Recorder, timeout: float | None = None) -> Decision:
    async with recorder.turn(CONVERSATION_ID, "Refund me"), recorder.tool("refund") as call:
        return await call.ask_approval_async(timeout=timeout)


@pytest.mark.parametrize("is_async", [False, True])
def test_timeout_withdraws_approval(server, recorder: Recorder, is_async: bool) -> None:
    decision = (
        asyncio.run(request_refund_async(recorder, 0.05))
        if is_async
        else request_refund(recorder, timeout=0.05)
    )

    assert decision == Decision("unavailable", "Nobody decided in time.")
    turn = get_only_turn(server)
    assert (turn["status"], turn["tool_error_count"]) == ("succeeded", 0)
    [call] = turn["tool_calls"]
    assert (call["status"], call["approval_id"]) == ("withdrawn", wait_for_withdrawal(server)["id"])


def test_cancelled_task_withdraws(server, recorder: Recorder) -> None:
    async def run() -> None:
        task = asyncio.create_task(request_refund_async(recorder))
        await asyncio.to_thread(wait_for_pending_approval, server)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(run())
    assert wait_for_withdrawal(server)["reason"] == "The agent's run was cancelled."


def test_closing_recorder_withdraws(server, recorder: Recorder) -> None:
    with ThreadPoolExecutor() as threads:
        run = threads.submit(request_refund, recorder)
        wait_for_pending_approval(server)
        recorder.close()
        assert run.result().status == "unavailable"
    assert wait_for_withdrawal(server)["tool"] == "refund"


@pytest.mark.parametrize(
    ("start", "reason"),
    [
        ("ask()", "The agent was interrupted."),
        (
            "threading.Thread(target=ask, daemon=True).start(); time.sleep(60)",
            "The agent shut down.",
        ),
    ],
)
def test_ctrl_c_withdraws(server, start: str, reason: str) -> None:
    program = f"""
import signal, threading, time
from turnlog.recorder import Recorder
signal.signal(signal.SIGINT, signal.default_int_handler)
recorder = Recorder("support")
def ask():
    with recorder.turn("conv", "Refund me"), recorder.tool("refund") as call:
        call.ask_approval()
{start}
"""
    environment = build_client_environment(server.create_client("agent")) | {
        "TURNLOG_URL": server.url
    }
    with subprocess.Popen([sys.executable, "-c", program], env=environment) as agent:
        # Gives the agent time to read the response to its request.
        server.owner.get(f"/approvals/{wait_for_pending_approval(server)['id']}", wait=0.5)
        agent.send_signal(signal.SIGINT)
    assert wait_for_withdrawal(server)["reason"] == reason


def test_call_that_timed_out_cannot_be_approved(server, recorder: Recorder) -> None:
    request_refund(recorder, timeout=0.05)
    approval_id = get_only_turn(server)["tool_calls"][0]["approval_id"]
    path, approve = f"/approvals/{approval_id}/decision", {"decision": "approve"}
    assert server.owner.request("POST", path, json=approve).status_code == 409
