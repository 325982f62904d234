"""The DynamoDB back end of `Table`. Large items store their data in S3, which is cheaper."""

import copy
import hashlib
import json
import logging
import string
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from itertools import batched
from typing import Any

from botocore.exceptions import ClientError
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from turnlog.errors import Unavailable
from turnlog.storage.aws_clients import get_aws_client, translate_aws_errors
from turnlog.storage.s3 import Bucket
from turnlog.storage.table import ABSENT_VERSION, Entry, Item, Key, KeyRange, VersionConflict, Write

INDEX_NAME = "by_index"
BLOBS_PREFIX = "blobs"

# 100 items of this size fit within the 4 MB transaction limit.
_MAX_INLINE_BYTES = 32 * 1024
# An agent's problems are rewritten often and contain turn text. A superseded blob remains until it
# expires, so index records are stored inline up to the item size limit of 400 KB.
_MAX_INLINE_INDEX_RECORD_BYTES = 384 * 1024
# Lambda functions without write access to turns write these partition kinds (`copy` contains
# guardrail rules). Their blobs have separate prefixes, so an IAM policy can allow only those.
_PREFIXED_KINDS = {"audit", "checks", "copy", "index", "tools"}
_BATCH_WRITE_LIMIT = 25
_BATCH_GET_LIMIT = 100
_CONFLICT_CODES = {"ConditionalCheckFailed", "TransactionConflict"}

_logger = logging.getLogger(__name__)


