"""Stored rows are rebuilt only when `RULES_VERSION` changes, so it must change with the rules."""

from pathlib import Path

import pytest

from tests.support import rule_snapshots
from turnlog.traces.analysis.span_summary import RULES_VERSION


def test_captures_match_snapshot_of_this_rules_version() -> None:
    assert rule_snapshots.compute_snapshot() == rule_snapshots.load_snapshot(
        rule_snapshots.SNAPSHOT_PATH
    ), f"Raise RULES_VERSION if the reading has changed. Then run: {rule_snapshots.COMMAND}"


def test_changed_snapshot_requires_higher_rules_version(tmp_path: Path) -> None:
    path = tmp_path / "readings.json"
    first = rule_snapshots.RuleSnapshot(RULES_VERSION, {"one": "a"})
    rule_snapshots.save_snapshot(first, path)
    for version in (RULES_VERSION - 1, RULES_VERSION):
        with pytest.raises(SystemExit, match="Raise RULES_VERSION"):
            rule_snapshots.save_snapshot(rule_snapshots.RuleSnapshot(version, {"one": "b"}), path)
    assert rule_snapshots.load_snapshot(path) == first
    rule_snapshots.save_snapshot(
        raised := rule_snapshots.RuleSnapshot(RULES_VERSION + 1, {"one": "b"}), path
    )
    assert rule_snapshots.load_snapshot(path) == raised
