"""Opens a local data directory."""

import secrets
import threading
from functools import cache, partial
from pathlib import Path

from turnlog.errors import Unavailable
from turnlog.local.indexer_process import IndexerProcess
from turnlog.local.outbox import Outbox
from turnlog.services.common.context import Deployment
from turnlog.services.common.settings import Settings
from turnlog.storage.files import LocalFileStore
from turnlog.storage.sqlite import SqliteTable
from turnlog.storage.store import Store

TABLE_FILE, KEY_FILE, UNFINISHED_BACKUP_MARKER = "turnlog.db", "encryption.key", "unfinished-backup"
_key_creation_lock = threading.Lock()


def open_deployment(directory: Path, settings: Settings) -> Deployment:
    """Open or create `directory`. Jobs stay queued until a `Worker` is attached."""
    try:
        reject_unfinished_backup(directory)
        directory.mkdir(0o700, parents=True, exist_ok=True)
        table = SqliteTable(directory / TABLE_FILE)
    except OSError as error:
        raise Unavailable(f"Cannot use {directory} for data: {error.strerror}.") from error
    key = cache(partial(_load_or_create_key, directory))
    deployment = Deployment(
        Store(table), LocalFileStore(directory), settings, key, lambda job: None
    )
    indexer_process = IndexerProcess(partial(open_deployment, directory, settings))
    deployment.feed = Outbox(deployment, table, directory, indexer_process)
    return deployment


def reject_unfinished_backup(directory: Path) -> None:
    if (directory / UNFINISHED_BACKUP_MARKER).exists():
        raise Unavailable(f"{directory} holds a backup that was not finished. Use another.")


def _load_or_create_key(directory: Path) -> bytes:
    path = directory / KEY_FILE
    with _key_creation_lock:
        if not path.exists():
            LocalFileStore(directory).write(KEY_FILE, [secrets.token_bytes(32)])
    return path.read_bytes()
