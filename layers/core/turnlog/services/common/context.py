"""The context that services receive: the deployment and the caller."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from turnlog.services.common.job_types import Job
from turnlog.services.common.roles import Caller
from turnlog.storage.files import FileStore
from turnlog.storage.store import Store

if TYPE_CHECKING:
    from turnlog.services.common.settings import Settings

Wait = Callable[[float], Awaitable[None]]

_POLL_SECONDS = 0.4


class ChangeNotifier:
    """Notifies readers that a partition changed.

    This base class has no notifications, and polls.
    """

    supports_streaming = False
    is_closing = False  # the host is shutting down, so readers must respond now

    def notify(self, partitions: Iterable[str]) -> None:
        pass

    @contextmanager
    def watch(self, *partitions: str) -> Iterator[Wait]:
        """Yield a function that waits for a change to `partitions` or a timeout.

        It may wake spuriously.
        """
        yield lambda timeout_seconds: asyncio.sleep(min(timeout_seconds, _POLL_SECONDS))

    @contextmanager
    def watch_in_thread(self, *partitions: str) -> Iterator[Callable[[float], None]]:
        """Yield a function that blocks the thread until a change to `partitions` or a timeout."""
        yield lambda timeout_seconds: time.sleep(min(timeout_seconds, _POLL_SECONDS))


class ChangeFeed:
    """The changed rows that await indexing. On AWS, a query can neither count nor drain them."""

    has_worker = False  # whether jobs run in this process, so that a query can briefly wait for one
    # latency from a turn's commit to its visibility: the stream's batching window
    delay_seconds = 120

    def drain_changes(self, tenant: str, timeout_seconds: float) -> int | None:
        """Index pending changes for up to `timeout_seconds`.

        Return the number of pending turns of `tenant`, or None if it is unknown.
        """
        return None


@dataclass
class Deployment:
    store: Store
    files: FileStore
    settings: Settings
    # The 32-byte key that encrypts tenants' secrets.
    encryption_key: Callable[[], bytes]
    # Starts a stored job immediately. If that fails, the scheduler starts it later.
    start_job: Callable[[Job], None]
    changes: ChangeNotifier = field(default_factory=ChangeNotifier)
    feed: ChangeFeed = field(default_factory=ChangeFeed)
    # The key for hashing masked secrets. Defaults to `encryption_key`, which few functions may
    # read.
    fingerprint_key: Callable[[], bytes] | None = None
    is_metered: bool = False  # whether each write and each job run is billed, as on AWS
    # the last poll time, to detect clock rollback; inf before the first poll
    jobs_polled_at: float = float("inf")


class Context:
    __slots__ = ("caller", "deployment", "store", "tenant")

    def __init__(self, deployment: Deployment, caller: Caller) -> None:
        self.deployment, self.caller = deployment, caller
        self.store, self.tenant = deployment.store, caller.tenant

    def get_retention_expiry(self) -> int:
        """Return the Unix time at which a record written now expires."""
        return math.ceil(self.store.now() + self.deployment.settings.retention_days * 86_400)
