"""Reads a store's entire contents as bytes, to search for residual text."""

import sqlite3
import subprocess
import tempfile
from contextlib import closing, suppress

import boto3
import duckdb

from tests.support.product import BUCKET, TABLE, AppHarness
from turnlog.storage import zstd


def read_stored_bytes(product: AppHarness) -> bytes:
    """Return all items and files, decompressed, plus SQLite's raw files with their free pages."""
    if (product.data_directory / "turnlog.db").exists():
        with closing(sqlite3.connect(product.data_directory / "turnlog.db")) as database:
            items = [data for (data,) in database.execute("SELECT data FROM items")]
        items += [path.read_bytes() for path in product.data_directory.rglob("*.parquet")]
        # Read by another process: closing a file here would drop the server's locks on it.
        files = [path for path in product.data_directory.rglob("*") if path.is_file()]
        items.append(subprocess.check_output(["cat", *files]))
    else:
        table = boto3.resource("dynamodb").Table(TABLE)
        items = [bytes(item["d"]) for item in table.scan()["Items"] if "d" in item]
        items += [
            blob.get()["Body"].read() for blob in boto3.resource("s3").Bucket(BUCKET).objects.all()
        ]
    return b"".join(map(_decompress_item, items))


def _decompress_item(item: bytes) -> bytes:
    if item.startswith(b"PAR1"):
        with tempfile.NamedTemporaryFile() as file, duckdb.connect() as database:
            file.write(item)
            file.flush()
            return repr(database.execute("FROM read_parquet(?)", [file.name]).fetchall()).encode()
    if item.startswith(zstd.ZSTD_MAGIC):
        return zstd.decompress(item)
    # A long turn's chunk is compressed inside its record. Only a chain's first needs no dictionary.
    with suppress(Exception):
        return item + zstd.decompress(item[item.index(zstd.ZSTD_MAGIC) :])
    return item
