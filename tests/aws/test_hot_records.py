"""No single item is read by every request of a tenant, and no read is stale."""

from collections import Counter
from typing import Any

from tests.aws.support.lambdas import LambdaHarness
from tests.support.product import TABLE
from tests.support.spans import build_simple_turn
from turnlog.services.common import storage_keys
from turnlog.storage.aws_clients import get_aws_client


def test_reads_are_spread_across_partitions(lambdas: LambdaHarness) -> None:
    reads: Counter[str] = Counter()

    def count_reads(params: Any, **_: Any) -> None:
        if lambdas.running == "ingest":
            reads.update(key["pk"]["S"] for key in params["RequestItems"][TABLE]["Keys"])

    get_aws_client("dynamodb").meta.events.register(
        "provide-client-params.*.BatchGetItem", count_reads
    )
    for number in range(40):
        lambdas.owner.send_spans(build_simple_turn(f"c{number}").spans)
    assert reads[storage_keys.get_policy_key("acme")[0]] <= 8
    assert max(reads.values()) < 20


def test_policy_change_applies_to_next_request(lambdas: LambdaHarness) -> None:
    def send(conversation: str, minute: int) -> None:
        lambdas.owner.send_spans(
            build_simple_turn(conversation, minute, question="password=Otter4471x").spans
        )

    for minute in range(12):
        send("before", minute)
    lambdas.owner.call("PUT", "/guardrails", {"mask_at_ingest": True})
    for minute in range(12):
        send("after", minute)
    assert "Otter4471x" in str(lambdas.owner.get_rows("before"))
    assert "Otter4471x" not in str(lambdas.owner.get_rows("after"))
