"""The functions' IAM policies allow erasing archives and detecting a missing object."""

import random

from tests.aws.support.deployed import DeployedStack
from tests.support.client import ApiClient, build_agent_path, build_conversation_path
from tests.support.spans import build_simple_turn
from tests.support.waiting import wait_until
from turnlog.services.conversations.archive_erasure import build_archive_path
from turnlog.services.turn_store.placeholder_spans import MISSING_TEXT


def test_deletion_erases_archive(stack: DeployedStack, owner: ApiClient, tenant: str) -> None:
    owner.send_spans(build_simple_turn().spans)
    fork = owner.call("POST", f"{build_conversation_path('conv')}/fork")["conversation"]["id"]
    owner.call("POST", f"{build_agent_path(fork)}/turns", {"user_message": "Hi"})
    owner.call("PUT", "/destinations/vault", {"type": "archive"})
    for name in ("conv", fork):
        owner.call("POST", f"{build_agent_path(name)}/execution-trace/push")
    wait_until(lambda: len(owner.get("/deliveries", status="delivered")["deliveries"]) == 2)
    files, prefix = stack.deployment.files, build_archive_path(tenant, "vault", "support")
    owner.call("DELETE", build_conversation_path(fork))
    assert len(files.list_directories(prefix)) == 2
    owner.call("DELETE", build_conversation_path("conv"), erase_archives=True)
    assert files.list_directories(prefix) == []


def test_turn_opens_with_missing_blob(stack: DeployedStack, owner: ApiClient) -> None:
    files, trace = stack.deployment.files, build_simple_turn()
    trace.add_tool_call(result=random.Random(1).randbytes(60_000).hex())
    others = files.list_directories("blobs")
    owner.send_spans(trace.spans)
    for prefix in set(files.list_directories("blobs")) - set(others):
        files.delete_directory(prefix)
    assert owner.get_turn(trace.id)["user_message"] == MISSING_TEXT
