"""Reads a moto table's stream, which has one shard."""

from typing import Any

import boto3


class TableStream:
    def __init__(self, table: str) -> None:
        self._streams = boto3.client("dynamodbstreams")
        arn = boto3.client("dynamodb").describe_table(TableName=table)["Table"]["LatestStreamArn"]
        (shard,) = self._streams.describe_stream(StreamArn=arn)["StreamDescription"]["Shards"]
        self._shard_iterator = self._streams.get_shard_iterator(
            StreamArn=arn, ShardId=shard["ShardId"], ShardIteratorType="TRIM_HORIZON"
        )["ShardIterator"]

    def read_changed_keys(self) -> list[Any]:
        """Return the keys that changed since the last call."""
        keys = []
        while True:
            page = self._streams.get_records(ShardIterator=self._shard_iterator, Limit=1000)
            if not page["Records"]:
                return keys
            keys += [record["dynamodb"]["Keys"] for record in page["Records"]]
            self._shard_iterator = page["NextShardIterator"]
