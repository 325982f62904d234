"""The cache of index files in a function's temporary directory."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from turnlog.storage.file_cache import FileCache

CRASH_SCRIPT = """
import os
from turnlog.storage.file_cache import FileCache
copies = FileCache(lambda name: b"text")
copies.get_paths(["index/left"])
os._exit(0)
"""


def test_new_process_removes_only_cache_of_dead_process(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    live_cache = FileCache(lambda name: b"text")
    (kept,) = live_cache.get_paths(["index/kept"])
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", CRASH_SCRIPT], env=environment, check=True)
    (orphan,) = tmp_path.rglob("left")

    FileCache(lambda name: None)
    assert (kept.exists(), orphan.exists()) == (True, False)
