"""Reads the DynamoDB stream on demand, simulating the stream-triggered function."""

from tests.support.table_stream import TableStream
from turnlog.services.analytics.indexer import index_changes
from turnlog.services.common.context import ChangeFeed, Deployment
from turnlog.services.push.backlog import enqueue_changed_turns


class StreamFeed(ChangeFeed):
    def __init__(self, deployment: Deployment, table: str) -> None:
        self._deployment, self._stream = deployment, TableStream(table)
        self.is_paused = False

    def drain_changes(self, tenant: str, seconds: float) -> None:
        while not self.is_paused and (keys := self._stream.read_changed_keys()):
            changed = [(key["pk"]["S"], key["sk"]["S"]) for key in keys]
            enqueue_changed_turns(self._deployment, [(key, 0) for key in changed])
            index_changes(self._deployment, changed)
