"""Import restores all data in an export, or reports the data that it skipped."""

import json
from pathlib import Path

import pytest

from tests.support.client import build_agent_path
from tests.support.process import run_turnlog
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_simple_turn
from turnlog.services.turn_store.writer import MAX_STEPS


def export_to_file(server: AppHarness, directory: Path) -> Path:
    file = directory / "trace.json"
    file.write_text(
        json.dumps(server.owner.get(f"{build_agent_path('conv')}/execution-trace/export"))
    )
    return file


@pytest.mark.parametrize(("steps", "truncated"), [(MAX_STEPS, False), (MAX_STEPS + 5, True)])
def test_turn_at_step_limit_keeps_steps_and_truncation_flag(
    server: AppHarness, tmp_path: Path, steps: int, truncated: bool
) -> None:
    trace, other = TraceBuilder(), server.create_client("owner", "globex")
    server.owner.send_spans([trace.add_span("step", 1, 2) for _ in range(steps)])
    server.owner.send_spans([trace.add_agent()])
    assert run_turnlog("import", export_to_file(server, tmp_path), client=other).returncode == 0
    for turn in (server.owner.get_turn(trace.id), other.get_turn(trace.id)):
        assert (len(turn["steps"]), turn["steps_truncated"]) == (MAX_STEPS + 1, truncated)


def test_unauthorized_settled_cost_is_reported_and_importable_later(
    server: AppHarness, tmp_path: Path
) -> None:
    server.owner.send_spans((trace := build_simple_turn()).spans)
    usage = {"event_id": "e", "conversation_id": "conv", "turn_id": trace.id, "cost_cents": 7}
    server.owner.call("POST", "/agents/support/usage-callback", usage)
    file, owner = export_to_file(server, tmp_path), server.create_client("owner", "globex")

    first = run_turnlog("import", file, client=server.create_client("developer", "globex"))
    assert (first.returncode, "settled cost of 1 turn was left out" in first.stderr) == (0, True)
    assert owner.get_rows()[0]["settled_cost_cents"] is None
    for _ in range(2):
        assert run_turnlog("import", file, client=owner).stderr == ""
        assert owner.get_rows()[0]["settled_cost_cents"] == 7
