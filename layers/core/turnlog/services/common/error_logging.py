"""Logging of errors."""

import logging
import time
import traceback

from turnlog.errors import WriteFailed

_REPEAT_INTERVAL_SECONDS = 60

_logger = logging.getLogger("turnlog")
_next_log_at: dict[tuple[str, str], float] = {}


def log_retryable(logger: logging.Logger, prefix: str, error: Exception) -> None:
    """Log `error` as a warning. A `WriteFailed` recurs on every write, so it is rate-limited."""
    if isinstance(error, WriteFailed):
        key, now = (prefix, str(error)), time.monotonic()
        if now < _next_log_at.get(key, now):
            return
        _next_log_at[key] = now + _REPEAT_INTERVAL_SECONDS
    logger.warning("%s: %s", prefix, error)


def log_unexpected_error(error: BaseException) -> None:
    """Log the type and traceback of `error`, but not its message, which may quote a payload."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    _logger.error("Unexpected %s\n%s", type(error).__name__, frames)
