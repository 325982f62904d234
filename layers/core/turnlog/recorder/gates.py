"""The check that precedes a guarded call: whether the agent's settings gate its tool."""

import time
from urllib.parse import quote

from turnlog.recorder.connection import Connection, TransientError, logger
from turnlog.recorder.values import to_json
from turnlog.recorder.what_if import list_active_runs

_TIMEOUT_SECONDS = 2
_BACKOFF_SECONDS = 10


class GateClient:
    """Checks whether a tool is gated.

    During an outage the last known gates apply, so that ungated tools remain usable.
    """

    def __init__(self, connection: Connection, agent_id: str) -> None:
        self._connection, self._agent_id = connection, agent_id
        self._gated_tools: frozenset[str] = frozenset()
        self._retry_at = 0.0

    def check_call(self, tool: str, *, is_decorated: bool, has_trace_context: bool) -> bool:
        """Report a guarded call of `tool` to turnlog, and return whether `tool` is gated."""
        if self._connection.key and time.monotonic() >= self._retry_at:
            body = {
                "tool": tool,
                "is_decorated": is_decorated,
                "has_trace_context": has_trace_context,
                "during_what_if": bool(list_active_runs()),
            }
            try:
                self._gated_tools = self._fetch_gated_tools(to_json(body).encode())
            except Exception as error:
                cause = str(error) if isinstance(error, TransientError) else type(error).__name__
                logger.warning("The gate check failed (%s); the last known gates apply.", cause)
                self._retry_at = time.monotonic() + _BACKOFF_SECONDS
        return tool in self._gated_tools

    def _fetch_gated_tools(self, body: bytes) -> frozenset[str]:
        path = f"/agents/{quote(self._agent_id, '')}/guarded-calls"
        headers = {"Content-Type": "application/json"}
        response = self._connection.request("POST", path, _TIMEOUT_SECONDS, body, headers)
        if response.status != 200:
            raise TransientError(f"HTTP {response.status}")
        return frozenset(response.json()["gated_tools"])
