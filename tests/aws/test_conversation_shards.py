"""Changing the number of conversation shards loses no conversation."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support.product import AppHarness, run_in_process
from tests.support.spans import build_simple_turn
from turnlog.services.analytics import rebuild
from turnlog.services.common.job_types import Job
from turnlog.services.job_handlers import run_job


@pytest.fixture
def aws(tmp_path: Path) -> Iterator[AppHarness]:
    with run_in_process("dynamodb", tmp_path) as created:
        yield created


def send_conversations(product: AppHarness, names: dict[str, int]) -> None:
    turns = [build_simple_turn(name, minute) for name, minute in names.items()]
    product.owner.send_spans([span for turn in turns for span in turn.spans])


def test_all_conversations_are_listed_as_shard_count_changes(aws: AppHarness) -> None:
    sent: list[str] = []
    for shards in (8, 32, 8):
        aws.deployment.settings.conversation_shards = shards
        names = [f"c{len(sent) + number}" for number in range(12)]
        send_conversations(aws, {name: int(name[1:]) for name in names})
        sent += names
        listed = aws.owner.get_all_pages("/agents/support/conversations", "conversations", limit=7)
        assert [item["id"] for item in listed] == sent[::-1]
    partitions, _ = aws.deployment.store.table.list_index_partitions(None)
    assert len([name for name in partitions if "#C#" in name]) > 8
    aws.owner.call("POST", "/agents/support/index/rebuild")
    aws.deployment.feed.is_paused = True
    aws.run_jobs()
    assert aws.owner.get("/agents/support/turns")["total"] == len(sent)


def test_rebuild_includes_conversation_that_moves_behind_its_cursor(
    aws: AppHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(rebuild, "_MAX_TURNS_PER_STEP", 3)
    aws.deployment.feed.is_paused = True
    send_conversations(aws, {f"c{number}": number for number in range(6)})
    for minute in range(10, 15):
        send_conversations(aws, {"long": minute})
    aws.advance_clock(600)
    aws.owner.call("POST", "/agents/support/index/rebuild")
    run_job(aws.deployment, Job("acme", "rebuild_index", "support"))
    send_conversations(aws, {"c0": 30})
    aws.run_jobs()
    assert aws.owner.get("/agents/support/turns")["total"] == 12
