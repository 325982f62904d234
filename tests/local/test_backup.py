"""`turnlog backup`: the contents of a backup, and backups that fail."""

import json
import os
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import Any

import pytest

from tests.support.client import ApiClient, build_agent_path, build_conversation_path
from tests.support.corruption import build_small_disk_prefix, overwrite_pages
from tests.support.process import TURNLOG, create_owner_key, run_server_process, run_turnlog
from tests.support.product import AppHarness, run_in_process
from tests.support.receiver import MockReceiver
from tests.support.spans import build_simple_turn
from turnlog.errors import Conflict
from turnlog.local import backup
from turnlog.local.backup import create_backup

ROUND_COUNT = int(os.environ.get("BACKUP_ROUNDS", "4"))
TURNS_PATH = "/agents/support/turns"


@pytest.fixture
def target(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("elsewhere") / "copy"


@pytest.fixture
def filled(local: AppHarness) -> AppHarness:
    """Return `local` with turns in two index segments and in an archive."""
    for name in ("conv", "other #index# 1"):
        local.owner.send_spans(
            [span for n in range(40) for span in build_simple_turn(name, n).spans]
        )
        local.owner.get(TURNS_PATH)
    local.owner.call("PUT", "/destinations/box", {"type": "archive"})
    local.owner.call("POST", f"{build_agent_path('conv')}/execution-trace/push")
    local.run_jobs()
    return local


def list_files(directory: Path) -> set[str]:
    return {str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file()}


def search_backup(directory: Path, key: str) -> tuple[int, int]:
    """Return the total and pending search counts of the backup in `directory`.

    No jobs run, because they could rebuild the index.
    """
    with run_in_process("sqlite", directory) as restored:
        result = ApiClient(restored.http, key).get(TURNS_PATH, text="order")
    return result["total"], result["pending"]


def test_restored_copy_has_keys_secrets_index_and_archive(
    filled: AppHarness, receiver: MockReceiver, target: Path
) -> None:
    hook = {"type": "otlp", "url": receiver.url, "headers": {"x-api-key": "hunter22"}}
    filled.owner.call("PUT", "/destinations/hook", hook)
    other_tenant = filled.create_client("owner", "Globex #1 100%")
    other_tenant.send_spans(build_simple_turn().spans), other_tenant.get(TURNS_PATH)

    created = json.loads(
        run_turnlog("backup", target, "--data", filled.data_directory, "--json").stdout
    )
    backed_up_files = list_files(target)
    assert backed_up_files == list_files(filled.data_directory) - {
        "turnlog.db-wal",
        "turnlog.db-shm",
    }
    assert (created["files"], created["index_files_left_out"]) == (len(backed_up_files), 0)
    assert {
        path.stat().st_mode & 0o077 for path in (target, *map(target.joinpath, backed_up_files))
    } == {0}

    restored = target.with_name("restored")
    assert run_turnlog("backup", restored, "--data", target).returncode == 0
    assert list_files(target) == backed_up_files
    assert (
        search_backup(restored, filled.owner.key),
        search_backup(restored, other_tenant.key),
    ) == (
        (80, 0),
        (1, 0),
    )
    with run_in_process("sqlite", restored) as product:
        assert ApiClient(product.http, filled.owner.key).call("POST", "/destinations/hook/test")[
            "ok"
        ]
    assert receiver.calls[-1].headers["x-api-key"] == "hunter22"


def test_backups_are_consistent_under_ingest_deletion_compaction_and_sigkill(
    tmp_path: Path, target: Path
) -> None:
    key, stop = create_owner_key(tmp_path), threading.Event()
    kept: list[str] = []
    deleted: list[str] = []

    def send_continuously() -> None:
        for number in count():
            turns = [build_simple_turn(f"kept{number % 7}", number / 100) for _ in range(3)]
            client.send_spans([span for turn in turns for span in turn.spans])
            kept.extend(turn.id for turn in turns)
            if stop.wait(0.02):
                return

    def delete_continuously() -> None:
        for number in count():
            client.send_spans((turn := build_simple_turn(f"doomed{number}")).spans)
            client.get(TURNS_PATH, limit=1)  # each search adds a segment, and every few are merged
            client.call("DELETE", build_conversation_path(f"doomed{number}"))
            deleted.append(turn.id)
            if stop.is_set():
                return

    def copy(name: str) -> tuple[Path, set[str], set[str]]:
        before = target / name, set(kept), set(deleted)
        assert create_backup(tmp_path, target / name).index_files_left_out == 0
        return before

    with run_server_process(tmp_path, key) as (_, client), ThreadPoolExecutor(2) as pool:
        running, copies = [pool.submit(send_continuously), pool.submit(delete_continuously)], []
        try:
            while len(copies) < ROUND_COUNT and not any(item.done() for item in running):
                if len(deleted) > 2 * len(copies):
                    copies.append(copy(str(len(copies))))
                stop.wait(0.02)
        finally:
            stop.set()
        [item.result() for item in running]
    for directory, acknowledged, deleted_ids in (*copies, copy("killed")):
        with run_in_process("sqlite", directory) as restored:
            reader = ApiClient(restored.http, key)
            conversations = reader.get_all_pages("/agents/support/conversations", "conversations")
            listed = [row["id"] for item in conversations for row in reader.get_rows(item["id"])]
            result = [
                row["id"]
                for row in reader.get_all_pages(TURNS_PATH, "turns", text="order", limit=500)
            ]
        assert sorted(result) == sorted(listed)
        assert len(listed) == sum(item["turn_count"] for item in conversations)
        assert acknowledged <= set(listed) - deleted_ids
        assert deleted_ids.isdisjoint(listed)


def run_once_before(monkeypatch: pytest.MonkeyPatch, name: str, action: Callable[[], Any]) -> None:
    original = getattr(backup, name)

    def run_action_first(*arguments: Any) -> Any:
        monkeypatch.setattr(backup, name, original)
        action()
        return original(*arguments)

    monkeypatch.setattr(backup, name, run_action_first)


def test_files_replaced_by_concurrent_compaction_are_copied(
    filled: AppHarness, target: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    before = list_files(filled.data_directory / "index")
    run_once_before(
        monkeypatch, "_copy_files", lambda: (filled.advance_clock(1000), filled.run_jobs())
    )
    assert create_backup(filled.data_directory, target).index_files_left_out == 0
    assert list_files(target / "index") == list_files(filled.data_directory / "index") - before
    assert search_backup(target, filled.owner.key) == (80, 0)


def test_corrupt_index_file_is_skipped_and_rebuilt(filled: AppHarness, target: Path) -> None:
    lost, damaged = filled.data_directory.glob("index/turns/**/*.parquet")
    lost.unlink(), damaged.write_bytes(damaged.read_bytes()[::-1])
    result = run_turnlog("backup", target, "--data", filled.data_directory)
    assert (result.returncode, "lost or damaged: 2" in result.stderr) == (0, True)
    with run_in_process("sqlite", target) as restored:
        reader = ApiClient(restored.http, filled.owner.key)
        assert reader.get(TURNS_PATH, text="order")["pending"]
        restored.run_jobs()
        assert reader.get(TURNS_PATH, text="order")["total"] == 80


def test_corrupt_store_fails_backup(filled: AppHarness, target: Path) -> None:
    overwrite_pages(filled.data_directory)
    result = run_turnlog("backup", target, "--data", filled.data_directory)
    assert (result.returncode, "is damaged" in result.stderr, target.exists()) == (1, True, False)


def test_invalid_targets_are_rejected_and_unchanged(filled: AppHarness, target: Path) -> None:
    create_backup(filled.data_directory, target)
    (notes := target.with_name("notes")).write_text("mine")
    (link := target.with_name("link")).symlink_to(filled.data_directory)
    before = list_files(target.parent)
    for directory, data, expected_text in (
        (target, filled.data_directory, "not empty"),
        (notes, filled.data_directory, "not empty"),
        (notes / "below", filled.data_directory, "Not a directory"),
        (link / "copy", filled.data_directory, "outside the data directory"),
        (target.with_name("new"), target.with_name("typo"), "holds no turnlog data"),
    ):
        result = run_turnlog("backup", directory, "--data", data)
        assert (result.returncode, expected_text in result.stderr) == (1, True), result.stderr
    assert list_files(target.parent) == before
    assert {path.name for path in target.parent.iterdir()} == {"copy", "notes", "link"}


def test_killed_backup_is_never_served_and_next_replaces_it(
    filled: AppHarness, target: Path
) -> None:
    killed = (
        "import os, sys, pathlib; from turnlog.local import backup;"
        "backup.check_integrity = lambda path: os.kill(os.getpid(), 9);"
        "backup.create_backup(*map(pathlib.Path, sys.argv[1:]))"
    )
    ended = subprocess.run([sys.executable, "-c", killed, filled.data_directory, target])
    assert ended.returncode == -signal.SIGKILL
    for command in (("serve", "--port", 0), ("backup", target.with_name("restored"))):
        assert "not finished" in run_turnlog(*command, "--data", target).stderr
    filled.owner.call("DELETE", build_conversation_path("conv"), erase_archives=True)
    create_backup(filled.data_directory, target)
    assert not list_files(target / "archive")
    assert search_backup(target, filled.owner.key) == (40, 0)


def test_concurrent_backups_cannot_share_directory(
    filled: AppHarness, target: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    def run_second_backup() -> None:
        with pytest.raises(Conflict, match="Another backup"):
            create_backup(filled.data_directory, target)

    run_once_before(monkeypatch, "check_integrity", run_second_backup)
    create_backup(filled.data_directory, target)
    assert search_backup(target, filled.owner.key) == (80, 0)


def test_insufficient_disk_space_is_rejected_up_front(filled: AppHarness, target: Path) -> None:
    command = [
        *build_small_disk_prefix(target, 64),
        TURNLOG,
        "backup",
        target,
        "--data",
        filled.data_directory,
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "0.1 MB free" in result.stderr) == (1, True)


@pytest.mark.parametrize("most_bytes", [1000, 100_000], ids=["in the index", "in the table"])
def test_disk_full_midway_leaves_no_partial_backup(
    filled: AppHarness, target: Path, most_bytes: int
) -> None:
    result = subprocess.run(
        [TURNLOG, "backup", target, "--data", filled.data_directory],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes)),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, target.exists()) == (1, False)
    assert result.stderr.startswith("turnlog: No backup was made")


@pytest.mark.parametrize("closed", ["turnlog.db", "encryption.key", "archive/acme", "index/turns"])
def test_unreadable_file_fails_backup(filled: AppHarness, target: Path, closed: str) -> None:
    (filled.data_directory / closed).chmod(0)
    # Root can read any file unless it drops its capabilities.
    prefix = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []
    command = [*prefix, TURNLOG, "backup", target, "--data", filled.data_directory]
    result = subprocess.run(command, capture_output=True, text=True)
    (filled.data_directory / closed).chmod(0o700)
    assert (result.returncode, target.exists()) == (1, False)
    assert "Permission denied" in result.stderr or "may not read" in result.stderr
