"""DynamoDB behaviour that moto lacks: unprocessed items, throttling and stale reads."""

import random
import time
from typing import Any

import pytest
from botocore.exceptions import ClientError, ReadTimeoutError

from tests.aws.support.lambdas import LambdaHarness
from tests.support.client import PROTOBUF_HEADERS, build_conversation_path
from tests.support.product import TABLE
from tests.support.spans import build_simple_turn, encode_request
from turnlog.errors import Unavailable
from turnlog.storage.aws_clients import get_aws_client
from turnlog.storage.table import ABSENT_VERSION, Item, KeyRange, VersionConflict, Write


def _build_writes(count: int, size: int = 10, expires_at: int | None = None) -> list[Write]:
    data = random.Random(1).randbytes(size)
    return [Write(("p", f"{number:04}"), Item(data, 1, expires_at)) for number in range(count)]


def _build_client_error(code: str, **more: Any) -> ClientError:
    return ClientError({"Error": {"Code": code}, **more}, "any")


def _inject_error(monkeypatch: pytest.MonkeyPatch, call: str, error: Exception) -> None:
    def fail(**_: Any) -> None:
        raise error

    monkeypatch.setattr(get_aws_client("dynamodb"), call, fail)


def test_unprocessed_batch_items_are_retried(
    lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    client, table = get_aws_client("dynamodb"), lambdas.deployment.store.table
    write, get = client.batch_write_item, client.batch_get_item

    def write_some(**call: Any) -> Any:
        requested = call["RequestItems"][TABLE]
        assert len(requested) <= 25
        write(RequestItems={TABLE: requested[:7]})
        return {"UnprocessedItems": {TABLE: requested[7:]} if requested[7:] else {}}

    def get_some(**call: Any) -> Any:
        requested = call["RequestItems"][TABLE]["Keys"]
        assert len(requested) <= 100
        unprocessed = {TABLE: {"Keys": requested[30:]}} if requested[30:] else {}
        return get(RequestItems={TABLE: {"Keys": requested[:30]}}) | {
            "UnprocessedKeys": unprocessed
        }

    monkeypatch.setattr(client, "batch_write_item", write_some)
    monkeypatch.setattr(client, "batch_get_item", get_some)
    writes = _build_writes(130)
    table.commit([], writes)
    assert table.get_many([w.key for w in writes] * 2) == {w.key: w.item for w in writes}


def test_batch_without_progress_is_not_acknowledged(
    lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    with monkeypatch.context() as outage:
        outage.setattr(
            get_aws_client("dynamodb"),
            "batch_write_item",
            lambda **call: {"UnprocessedItems": call["RequestItems"]},
        )
        body = encode_request(build_simple_turn().spans)
        response = lambdas.owner.request(
            "POST", "/v1/traces", content=body, headers=PROTOBUF_HEADERS
        )
    assert response.status_code == 503
    assert lambdas.owner.request("GET", build_conversation_path("conv")).status_code == 404


def test_range_is_read_past_one_megabyte_page(lambdas: LambdaHarness) -> None:
    table, writes = lambdas.deployment.store.table, _build_writes(50, 30_000)
    table.commit([], writes)
    sort_keys = [write.key[1] for write in writes]
    assert [sort for sort, _ in table.query(KeyRange("p"), 0, 45)] == sort_keys[:45]
    assert [sort for sort, _ in table.query(KeyRange("p"), 0, 99, descending=True)] == sort_keys[
        ::-1
    ]
    assert table.count(KeyRange("p", sort_keys[0], sort_keys[-1]), 0) == 48


def test_undeleted_expired_items_do_not_shorten_page(lambdas: LambdaHarness) -> None:
    table = lambdas.deployment.store.table
    table.commit([], _build_writes(20, expires_at=100) + _build_writes(30)[20:])
    assert [sort for sort, _ in table.query(KeyRange("p"), 200, 3)] == ["0020", "0021", "0022"]


def test_expired_item_without_blob_is_treated_as_absent(lambdas: LambdaHarness) -> None:
    store, (write,) = lambdas.deployment.store, _build_writes(1, 100_000, int(time.time()) - 5)
    store.table.commit([write])
    assert len(lambdas.list_object_keys("blobs/")) == 1
    lambdas.deployment.files.delete_directory("blobs")
    assert store.get(write.key, bytes) is None


@pytest.mark.parametrize(
    ("reason", "raised"),
    [
        ("ConditionalCheckFailed", VersionConflict),
        ("TransactionConflict", VersionConflict),
        ("ThrottlingError", Unavailable),
    ],
)
def test_cancelled_transaction_is_classified_by_reason(
    lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch, reason: str, raised: type[Exception]
) -> None:
    reasons = [{"Code": "None"}, {"Code": reason}]
    error = _build_client_error("TransactionCanceledException", CancellationReasons=reasons)
    _inject_error(monkeypatch, "transact_write_items", error)
    with pytest.raises(raised):
        lambdas.deployment.store.table.commit(_build_writes(2))


@pytest.mark.parametrize(
    ("code", "repeats", "raised"),
    [
        ("ConditionalCheckFailedException", 0, VersionConflict),
        ("TransactionConflictException", 0, VersionConflict),
        # The conflict may be with its own first attempt, so the work must not be repeated.
        ("ConditionalCheckFailedException", 1, Unavailable),
        ("ThrottlingException", 0, Unavailable),
    ],
)
def test_rejected_single_write_is_classified_by_code(
    lambdas: LambdaHarness,
    monkeypatch: pytest.MonkeyPatch,
    code: str,
    repeats: int,
    raised: type[Exception],
) -> None:
    _inject_error(
        monkeypatch,
        "put_item",
        _build_client_error(code, ResponseMetadata={"RetryAttempts": repeats}),
    )
    with pytest.raises(raised):
        lambdas.deployment.store.table.commit([Write(("p", "s"), Item(b"x", 1), ABSENT_VERSION)])


def test_eventually_consistent_miss_is_retried_consistently(
    lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    client, store = get_aws_client("dynamodb"), lambdas.deployment.store
    store.table.commit(writes := _build_writes(1))
    get = client.batch_get_item

    def get_from_stale_replica(**call: Any) -> Any:
        return get(**call) if call["RequestItems"][TABLE]["ConsistentRead"] else {"Responses": {}}

    monkeypatch.setattr(client, "batch_get_item", get_from_stale_replica)
    assert list(store.with_eventual_consistency().get_packed([writes[0].key])) == [writes[0].key]


@pytest.mark.parametrize("call", ["batch_get_item", "batch_write_item", "transact_write_items"])
@pytest.mark.parametrize(
    "error",
    [
        _build_client_error("ProvisionedThroughputExceededException"),
        ReadTimeoutError(endpoint_url="table"),
    ],
    ids=["throttled", "timed out"],
)
def test_failing_table_is_a_503_and_retry_succeeds(
    lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch, call: str, error: Exception
) -> None:
    body = encode_request(build_simple_turn().spans)
    with monkeypatch.context() as outage:
        _inject_error(outage, call, error)
        response = lambdas.owner.request(
            "POST", "/v1/traces", content=body, headers=PROTOBUF_HEADERS
        )
    assert response.status_code == 503
    # A read fails in the authorizer first, and there the gateway adds the header.
    assert call == "batch_get_item" or response.headers["Retry-After"] == "1"
    lambdas.owner.send_spans(body)
    assert [row["tokens_used"] for row in lambdas.owner.get_rows()] == [1100]
