"""A snapshot of the data derived from each capture, with the `RULES_VERSION` that derived it."""

import hashlib
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any
from unittest.mock import Mock, patch

import msgspec

from tests.support.corpus import CAPTURES
from turnlog.traces.analysis import span_summary
from turnlog.traces.analysis.turn_summary import TurnAnalysis, summarise_turn
from turnlog.traces.conventions.span_reader import SpanReader
from turnlog.traces.json_values import load_json
from turnlog.traces.otlp import from_json, protobuf

SNAPSHOT_PATH = Path(__file__).parents[1] / "captures" / "readings.json"
COMMAND = "python -m tests.support.rule_snapshots"


class RuleSnapshot(msgspec.Struct):
    rules_version: int
    captures: dict[str, str]  # per capture, a hash of its span summaries, rows and facts


def compute_snapshot() -> RuleSnapshot:
    # A new price table release is not a rule change.
    with (
        patch.object(span_summary, "compute_list_cost", Mock(return_value=1.0)),
        patch.object(span_summary, "compute_detailed_cost", Mock(return_value=(1.0, None))),
        patch.object(span_summary, "compute_tool_fee", Mock(return_value=1.0)),
    ):
        hashes = {capture.name: _hash_capture(capture) for capture in CAPTURES}
    return RuleSnapshot(span_summary.RULES_VERSION, hashes)


def _hash_capture(capture: Path) -> str:
    traces: defaultdict[bytes, list[span_summary.SpanSummary]] = defaultdict(list)
    for path in sorted(capture.glob("0*")):
        body = path.read_bytes()
        request = (
            body if path.suffix == ".pb" else from_json.to_protobuf(load_json(body), Counter())
        )
        for span in protobuf.decode_request(request, Counter()):
            traces[span.trace_id].append(span_summary.summarise_span(SpanReader(span)))
    derived: list[Any] = []
    for trace_id, summaries in traces.items():
        turn = summarise_turn(TurnAnalysis(summaries), trace_id)
        derived += [summaries, turn]
    return hashlib.sha256(msgspec.json.encode(derived)).hexdigest()[:16]


def load_snapshot(path: Path) -> RuleSnapshot:
    return msgspec.json.decode(path.read_bytes(), type=RuleSnapshot)


def save_snapshot(snapshot: RuleSnapshot, path: Path) -> None:
    if path.exists() and snapshot.rules_version <= (recorded := load_snapshot(path).rules_version):
        raise SystemExit(f"Raise RULES_VERSION above {recorded} first, in span_summary.py.")
    path.write_bytes(msgspec.json.format(msgspec.json.encode(snapshot)) + b"\n")


if __name__ == "__main__":
    save_snapshot(compute_snapshot(), SNAPSHOT_PATH)
