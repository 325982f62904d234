"""Detects a full disk."""

import errno
import shutil
from pathlib import Path

from turnlog.errors import DiskFull, Unavailable

# With less free space, a batch of spans or an index file may not fit.
_MIN_FREE_BYTES = 1 << 20


def is_disk_full(directory: Path) -> bool:
    try:
        return shutil.disk_usage(directory).free < _MIN_FREE_BYTES
    except OSError:
        return False  # the caller's file operation reports a missing directory


def convert_write_error(subject: str, error: OSError) -> Unavailable:
    """Return the error to raise when writing `subject` failed with `error`."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DiskFull()
    return Unavailable(f"{subject} cannot be written: {error.strerror}.")
