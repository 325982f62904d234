"""Deletes the S3 objects of expired items.

A lifecycle rule applies one age to all objects, whereas each item has the retention period that was
configured when it was written.
"""

from msgspec import Struct

from turnlog.services.common.context import Deployment
from turnlog.storage.dynamodb import BLOBS_PREFIX, parse_blob_expiry
from turnlog.storage.s3 import Bucket

_PROGRESS_KEY = ("#install", "blob-expiry")
_SECONDS_PER_DAY = 86_400
_MAX_RUN_SECONDS = 240


class _ScanProgress(Struct):
    """The cursor of a bucket scan, which starts daily and can span many invocations."""

    started_at: float = 0
    after: str | None = None  # the last key scanned; None between scans
    longest_retention_days: float = 0  # for objects whose names state no expiry


def remove_expired_blobs(deployment: Deployment, bucket: Bucket) -> None:
    store = deployment.store
    now, progress = store.now(), store.get(_PROGRESS_KEY, _ScanProgress) or _ScanProgress()

    def save_progress() -> None:
        store.transact(lambda txn: txn.put(_PROGRESS_KEY, progress, None))

    retention_days = max(progress.longest_retention_days, deployment.settings.retention_days)
    progress.longest_retention_days = retention_days
    if progress.after is None and now - progress.started_at >= _SECONDS_PER_DAY:
        progress.started_at, progress.after = now, ""
    save_progress()
    while progress.after is not None and store.now() < now + _MAX_RUN_SECONDS:
        page = bucket.list_modified_times(BLOBS_PREFIX, progress.after)
        bucket.delete(
            [
                name
                for name, modified_at in page.items()
                if (parse_blob_expiry(name) or modified_at + retention_days * _SECONDS_PER_DAY)
                < now
            ]
        )
        progress.after = max(page, default=None)
        save_progress()
