"""A corrupt Parquet file never changes a query result."""

import random
from unittest import mock

from tests.support.spans import build_simple_turn
from turnlog.services.analytics import checksums, segments
from turnlog.services.analytics.manifest import get_checksums, load_day_manifests
from turnlog.services.common.context import Context
from turnlog.services.common.roles import create_system_caller

STATS_PATH, TURNS_PATH = "/agents/support/stats", "/agents/support/turns"


def get_file_paths(product):
    days = load_day_manifests(
        Context(product.deployment, create_system_caller("acme", "test")), "support"
    )
    names = [name for day in days for name in get_checksums("acme", day)]
    return product.deployment.files.get_local_paths([name for name in names if "/turns/" in name])


def flip_bit(path, seed):
    """Flip one bit in the data pages of `path`, where corruption is least likely to fail a read."""
    data, generator = bytearray(path.read_bytes()), random.Random(seed)
    footer_size = int.from_bytes(data[-8:-4], "little") + 8
    data[generator.randrange(4, len(data) - footer_size)] ^= 1 << generator.randrange(8)
    path.write_bytes(data)


def test_flipped_bit_triggers_rebuild(product):
    product.owner.send_spans(build_simple_turn().spans)
    expected = product.owner.get(STATS_PATH)

    for seed in range(4):
        (path,) = get_file_paths(product)
        flip_bit(path, seed)
        assert product.owner.get(STATS_PATH)["pending"] > 0
        product.run_jobs()
        assert product.owner.get(STATS_PATH) == expected


def test_flipped_bit_in_text_file_triggers_rebuild(local, monkeypatch):
    monkeypatch.setattr(segments, "_MIN_ROWS_FOR_TERMS", 1)
    local.owner.send_spans(build_simple_turn().spans)
    expected = local.owner.get(TURNS_PATH, text="my order")

    for kind in ("text", "terms"):
        flip_bit(next(local.data_directory.glob(f"index/{kind}/**/*.parquet")), 0)
        assert local.owner.get(TURNS_PATH, text="my order")["pending"] > 0
        local.run_jobs()
        assert local.owner.get(TURNS_PATH, text="my order") == expected


def test_compaction_verifies_files_despite_cached_result(product, monkeypatch):
    for name in ("first", "second"):
        product.owner.send_spans(build_simple_turn(name).spans)
        expected = product.owner.get(STATS_PATH)
    path = get_file_paths(product)[0]
    status, get_status = path.stat(), type(path).stat
    flip_bit(path, seed=1)
    # Corruption on the medium does not change the file's metadata.
    monkeypatch.setattr(
        type(path), "stat", lambda self, **kw: status if self == path else get_status(self, **kw)
    )
    merge = mock.Mock(wraps=segments.merge_segments)
    monkeypatch.setattr("turnlog.services.analytics.compaction.merge_segments", merge)

    product.advance_clock(3600)
    product.run_jobs()

    merged_names = {segment.name for call in merge.call_args_list for segment in call.args[2]}
    assert path.stem not in merged_names
    assert path not in get_file_paths(product)
    assert product.owner.get(STATS_PATH) == expected


def test_unchanged_file_is_verified_once(local, monkeypatch):
    monkeypatch.setattr(checksums, "_VERIFICATION_TTL_SECONDS", float("inf"))
    local.owner.send_spans(build_simple_turn().spans)
    compute = mock.Mock(wraps=checksums.compute_checksum)
    monkeypatch.setattr(checksums, "compute_checksum", compute)

    for _ in range(3):
        local.owner.get(STATS_PATH)

    assert compute.call_count == 1