class DynamoTable:
    """A `Table` stored in DynamoDB.

    Item attributes: `pk` and `sk` (key), `ipk` and `isk` (index key), `v` (version), `ttl`, and
    either `d` (inline data) or `blob` (S3 object name).
    """

    shards = 8
    commit_limit = 100
    search_budget = 4000

    def __init__(self, name: str, bucket: Bucket, *, threads: int = 8) -> None:
        self._name, self._bucket = name, bucket
        self._client, self._is_consistent = get_aws_client("dynamodb"), True
        self._pool, self._blob_pool = ThreadPoolExecutor(threads), ThreadPoolExecutor(threads)

    def with_eventual_consistency(self) -> DynamoTable:
        table = copy.copy(self)
        table._is_consistent = False
        return table

    def get_many(self, keys: Sequence[Key]) -> dict[Key, Item]:
        items = self._get_many(keys, consistent=self._is_consistent)
        if not self._is_consistent:
            items |= self._get_many([key for key in keys if key not in items], consistent=True)
        return items

    def _get_many(self, keys: Sequence[Key], *, consistent: bool) -> dict[Key, Item]:
        raw_items: list[Any] = []

        def get(request: Any) -> Any:
            response = self._client.batch_get_item(RequestItems=request)
            raw_items.extend(response["Responses"].get(self._name, ()))
            return response.get("UnprocessedKeys")

        for batch in batched(map(_encode_key, dict.fromkeys(keys)), _BATCH_GET_LIMIT, strict=False):
            _retry_unprocessed(get, {self._name: {"Keys": batch, "ConsistentRead": consistent}})
        fetch = self._blob_pool.map if sum("blob" in raw for raw in raw_items) > 1 else map
        item_keys = [(raw["pk"]["S"], raw["sk"]["S"]) for raw in raw_items]
        return dict(zip(item_keys, fetch(self._decode_item, raw_items), strict=True))

    def _decode_item(self, raw: Any) -> Item:
        expires_at = int(raw["ttl"]["N"]) if "ttl" in raw else None
        # A blob is deleted days before TTL deletes the expired item that references it.
        is_blob_expired = "blob" in raw and expires_at is not None and expires_at <= time.time()
        data, version = None if is_blob_expired else self._load_data(raw), int(raw["v"]["N"])
        # Treat an item whose blob is missing as expired, so that it can be overwritten.
        return Item(b"", version, 0) if data is None else Item(data, version, expires_at)

    def query(
        self, key_range: KeyRange, now: float, limit: int, *, descending: bool = False
    ) -> list[Entry]:
        sort_attribute = "isk" if key_range.in_index else "sk"
        request: dict[str, Any] = self._build_range_request(key_range, now) | {
            "ScanIndexForward": not descending,
            "ProjectionExpression": f"{sort_attribute}, d, #blob",
            "Limit": limit,
        }
        request["ExpressionAttributeNames"]["#blob"] = "blob"
        entries: list[Entry] = []
        for page in self._iter_pages(request):
            for raw in page["Items"]:
                is_in_page = (
                    key_range.after < raw[sort_attribute]["S"] < key_range.before
                    and len(entries) < limit
                )
                if is_in_page and (data := self._load_data(raw)) is not None:
                    entries.append((raw[sort_attribute]["S"], data))
            if len(entries) == limit:
                break
            # The limit counts the expired items that the filter drops.
            request["Limit"] = min(request["Limit"] * 10, 10**6)
        return entries

    def count(self, key_range: KeyRange, now: float) -> int:
        request = self._build_range_request(key_range, now) | {"Select": "COUNT"}
        return sum(page["Count"] for page in self._iter_pages(request))

    def list_index_partitions(self, cursor: str | None) -> tuple[set[str], str | None]:
        start = {"ExclusiveStartKey": json.loads(cursor)} if cursor else {}
        with translate_aws_errors("The table"):
            page = self._client.scan(
                TableName=self._name, IndexName=INDEX_NAME, ProjectionExpression="ipk", **start
            )
        last_key = page.get("LastEvaluatedKey")
        return {raw["ipk"]["S"] for raw in page["Items"]}, json.dumps(
            last_key
        ) if last_key else None

    def _build_range_request(self, key_range: KeyRange, now: float) -> dict[str, Any]:
        partition, sort_attribute = ("ipk", "isk") if key_range.in_index else ("pk", "sk")
        # BETWEEN is inclusive, so use the closest possible keys inside the exclusive range.
        lower_bound, upper_bound = (
            f"{key_range.after} ",
            f"{key_range.before[:-1]}{chr(ord(key_range.before[-1]) - 1)}\uffff",
        )
        return {
            "TableName": self._name,
            **(
                {"IndexName": INDEX_NAME}
                if key_range.in_index
                else {"ConsistentRead": self._is_consistent}
            ),
            "KeyConditionExpression": (
                f"{partition} = :p AND {sort_attribute} BETWEEN :low AND :high"
            ),
            # DynamoDB deletes expired items up to days late.
            "FilterExpression": "attribute_not_exists(#ttl) OR #ttl > :now",
            "ExpressionAttributeNames": {"#ttl": "ttl"},
            "ExpressionAttributeValues": {
                ":p": {"S": key_range.partition},
                ":low": {"S": min(lower_bound, upper_bound)},
                ":high": {"S": upper_bound},
                ":now": {"N": str(int(now))},
            },
        }

    def _iter_pages(self, request: dict[str, Any]) -> Iterator[Any]:
        while True:
            with translate_aws_errors("The table"):
                page = self._client.query(**request)
            yield page
            if "LastEvaluatedKey" not in page:
                return
            request["ExclusiveStartKey"] = page["LastEvaluatedKey"]

    def commit(self, writes: Sequence[Write], immutable_writes: Sequence[Write] = ()) -> None:
        # Immutable items cost half as much outside the transaction.
        self._write_batches(
            [{"PutRequest": {"Item": self._encode_item(write)}} for write in immutable_writes]
        )
        if len(writes) == 1:
            self._write_single(writes[0])
        elif writes:
            self._write_transaction(writes)

    def _write_single(self, write: Write) -> None:
        """Apply `write` without a transaction, which would double its cost."""
        ((kind, request),) = self._build_action(write).items()
        with translate_aws_errors("The table"):
            try:
                (self._client.put_item if kind == "Put" else self._client.delete_item)(**request)
            except ClientError as error:
                code = error.response.get("Error", {}).get("Code", "")
                # After a botocore retry, the conflict may be with this write's first attempt.
                was_retried = error.response.get("ResponseMetadata", {}).get("RetryAttempts")
                if code.removesuffix("Exception") in _CONFLICT_CODES and not was_retried:
                    raise VersionConflict from error
                raise

    def _write_transaction(self, writes: Sequence[Write]) -> None:
        actions = [self._build_action(write) for write in writes]
        with translate_aws_errors("The table"):
            try:
                self._client.transact_write_items(TransactItems=actions)
            except ClientError as error:
                reasons: Any = error.response.get("CancellationReasons", ())
                if any(reason.get("Code") in _CONFLICT_CODES for reason in reasons):
                    raise VersionConflict from error
                raise

    def _build_action(self, write: Write) -> dict[str, Any]:
        action: dict[str, Any] = {"TableName": self._name}
        if write.expected_version == ABSENT_VERSION:
            action["ConditionExpression"] = "attribute_not_exists(pk)"
        elif write.expected_version is not None:
            action["ConditionExpression"] = "v = :v"
            action["ExpressionAttributeValues"] = {":v": {"N": str(write.expected_version)}}
        if write.item is None:
            return {"Delete": action | {"Key": _encode_key(write.key)}}
        return {"Put": action | {"Item": self._encode_item(write)}}

    def _encode_item(self, write: Write) -> dict[str, Any]:
        item = write.item
        assert item
        raw = _encode_key(write.key) | {"v": {"N": str(item.version)}}
        if item.expires_at:
            raw["ttl"] = {"N": str(item.expires_at)}
        if item.index:
            raw["ipk"], raw["isk"] = {"S": item.index[0]}, {"S": item.index[1]}
        # A blob is deleted at the time in its name, so items with no expiry stay inline.
        is_index_record = _get_partition_kind(write.key[0]) == "index"
        inline_limit = _MAX_INLINE_INDEX_RECORD_BYTES if is_index_record else _MAX_INLINE_BYTES
        if len(item.data) <= inline_limit or not item.expires_at:
            return raw | {"d": {"B": item.data}}
        digest = hashlib.sha256(item.data).hexdigest()[:32]
        name = f"{_get_blob_prefix(write.key[0])}/{digest}.{item.expires_at}"
        self._bucket.write(name, [item.data])
        return raw | {"blob": {"S": name}}

    def _load_data(self, raw: Any) -> bytes | None:
        data: bytes | None = raw["d"]["B"] if "d" in raw else self._bucket.read(raw["blob"]["S"])
        if data is None:
            _logger.warning("The bucket is missing %s", raw["blob"]["S"])
        return data

    def clear(self, partitions: Sequence[str], keep: str | None = None) -> None:
        self.map_reads(lambda partition: self._clear_partition(partition, keep), partitions)

    def _clear_partition(self, partition: str, keep: str | None) -> None:
        request = {
            "TableName": self._name,
            "ConsistentRead": True,
            "KeyConditionExpression": "pk = :p",
            "ProjectionExpression": "pk, sk",
            "ExpressionAttributeValues": {":p": {"S": partition}},
        }
        for page in self._iter_pages(request):
            keys = [key for key in page["Items"] if key["sk"]["S"] != keep]
            self._write_batches([{"DeleteRequest": {"Key": key}} for key in keys])
        self._bucket.delete_directory(_get_blob_prefix(partition))

    def _write_batches(self, requests: list[Any]) -> None:
        def write(request: Any) -> Any:
            return self._client.batch_write_item(RequestItems=request).get("UnprocessedItems")

        for batch in batched(requests, _BATCH_WRITE_LIMIT, strict=False):
            _retry_unprocessed(write, {self._name: batch})

    def purge(self, now: float) -> None:
        """Do nothing: DynamoDB's TTL and `aws.blob_expiry` remove expired data."""

    def lock_writes(self) -> AbstractContextManager[object]:
        return nullcontext()

    def map_reads[T, R](self, read: Callable[[T], R], arguments: Iterable[T]) -> list[R]:
        return list(self._pool.map(read, arguments))


