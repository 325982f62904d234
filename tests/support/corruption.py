"""Simulates disk corruption and a full disk."""

import subprocess
import sys
from pathlib import Path

import pytest

_OVERWRITE_SCRIPT = """
import os, sqlite3, sys
sqlite3.connect(sys.argv[1]).execute("PRAGMA wal_checkpoint(TRUNCATE)").connection.close()
size = os.path.getsize(sys.argv[1])
with open(sys.argv[1], "r+b") as file:
    file.seek(size // 2)
    file.write(b"\\xa5" * (size // 2))
"""


def overwrite_pages(data: Path) -> None:
    """Overwrite half of the database pages in `data`.

    This runs in a subprocess, because closing the file in this process would release SQLite's
    locks.
    """
    subprocess.run([sys.executable, "-c", _OVERWRITE_SCRIPT, data / "turnlog.db"], check=True)


def build_small_disk_prefix(directory: Path, kilobytes: int) -> list[str]:
    """Return a command prefix that mounts a private tmpfs of `kilobytes` at `directory`."""
    script = f'mount -t tmpfs -o size={kilobytes}k none "$0" && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(directory)]
    directory.mkdir(exist_ok=True)
    if sys.platform != "linux" or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("This system gives a process no mounts of its own.")
    return prefix
