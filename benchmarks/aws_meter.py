"""Counts the capacity that DynamoDB would bill for a client's calls. The emulators miscount it."""

import threading
from collections import Counter
from math import ceil
from typing import Any, NamedTuple

_WRITE_UNIT_BYTES, _READ_UNIT_BYTES = 1024, 4096
_STORED_OVERHEAD_BYTES = 100

Key = tuple[str, str]


class _StoredItem(NamedTuple):
    size: int = 0
    index_key: Key | None = None

    @property
    def stored_bytes(self) -> int:
        """The secondary index stores a full copy of each item in it."""
        return self.size and (self.size + _STORED_OVERHEAD_BYTES) * (2 if self.index_key else 1)


class Meter:
    def __init__(self, *clients: Any) -> None:
        self._items: dict[Key, _StoredItem] = {}
        self._indexed: dict[Key | None, int] = {}
        self._lock = threading.Lock()
        self.objects: dict[str, int] = {}  # the size of each in the bucket
        self.changed: list[Key] = []  # as the table's stream would name them
        self.reset()
        for client in clients:
            client.meta.events.register("provide-client-params", self._record_request)
            client.meta.events.register("after-call", self._record_response)

    def reset(self) -> None:
        """Reset the counters, but keep the known items."""
        self.calls: Counter[str] = Counter()
        self.write_units = self.read_units = 0.0
        self.table_bytes = self.bucket_bytes = 0  # net growth

    def _record_request(self, params: Any, context: dict[str, Any], **_: Any) -> None:
        context["metered"] = dict(params)

    def _record_response(self, parsed: Any, model: Any, context: dict[str, Any], **_: Any) -> None:
        assert "Error" not in parsed, parsed
        with self._lock:
            self.calls[model.name] += 1
            self._count_call(model.name, context["metered"], parsed)

    def _count_call(self, call: str, parameters: Any, response: Any) -> None:
        match call:
            case "TransactWriteItems":
                for action in parameters["TransactItems"]:
                    self._count_write(*action.values(), times=2)
            case "BatchWriteItem":
                (requests,) = parameters["RequestItems"].values()
                for request in requests:
                    self._count_write(*request.values(), times=1)
            case "PutItem" | "DeleteItem":
                self._count_write(parameters, times=1)
            case "BatchGetItem":
                (request,) = parameters["RequestItems"].values()
                for key in request["Keys"]:
                    self._count_read(self._get_item(key).size, request)
            case "Query":
                self._count_query(parameters, response)
            case "PutObject":
                self._record_object(parameters["Key"], len(parameters["Body"]))
            case "DeleteObjects":
                for entry in parameters["Delete"]["Objects"]:
                    self._record_object(entry["Key"], 0)

    def _record_object(self, name: str, size: int) -> None:
        self.bucket_bytes += size - self.objects.get(name, 0)
        self.objects[name] = size

    def _get_item(self, item: Any) -> _StoredItem:
        return self._items.get(_get_key(item), _StoredItem())

    def _count_write(self, request: Any, times: int) -> None:
        item = request.get("Item") or request["Key"]
        old, new = self._get_item(item), _StoredItem()
        if "Item" in request:
            new = _StoredItem(
                _compute_item_size(item),
                (item["ipk"]["S"], item["isk"]["S"]) if "ipk" in item else None,
            )
        self._items[_get_key(item)], self._indexed[new.index_key] = new, new.size
        self.changed.append(_get_key(item))
        self.table_bytes += new.stored_bytes - old.stored_bytes
        units = _count_units(max(old.size, new.size), _WRITE_UNIT_BYTES)
        # An entry that moves in the index is deleted there, and written again.
        index_writes = len({old.index_key, new.index_key} - {None})
        self.write_units += units * (times + index_writes)

    def _count_query(self, parameters: Any, response: Any) -> None:
        """A query is billed on entire items, regardless of projection or `COUNT`."""
        values = parameters["ExpressionAttributeValues"]
        partition = values[":p"]["S"]
        if parameters.get("Select") == "COUNT":
            low, high = (partition, values[":low"]["S"]), (partition, values[":high"]["S"])
            size = sum(
                stored_item.size for key, stored_item in self._items.items() if low <= key <= high
            )
        elif "IndexName" in parameters:
            size = sum(self._indexed[partition, item["isk"]["S"]] for item in response["Items"])
        else:
            size = sum(self._items[partition, item["sk"]["S"]].size for item in response["Items"])
        self._count_read(size, parameters)

    def _count_read(self, size: int, parameters: Any) -> None:
        self.read_units += _count_units(size, _READ_UNIT_BYTES) / (
            1 if parameters.get("ConsistentRead") else 2
        )


def _get_key(item: Any) -> Key:
    return item["pk"]["S"], item["sk"]["S"]


def _count_units(size: int, unit: int) -> int:
    return max(1, ceil(size / unit))


def _compute_item_size(item: Any) -> int:
    size = 0
    for name, typed in item.items():
        ((kind, value),) = typed.items()
        if kind == "N":
            size += len(name) + ceil(len(value) / 2) + 1
        else:
            size += len(name) + len(value.encode() if kind == "S" else value)
    return size
