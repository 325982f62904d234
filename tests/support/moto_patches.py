"""Patches that speed up moto's DynamoDB without changing its responses.

For rollback, moto copies the table and its stream per transaction item; the patch restores only the
transaction's items. For a query, moto sorts the whole table; the patch passes only the partition.
For each response attribute, moto tries many spellings of ten type names; the patch tries one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy, deepcopy
from typing import Any
from unittest import mock

from moto import mock_aws
from moto.core.serialize import ResponseSerializer
from moto.dynamodb.models import DynamoDBBackend
from moto.dynamodb.models.dynamo_type import DynamoType
from moto.dynamodb.models.table import Table

_transact, _query = DynamoDBBackend.transact_write_items, Table.query
_get_value = ResponseSerializer.get_value


def _transact_or_undo(backend: Any, items: list[dict[str, Any]]) -> None:
    actions = [action for item in items for action in item.values()]
    (table,) = {backend.get_table(action["TableName"]) for action in actions}
    key_items = (action.get("Item") or action["Key"] for action in actions)
    keys = [(DynamoType(entry["pk"]), DynamoType(entry["sk"])) for entry in key_items]
    before = [deepcopy(table.get_item(*key)) for key in keys]
    stream = table.stream_shard.items if table.stream_shard else []
    streamed = len(stream)
    try:
        with mock.patch.object(Table, "__deepcopy__", lambda same, _: same, create=True):
            _transact(backend, items)
    except Exception:
        for (partition, sort), item in zip(keys, before, strict=True):
            table.items[partition].pop(sort, None)
            if item:
                table.items[partition][sort] = item
        del stream[streamed:]
        raise


def _query_partition(table: Any, partition: DynamoType, *arguments: Any, **options: Any) -> Any:
    if arguments[6]:  # the name of the index
        items = [
            item
            for partition_items in table.items.values()
            for item in partition_items.values()
            if "ipk" in item.attrs and item.attrs["ipk"].value == partition.value
        ]
    else:
        items = list(table.items.get(partition, {}).values())
    view = copy(table)
    view.all_items = lambda: items
    return _query(view, partition, *arguments, **options)


def _get_exact_value(serializer: Any, value: Any, key: str, shape: Any) -> Any:
    parent = getattr(shape, "parent", None)
    if type(value) is dict and parent and parent.name == "AttributeValue":
        return value.get(key)
    return _get_value(serializer, value, key, shape)


@contextmanager
def patch_moto() -> Iterator[None]:
    with (
        mock.patch.object(DynamoDBBackend, "transact_write_items", _transact_or_undo),
        mock.patch.object(Table, "query", _query_partition),
        mock.patch.object(ResponseSerializer, "get_value", _get_exact_value),
    ):
        yield


def mock_aws_services(**config):
    """Return `mock_aws(config)` that keeps boto3's session, and so its parsed service models."""
    return mock_aws(config={"core": {"reset_boto3_session": False}, **config})
