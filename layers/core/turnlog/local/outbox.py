"""Feeds SQLite's outbox to the indexer and scheduled push, periodically or when a query needs
it.
"""

import threading
import time
from functools import partial
from pathlib import Path

from turnlog.errors import Unavailable, WriteFailed
from turnlog.local.backoff import Backoff
from turnlog.local.indexer_process import IndexerProcess
from turnlog.services.common import storage_keys
from turnlog.services.common.context import ChangeFeed, Deployment
from turnlog.services.push.backlog import enqueue_changed_turns
from turnlog.storage.sqlite import SqliteTable

_CHANGES_PER_BATCH = 2000
_MIN_CHANGES_FOR_PROCESS = 300  # smaller batches are indexed faster than a process starts
# Large batches are cheaper, so the indexer waits up to this long for a burst of ingest to end.
_MAX_DELAY_SECONDS = 10


class Outbox(ChangeFeed):
    delay_seconds = 0  # a query indexes pending turns first

    def __init__(
        self, deployment: Deployment, table: SqliteTable, directory: Path, process: IndexerProcess
    ) -> None:
        self._process = process
        self._deployment, self._table = deployment, table
        self._index_lock = threading.Lock()
        self._query_backoff = Backoff(directory)
        self._last_change_id, self._waiting_since = 0, 0.0
        self._push_lock, self._push_cursor = threading.Lock(), 0

    def drain_changes(self, tenant: str, timeout_seconds: float) -> int:
        deadline, target_change_id = (
            time.monotonic() + timeout_seconds,
            self._table.get_last_change_id(),
        )
        count_pending = partial(self._table.count_changes, storage_keys.get_tenant_prefix(tenant))
        while (
            target_change_id
            and count_pending()
            and (remaining_seconds := deadline - time.monotonic()) > 0
        ):
            if self._query_backoff.is_waiting() or not self._index_lock.acquire(
                timeout=remaining_seconds
            ):
                break
            try:
                cursor = self._index_batch()
                self._query_backoff.record_success()
            except Unavailable as error:
                if isinstance(error, WriteFailed):
                    self._query_backoff.record_failure()
                break  # the response reports pending turns, and the worker logs the cause
            finally:
                self._index_lock.release()
            if not 0 < cursor < target_change_id:
                break
        return count_pending() if target_change_id else 0

    def index_if_due(self) -> None:
        """Index pending changes once ingest pauses. The worker calls this about once a second."""
        previous_change_id, self._last_change_id = (
            self._last_change_id,
            self._table.get_last_change_id(),
        )
        if not self._last_change_id:
            with self._index_lock:
                self._process.stop()  # free its memory while idle
            self._waiting_since = 0.0
            return
        self._notify_push()
        self._waiting_since = self._waiting_since or time.monotonic()
        waited_seconds = time.monotonic() - self._waiting_since
        if self._last_change_id == previous_change_id or waited_seconds > _MAX_DELAY_SECONDS:
            cursor = -1
            while cursor and cursor < self._last_change_id:
                with self._index_lock:
                    cursor = self._index_batch()
                time.sleep(0.001)  # let a waiting query acquire the lock
            self._waiting_since = 0.0

    def stop(self) -> None:
        self._process.close()

    def _notify_push(self) -> None:
        """Pass new changes to scheduled push.

        It has its own cursor, so indexer lag does not delay it.
        """
        with self._push_lock:
            last_change_id = self._table.get_last_change_id()
            while self._push_cursor < last_change_id:
                changed, cursor = self._table.read_changes(_CHANGES_PER_BATCH, self._push_cursor)
                enqueue_changed_turns(self._deployment, [(key, 0) for key in changed])
                self._push_cursor = cursor or last_change_id

    def _index_batch(self) -> int:
        changed, cursor = self._table.read_changes(_CHANGES_PER_BATCH)
        self._notify_push()  # before the changes are deleted
        is_large = len(changed) >= _MIN_CHANGES_FOR_PROCESS and self.has_worker
        if is_large or (changed and self._process.is_running):
            self._process.index(self._deployment, changed)
        elif changed:
            from turnlog.services.analytics.indexer import index_changes  # not at start-up

            index_changes(self._deployment, changed)
        if changed:
            self._table.delete_changes(cursor)
        return cursor
