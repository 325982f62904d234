"""Saves and restores an entire store as one file, for either backend."""

import gzip
from pathlib import Path

import boto3
import msgspec

from tests.support.product import BUCKET, TABLE

FILE_NAMES = {"sqlite": "turnlog.db.gz", "dynamodb": "items-and-objects.msgpack.gz"}


def save_snapshot(store: str, data: Path, directory: Path) -> None:
    if store == "sqlite":
        content = (data / "turnlog.db").read_bytes()
    else:
        pages = boto3.client("dynamodb").get_paginator("scan").paginate(TableName=TABLE)
        objects = boto3.resource("s3").Bucket(BUCKET).objects.all()
        content = msgspec.msgpack.encode(
            {
                "items": [item for page in pages for item in page["Items"]],
                "objects": {entry.key: entry.get()["Body"].read() for entry in objects},
            }
        )
    (directory / FILE_NAMES[store]).write_bytes(gzip.compress(content))


def restore_sqlite(snapshot: Path, data: Path) -> None:
    (data / "turnlog.db").write_bytes(gzip.decompress(snapshot.read_bytes()))
    (data / "encryption.key").write_bytes(bytes(32))


def restore_dynamodb(snapshot: Path) -> None:
    """Restore `snapshot` into the emulator that boto3 is configured for."""
    content = msgspec.msgpack.decode(gzip.decompress(snapshot.read_bytes()))
    table, bucket = boto3.client("dynamodb"), boto3.client("s3")
    for item in content["items"]:
        table.put_item(TableName=TABLE, Item=item)
    for name, body in content["objects"].items():
        bucket.put_object(Bucket=BUCKET, Key=name, Body=body)
