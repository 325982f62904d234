"""Poll intervals for clients on AWS, where a long poll would occupy a Lambda function."""

from turnlog.services.common.context import Context

# Pairs of (maximum seconds since the last change, poll interval in seconds).
_POLL_INTERVALS = ((60, 1), (600, 2))
_MAX_POLL_INTERVAL_SECONDS = 5


def must_poll(context: Context, *, client_can_poll: bool) -> bool:
    return client_can_poll and not context.deployment.changes.supports_streaming


def get_poll_interval(context: Context, last_change_at: float) -> int:
    """Return a poll interval that grows with the time since `last_change_at`, to limit cost."""
    idle_seconds = context.store.now() - last_change_at
    return next(
        (
            interval
            for max_idle_seconds, interval in _POLL_INTERVALS
            if idle_seconds < max_idle_seconds
        ),
        _MAX_POLL_INTERVAL_SECONDS,
    )
