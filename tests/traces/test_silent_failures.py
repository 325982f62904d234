"""Errors that tools return as results, and repeated calls that are not loops."""

from typing import Any

import pytest

from tests.support.product import AppHarness
from tests.support.sourced_turns import ChatBuilder, list_findings

TEST_CALL = ("bash", {"command": "pytest"}, "1 failed")


@pytest.mark.parametrize(
    ("result", "is_error"),
    [
        ("Error: user not found", True),
        ("Fehler: unbekannt", True),
        ({"error": "no such order"}, True),
        ({"error": {"code": 404}, "status": 404}, True),
        ({"success": False, "message": "sold out"}, True),
        ("Error rates fell this week.", False),
        ({"error": None, "rows": []}, False),
        ({"error": 0.03}, False),
        ({"job": "build", "branch": "main", "error": "out of memory"}, False),
    ],
)
def test_returned_error_counts(local: AppHarness, result: Any, is_error: bool) -> None:
    trace = ChatBuilder(local).send_turn("Hi.", "Done.", [("look", {}, result)])
    turn = local.owner.get_turn(trace.id)
    [call] = turn["tool_calls"]
    assert (turn["status"], turn["tool_error_count"]) == ("succeeded", is_error)
    assert (call["output"], call["status"] == "error", bool(call["error"])) == (
        result,
        is_error,
        is_error,
    )
    assert [f[:2] for f in list_findings(local)] == [("tool_error", "warning")] * is_error
    assert local.owner.get("/agents/support/stats")["groups"][0]["tool_errors"] == is_error


def test_recovered_error_has_info_severity(local: AppHarness) -> None:
    conversation, failed_call = ChatBuilder(local), ("look", {"name": "Mai"}, "Error: not found")
    conversation.send_turn("Hi.", "Done.", [failed_call, ("look", {"name": "Mia"}, "found")])
    conversation.send_turn("Hi.", "Who?", [failed_call])
    assert [f[1] for f in list_findings(local)] == ["note", "warning"]
    conversation.send_turn("Mia.", "Done.", [("look", {"name": "Mia"}, "found")])
    assert list_findings(local)[1][1:] == (
        "note",
        "Turn 1 got an error from look, and got past it in turn 2.",
    )


@pytest.mark.parametrize(
    ("calls", "is_loop"),
    [
        ([TEST_CALL] * 3, True),
        ([TEST_CALL, ("bash", {"command": "ls"}, "a")] * 3, True),
        ([call for name in "abcd" for call in (TEST_CALL, ("edit", {"file": name}, "ok"))], False),
        ([("poll", {"job": "a"}, state) for state in ("queued", "running", "done")], False),
        (
            [
                call
                for name in "abc"
                for call in (("pay", {"to": "x"}, "Error: no"), ("think", {"of": name}, "ok"))
            ],
            True,
        ),
    ],
)
def test_loop_requires_lack_of_progress(local: AppHarness, calls: Any, is_loop: bool) -> None:
    ChatBuilder(local).send_turn("Fix it.", "Done.", calls)
    assert ("tool_loop" in [f[0] for f in list_findings(local)]) == is_loop
