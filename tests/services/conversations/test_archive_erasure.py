"""Deleting a conversation can erase its archive copies too."""

import json
from typing import Any

import boto3
import pytest

from tests.support.client import ApiClient, build_agent_path, build_conversation_path
from tests.support.product import BUCKET, AppHarness
from tests.support.spans import TraceBuilder, build_simple_turn
from turnlog.errors import Unavailable

EMAIL = "maria@example.com"


def list_archived_messages(product: AppHarness) -> list[str]:
    """Return the user message of each archived turn."""
    if (product.data_directory / "turnlog.db").exists():
        files = [path.read_bytes() for path in product.data_directory.glob("archive/**/*.json")]
    else:
        result = boto3.resource("s3").Bucket(BUCKET).objects.filter(Prefix="archive/")
        files = [item.get()["Body"].read() for item in result]
    return sorted(str(turn["user_message"]) for file in files for turn in json.loads(file)["turns"])


def push_conversation(
    product: AppHarness, conversation_id: str, to: str, client: ApiClient | None = None
) -> None:
    client = client or product.owner
    client.call("PUT", f"/destinations/{to}", {"type": "archive"})
    client.call(
        "POST", f"{build_agent_path(conversation_id)}/execution-trace/push", {"destination": to}
    )
    product.run_jobs()


def create_archived_fork(product: AppHarness, source: str) -> str:
    fork = product.owner.call("POST", f"{build_conversation_path(source)}/fork")["conversation"][
        "id"
    ]
    product.owner.call("POST", f"{build_agent_path(fork)}/turns", {"user_message": "in a fork"})
    push_conversation(product, fork, "vault")
    return str(fork)


def erase_conversation(product: AppHarness, conversation_id: str) -> int:
    path = f"{build_conversation_path(conversation_id)}?erase_archives=true"
    return product.owner.request("DELETE", path).status_code


def test_erasure_deletes_only_copies_of_that_conversation(product: AppHarness) -> None:
    owner, other_tenant = product.owner, product.create_client("owner", "globex")
    owner.send_spans(build_simple_turn(EMAIL, question="mine").spans)
    owner.send_spans(build_simple_turn(f"{EMAIL}.au", question="kept").spans)
    other_tenant.send_spans(build_simple_turn(EMAIL, question="theirs").spans)
    (
        push_conversation(product, EMAIL, "Old Box"),
        push_conversation(product, EMAIL, "vault", other_tenant),
    )
    owner.call("DELETE", "/destinations/Old Box")
    owner.call("PUT", "/guardrails", {"pii": True})
    push_conversation(product, EMAIL, "vault"), push_conversation(product, f"{EMAIL}.au", "vault")
    create_archived_fork(product, EMAIL)
    earlier = create_archived_fork(product, EMAIL)
    create_archived_fork(product, earlier)
    owner.call("DELETE", build_conversation_path(earlier))
    owner.call("PUT", "/guardrails", {"pii": False})
    assert list_archived_messages(product) == [*["in a fork"] * 3, "kept", "mine", "mine", "theirs"]

    assert erase_conversation(product, EMAIL) == 204
    assert list_archived_messages(product) == ["kept", "theirs"]
    assert "archive.erase" in [entry["action"] for entry in owner.get("/audit")["entries"]]


def test_copies_are_kept_by_default_and_erasable_after_expiry(product: AppHarness) -> None:
    product.owner.send_spans(build_simple_turn(question="mine").spans)
    push_conversation(product, "conv", "vault"), create_archived_fork(product, "conv")
    product.owner.call("DELETE", build_conversation_path("conv"))
    product.advance_clock(days=40)
    assert list_archived_messages(product) == ["in a fork", "mine"]
    assert (
        erase_conversation(product, "conv"),
        list_archived_messages(product),
        erase_conversation(product, "conv"),
    ) == (204, [], 404)


def test_copy_archived_before_conversation_id_was_known_is_erased(product: AppHarness) -> None:
    product.owner.call("PUT", "/destinations/vault", {"type": "archive", "scheduled": True})
    trace = TraceBuilder()
    product.owner.send_spans([trace.add_model_call()])
    product.advance_clock(61), product.run_jobs()
    product.owner.send_spans([trace.add_agent()])
    assert len(list_archived_messages(product)) == 1
    assert (erase_conversation(product, "conv"), list_archived_messages(product)) == (204, [])


def test_job_completes_interrupted_erasure(
    product: AppHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    def fail(*_: Any) -> None:
        raise Unavailable("The files cannot be listed.")

    product.owner.send_spans(build_simple_turn().spans)
    push_conversation(product, "conv", "vault"), create_archived_fork(product, "conv")
    with monkeypatch.context() as outage:
        outage.setattr(product.deployment.files, "list_directories", fail)
        assert erase_conversation(product, "conv") == 503
    product.advance_clock(20), product.run_jobs()
    assert list_archived_messages(product) == []


def test_in_flight_delivery_leaves_no_copy(
    product: AppHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    write = product.deployment.files.write

    def erase_then_write(*arguments: Any) -> None:
        assert erase_conversation(product, "conv") == 204
        write(*arguments)

    product.owner.send_spans(build_simple_turn().spans)
    monkeypatch.setattr(product.deployment.files, "write", erase_then_write)
    push_conversation(product, "conv", "vault")
    assert list_archived_messages(product) == []
