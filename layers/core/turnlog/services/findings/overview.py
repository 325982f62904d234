"""A conversation's findings, and its latency and cost series."""

from collections.abc import Callable
from itertools import batched
from statistics import median

from msgspec import Struct

from turnlog.services.common.context import Context
from turnlog.services.findings.answer_findings import read_findings
from turnlog.services.findings.baselines import create_baseline_lookup
from turnlog.services.redaction.secret_index import load_conversation_scrubber
from turnlog.services.turn_store.conversation_reader import ConversationReader, decode_facts
from turnlog.traces.findings import rules
from turnlog.traces.findings.rules import Finding
from turnlog.traces.models import Row
from turnlog.traces.pricing import costs

_MAX_POINTS = 120


class Findings(Struct):
    findings: list[Finding]
    pending: int  # turns whose answers are unchecked because the indexer lags
    unlisted: int  # older turns with answer findings, available through search


class Peak(Struct):
    turn_id: str
    turn_index: int
    value: float


class Overview(Struct):
    """The turns are divided into equal buckets, and each point is its bucket's maximum."""

    median_latency_ms: float | None
    median_cost_cents: float | None
    turns_a_point: int
    latency_ms: list[Peak]
    cost_cents: list[Peak]


def list_findings(context: Context, conversation_id: str, *, scrub: bool = False) -> Findings:
    reader = ConversationReader.load(context, conversation_id)
    rows, stored = reader.load_all_rows()
    turns = [(row, decode_facts(record.facts)) for row, record in zip(rows, stored, strict=True)]
    baselines = create_baseline_lookup(context, reader.conversation.agent_id, reader.settings)
    findings = rules.detect_findings(turns, reader.settings, baselines)
    scrubber = load_conversation_scrubber(context, reader.conversation) if scrub else None
    answer_findings, pending_count, unlisted_count = read_findings(reader, rows, stored, scrubber)
    if answer_findings:
        findings = sorted(answer_findings + findings, key=lambda finding: finding.turn_index)
    if scrubber:
        for finding in findings:
            finding.message = scrubber.scrub(finding.message)
            finding.culprit = scrubber.scrub(finding.culprit)
    return Findings(findings, pending_count, unlisted_count)


def build_overview(context: Context, conversation_id: str) -> Overview:
    turns = ConversationReader.load(context, conversation_id).load_all_rows()[0]
    billed_costs = [cents for row in turns if (cents := row.get_billed_cents()) is not None]
    bucket_size = -(-len(turns) // _MAX_POINTS) or 1
    buckets = list(batched(turns, bucket_size, strict=False))

    def find_peaks(get_metric: Callable[[Row], float]) -> list[Peak]:
        peak_rows = (max(bucket, key=get_metric) for bucket in buckets)
        return [Peak(row.id, row.turn_index, get_metric(row)) for row in peak_rows]

    return Overview(
        median(row.latency_ms for row in turns) if turns else None,
        costs.round_cents(median(billed_costs)) if billed_costs else None,
        bucket_size,
        find_peaks(lambda row: row.latency_ms),
        find_peaks(lambda row: row.get_billed_cents() or 0),
    )
