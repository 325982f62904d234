"""Background jobs yield to requests, up to a maximum delay."""

import asyncio
from typing import Any

import pytest

from turnlog.local import idle_detector


class FakeClock:
    """A fake clock. During `sleep`, a request arrives every 50 ms until `requests_until`."""

    def __init__(self, requests_until: float) -> None:
        self.now, self._requests_until = 1000.0, 1000.0 + requests_until
        self.activity = idle_detector.IdleDetector()

    def monotonic(self) -> float:
        return self.now

    def request(self) -> None:
        async def app(*_: Any) -> None:
            pass

        asyncio.run(self.activity.wrap_app(app)({}, None, None))

    def sleep(self, seconds: float) -> None:
        end = self.now + seconds
        while self.now < end:
            self.now = min(end, self.now + 0.05)
            if self.now < self._requests_until:
                self.request()


@pytest.mark.parametrize(("burst", "waited"), [(0, 0.1), (3, 3.1), (3600, 10)])
def test_job_waits_for_burst_to_end_or_for_max_delay(monkeypatch, burst, waited):
    clock = FakeClock(burst)
    monkeypatch.setattr(idle_detector, "time", clock)
    clock.request()
    clock.activity.wait_until_idle()
    assert clock.now - 1000 == pytest.approx(waited, abs=0.06)
    before = clock.now
    clock.activity.wait_until_idle()
    assert clock.now == before
