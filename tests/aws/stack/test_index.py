"""The analytics index: the table's stream, the indexer, the query function and the worker."""

from typing import Any

from tests.aws.support.deployed import DeployedStack
from tests.support.client import ApiClient, build_conversation_path
from tests.support.spans import build_simple_turn
from tests.support.waiting import wait_until
from turnlog.services.common.storage_keys import encode_path_segment
from turnlog.storage.aws_clients import get_aws_client

AGENT_PATH = "/agents/support"
TIMEOUT_SECONDS = 240  # compaction waits for the schedule, which runs once a minute


def _count_indexed_turns(owner: ApiClient) -> int | None:
    """Return the number of indexed turns, or None while any is pending."""
    stats: Any = owner.get(f"{AGENT_PATH}/stats", group_by="time", tz="Europe/Oslo")
    return None if stats["pending"] else sum(group["turns"] for group in stats["groups"])


def _search_turn_ids(owner: ApiClient, text: str) -> list[str]:
    return sorted(turn["id"] for turn in owner.get(f"{AGENT_PATH}/turns", text=text)["turns"])


def test_turns_are_searched_counted_deleted_and_rebuilt(
    stack: DeployedStack, owner: ApiClient, tenant: str
) -> None:
    def list_text_files() -> set[str]:
        return set(
            stack.deployment.files.list_files(f"index/turns/tenant={encode_path_segment(tenant)}")
        )

    kept = build_simple_turn("kept", answer="Return it in 30 days.")
    deleted = build_simple_turn("doomed", answer="You have 30 days.")
    owner.send_spans([*kept.spans, *deleted.spans, *build_simple_turn("kept", minute=1).spans])
    wait_until(lambda: _count_indexed_turns(owner) == 3, TIMEOUT_SECONDS)
    assert _search_turn_ids(owner, "30 days") == sorted([kept.id, deleted.id])
    assert _search_turn_ids(stack.create_client("owner", "globex"), "30 days") == []

    files_before_deletion = list_text_files()
    owner.call("DELETE", build_conversation_path("doomed"))
    assert _search_turn_ids(owner, "30 days") == [kept.id]
    assert _count_indexed_turns(owner) == 2
    wait_until(lambda: not files_before_deletion <= list_text_files(), TIMEOUT_SECONDS)

    before = list_text_files()
    owner.call("POST", f"{AGENT_PATH}/index/rebuild")
    wait_until(lambda: _count_indexed_turns(owner) == 2, TIMEOUT_SECONDS)
    assert before.isdisjoint(list_text_files())
    assert _search_turn_ids(owner, "30 days") == [kept.id]


def test_search_repairs_lost_file(stack: DeployedStack, owner: ApiClient, tenant: str) -> None:
    trace, files = build_simple_turn(answer="Return it in 30 days."), stack.deployment.files
    owner.send_spans(trace.spans)
    wait_until(lambda: _count_indexed_turns(owner) == 1, TIMEOUT_SECONDS)
    files.delete(files.list_files(f"index/turns/tenant={encode_path_segment(tenant)}"))
    wait_until(lambda: _search_turn_ids(owner, "30 days") == [trace.id], TIMEOUT_SECONDS)


def test_glue_table_is_created(stack: DeployedStack) -> None:
    glue = get_aws_client("glue")
    (database,) = glue.get_databases()["DatabaseList"]
    table = glue.get_table(DatabaseName=database["Name"], Name="turns")["Table"]
    assert table["Parameters"]["storage.location.template"] == (
        "s3://turnlog-files/index/turns/tenant=${tenant}/agent=${agent}/day=${day}/"
    )