def _encode_key(key: Key) -> dict[str, Any]:
    return {"pk": {"S": key[0]}, "sk": {"S": key[1]}}


def _get_partition_kind(partition: str) -> str:
    """Return the second field of a `tenant#kind#name` partition key, without a shard number."""
    return partition.partition("#")[2].partition("#")[0].rstrip(string.digits)


def _get_blob_prefix(partition: str) -> str:
    kind = _get_partition_kind(partition)
    prefix = f"{BLOBS_PREFIX}/{kind}" if kind in _PREFIXED_KINDS else BLOBS_PREFIX
    return f"{prefix}/{hashlib.sha256(partition.encode()).hexdigest()[:32]}"


def parse_blob_expiry(name: str) -> int | None:
    """Return the expiry time in the blob `name`, or None for a format 1 name without an expiry."""
    suffix = name.rpartition(".")[2]
    return int(suffix) if suffix.isdecimal() else None


def _retry_unprocessed(call: Callable[[Any], Any], request: Any) -> None:
    """Repeat `call` until `request` has no unprocessed items, which botocore does not retry."""
    for attempt in Retrying(
        retry=retry_if_exception_type(_ThrottledError),
        stop=stop_after_attempt(6),
        wait=wait_random_exponential(0.025, 1),
        reraise=True,
    ):
        with attempt, translate_aws_errors("The table"):
            # Responses are also truncated at 16 MB, so only a call with no progress is a failed
            # attempt.
            while request:
                request, previous_request = call(request), request
                if request and _count_request_items(request) >= _count_request_items(
                    previous_request
                ):
                    raise _ThrottledError("The table is throttled.")


def _count_request_items(request: Any) -> int:
    (table_request,) = request.values()
    return len(table_request["Keys"] if isinstance(table_request, dict) else table_request)


class _ThrottledError(Unavailable):
    pass
