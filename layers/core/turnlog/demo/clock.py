"""Clocks that simulate the latency of real services."""

import time


class Clock:
    """Sleeps in real time, so that a run can be watched live."""

    def get_time_ns(self) -> int:
        return time.time_ns()

    def sleep_ms(self, milliseconds: float) -> None:
        time.sleep(milliseconds / 1000)


class SimulatedClock(Clock):
    """Advances without sleeping, so that past conversations are generated instantly."""

    def __init__(self, minutes_ago: float) -> None:
        self._time_ns = time.time_ns() - int(minutes_ago * 60e9)

    def get_time_ns(self) -> int:
        return self._time_ns

    def sleep_ms(self, milliseconds: float) -> None:
        self._time_ns += int(milliseconds * 1e6)
