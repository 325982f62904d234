"""Exports ended spans from a worker thread; the agent blocks on it only with a timeout.

A server that is billed per request sets a short batching delay.
"""

import atexit
import os
import threading
import time
import weakref
from collections import deque
from typing import NamedTuple

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from turnlog.recorder.connection import Connection, TransientError, compute_backoff, logger
from turnlog.recorder.upload import estimate_span_size, upload_spans

# Sizes are in attribute characters. `upload_spans` splits a batch that exceeds the byte limit.
_MAX_BATCH_SIZE = 1_000_000
_MAX_QUEUE_SIZE = 32_000_000
_CIRCUIT_OPEN_SECONDS = 30
_IDLE_TIMEOUT_SECONDS = 30
_TURN_START_DELAY_FACTOR = 1.25


class _QueuedSpan(NamedTuple):
    span: ReadableSpan
    size: int
    queued_at: float


class BatchingSpanProcessor(SpanProcessor):
    def __init__(self, connection: Connection, flush_seconds: float) -> None:
        self._connection, self._flush_seconds = connection, flush_seconds
        self._closed = not connection.key
        self._reset_state()
        _processors.add(self)

    def _reset_state(self) -> None:
        self._lock = threading.Lock()
        self._span_queued = threading.Condition(self._lock)
        self._attempt_finished = threading.Condition(self._lock)
        self._retry_requested = threading.Condition(self._lock)  # a flush interrupts the backoff
        self._queue: deque[_QueuedSpan] = deque()
        self._queue_size = self._queued_count = self._completed_count = self._failure_count = 0
        self._flush_target = 0  # spans up to this `_queued_count` skip the batching delay
        self._is_worker_running = False
        self._circuit_open_until = 0.0
        self._last_warning: str | None = None

    def on_end(self, span: ReadableSpan) -> None:
        size = estimate_span_size(span)
        with self._lock:
            if self._closed:
                return
            has_capacity = not self._queue or self._queue_size + size <= _MAX_QUEUE_SIZE
            if has_capacity:
                self._queue.append(_QueuedSpan(span, size, time.monotonic()))
                self._queue_size += size
                self._queued_count += 1
                # A trace whose root span has ended has no more spans to wait for.
                if (span.end_time and not span.parent) or self._queue_size >= _MAX_BATCH_SIZE:
                    self._flush_target = self._queued_count
                self._span_queued.notify()
                if not self._is_worker_running:
                    threading.Thread(
                        target=self._run_worker, name="turnlog-sender", daemon=True
                    ).start()
                    self._is_worker_running = True
        if not has_capacity:
            self._warn_once("Steps were dropped: the queue is full")

    def flush(self, timeout_seconds: float | None = None) -> bool:
        """Wait until all queued spans are acknowledged, an attempt fails or the timeout expires."""
        with self._lock:
            target_count, failure_count = self._queued_count, self._failure_count
            started = time.monotonic()
            if timeout_seconds is None:
                timeout_seconds = 0 if started < self._circuit_open_until else self._flush_seconds
            self._flush_target = target_count
            self._span_queued.notify()
            self._retry_requested.notify()
            self._attempt_finished.wait_for(
                lambda: (
                    self._completed_count >= target_count or self._failure_count > failure_count
                ),
                timeout_seconds,
            )
            if (
                self._completed_count < target_count
                and time.monotonic() - started >= timeout_seconds / 4 > 0
            ):
                # Circuit breaker: an unresponsive server delays one turn, not every turn.
                self._circuit_open_until = time.monotonic() + _CIRCUIT_OPEN_SECONDS
            return self._completed_count >= target_count

    def shutdown(self) -> None:
        if not self._closed:
            self.flush()
        with self._lock:
            self._closed = True
            self._span_queued.notify()
            self._retry_requested.notify()

    def _run_worker(self) -> None:
        backoff_seconds = 0.0
        # During an outage, probe with a single span to save the agent's CPU.
        while batch := self._peek_batch(0 if backoff_seconds else _MAX_BATCH_SIZE):
            started = time.monotonic()
            try:
                error_message = upload_spans(self._connection, batch)
            except TransientError as error:
                self._warn_once(f"turnlog cannot be reached ({error}); steps wait in memory")
                backoff_seconds = compute_backoff(backoff_seconds)
                with self._lock:
                    self._failure_count += 1
                    self._attempt_finished.notify_all()
                    self._retry_requested.wait(backoff_seconds)
                continue
            except Exception as error:
                error_message = type(error).__name__
            self._warn_once(error_message and f"Steps were dropped: {error_message}")
            backoff_seconds = 0
            with self._lock:
                if time.monotonic() - started < self._flush_seconds / 2:
                    self._circuit_open_until = 0
                self._queue_size -= sum(self._queue.popleft().size for _ in batch)
                self._completed_count += len(batch)
                self._attempt_finished.notify_all()

    def _peek_batch(self, remaining_size: int) -> list[ReadableSpan]:
        """Return the next batch without dequeuing it. An empty batch stops the worker."""
        batch: list[ReadableSpan] = []
        with self._lock:
            self._span_queued.wait_for(lambda: self._queue or self._closed, _IDLE_TIMEOUT_SECONDS)
            while (delay_seconds := self._get_batch_delay()) > 0:
                self._span_queued.wait(delay_seconds)
            for span, size, _ in () if self._closed else self._queue:
                remaining_size -= size
                if batch and remaining_size < 0:
                    break
                batch.append(span)
            self._is_worker_running = bool(batch)
        return batch

    def _get_batch_delay(self) -> float:
        if self._closed or not self._queue or self._flush_target > self._completed_count:
            return 0
        delay_seconds, oldest = self._connection.batch_delay_seconds, self._queue[0]
        # A turn's start span is delayed longer, so that it is batched with the first steps.
        deadline = oldest.queued_at + delay_seconds * _TURN_START_DELAY_FACTOR
        if ended := next((queued for queued in self._queue if queued.span.end_time), None):
            deadline = min(deadline, ended.queued_at + delay_seconds)
        return deadline - time.monotonic()

    def _warn_once(self, warning: str | None) -> None:
        """Log `warning` unless it repeats the previous one."""
        if warning and warning != self._last_warning:
            logger.warning("%s.", warning)
        self._last_warning = warning


_processors: weakref.WeakSet[BatchingSpanProcessor] = weakref.WeakSet()


@atexit.register
def _flush_at_exit() -> None:
    for processor in list(_processors):
        processor.shutdown()


def _reset_after_fork() -> None:
    """Reset each processor in a forked child, which inherits the queue, locks and sockets but not
    the worker thread.
    """
    for processor in _processors:
        processor._reset_state()
        processor._connection.reset_pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
