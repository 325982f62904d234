"""Detects when no requests are being served, so that low-priority jobs can run then.

Because of the GIL, a busy background thread makes every request several times slower.
"""

import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_IDLE_SECONDS = 0.1
_MAX_BURST_SECONDS = 10


class IdleDetector:
    def __init__(self) -> None:
        self._busy_since = self._busy_until = 0.0

    def wrap_app(self, app: ASGIApp) -> ASGIApp:
        """Wrap `app` to record activity on each request and response message, but not during
        waits.
        """

        async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
            async def send_and_record(message: Message) -> None:
                self._record_activity()
                await send(message)

            self._record_activity()
            await app(scope, receive, send_and_record)

        return handle_request

    def _record_activity(self) -> None:
        now = time.monotonic()
        if now > self._busy_until:
            self._busy_since = now
        self._busy_until = now + _IDLE_SECONDS

    def wait_until_idle(self) -> None:
        """Block until requests pause, or until a burst has lasted `_MAX_BURST_SECONDS`."""
        while (
            remaining_seconds := min(self._busy_until, self._busy_since + _MAX_BURST_SECONDS)
            - time.monotonic()
        ) > 0:
            time.sleep(remaining_seconds)
