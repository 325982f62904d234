"""Injects a fault into one call to the table or the file store."""

from collections.abc import Callable
from functools import partial
from typing import Any

from turnlog.errors import Unavailable
from turnlog.services.common.context import Deployment

WRITE_METHODS = (
    "commit",
    "clear",
    "purge",
    "delete_changes",
    "write",
    "delete",
    "delete_directory",
)
_READ_METHODS = (
    *("get_many", "query", "count", "read_changes", "get_last_change_id", "count_changes"),
    *("read_head", "list_directories", "find_any_file", "list_files", "get_local_paths"),
)


class FaultInjector:
    """Fails a call before its effect (simulating throttling) or after it (simulating a timeout)."""

    def __init__(self, deployment: Deployment) -> None:
        self._calls: list[str] = []
        self._failing, self._fails_after_effect = 0, False
        for target in (deployment.store.table, deployment.files):
            for name in (*WRITE_METHODS, *_READ_METHODS):
                if member := getattr(target, name, None):
                    setattr(target, name, partial(self._call, name, member))

    def enable(self, failing_call: int, *, fails_after_effect: bool = False) -> None:
        """Fail call number `failing_call`, counted from 1. With 0, no call fails."""
        self._calls, self._failing, self._fails_after_effect = [], failing_call, fails_after_effect

    def disable(self) -> list[str]:
        """Disable fault injection, and return the calls made since `enable`."""
        self._failing = 0
        return list(self._calls)

    def _call(self, name: str, member: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        self._calls.append(name)
        if len(self._calls) != self._failing:
            return member(*arguments, **options)
        if self._fails_after_effect:
            member(*arguments, **options)
        raise Unavailable("The store timed out.")
