"""The recorder sends user feedback on a turn."""

import pytest

from turnlog.recorder import Recorder


def test_feedback_joins_its_turn_during_it_or_after(server, recorder: Recorder) -> None:
    with recorder.turn("conv", "Hello") as turn:
        turn.feedback(True)
    assert server.owner.get_rows()[0]["feedback"] == "up"
    recorder.feedback(turn.id, False, "Too slow")
    assert recorder.flush()
    stored = server.owner.get_turn(turn.id)
    assert (stored["feedback"], len(stored["steps"])) == ("down", 1)
    assert [(s["value"], s["comment"]) for s in stored["scores"]] == [(1, None), (0, "Too slow")]


def test_invalid_feedback_is_logged_and_never_raises(
    recorder: Recorder, caplog: pytest.LogCaptureFixture
) -> None:
    recorder.feedback("not an id", 1)
    assert "Feedback was dropped" in caplog.text
