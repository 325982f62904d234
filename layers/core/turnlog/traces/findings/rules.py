"""Detects findings in a conversation, against its baseline or the agent's."""

from collections.abc import Callable, Iterator, Sequence
from statistics import median
from typing import Literal

from msgspec import Struct

from turnlog.traces.analysis.turn_summary import TurnFacts
from turnlog.traces.findings import baselines
from turnlog.traces.findings.baselines import CohortBaselineLookup, Outlier
from turnlog.traces.models import AgentSettings, Row
from turnlog.traces.pricing import costs
from turnlog.traces.pricing.money import format_money
from turnlog.traces.sources.models import Severity

FindingKind = Literal[
    "slow_prep",
    "slow_graph",
    "cost_spike",
    "tool_error",
    "tool_loop",
    "weak_retrieval",
    "context_growth",
    "unsourced_value",
    "conflicting_sources",
]
RowAndFacts = tuple[Row, TurnFacts]
Culprit = tuple[str, str | None] | None  # (kind, name)
# The description follows "Turn N" in the message. The severity defaults to "warning".
FindingDraft = tuple[Row, str, Culprit] | tuple[Row, str, Culprit, Severity]
Finder = Callable[[Sequence[RowAndFacts], AgentSettings], Iterator[FindingDraft]]
Describer = Callable[[list[Outlier], Sequence[RowAndFacts], AgentSettings], Iterator[FindingDraft]]

_MAX_RECOVERY_TURNS = 3


class Finding(Struct):
    turn_id: str
    turn_index: int
    kind: FindingKind
    message: str
    culprit: str | None
    culprit_kind: Literal["tool", "model", "document"] | None
    severity: Severity = "warning"
    step_id: str | None = None


_FINDERS: list[tuple[FindingKind, Finder, bool]] = []
_DESCRIBERS: dict[FindingKind, Describer] = {}


def detect_findings(
    turns: Sequence[RowAndFacts],
    settings: AgentSettings,
    get_cohort_baseline: CohortBaselineLookup | None = None,
) -> list[Finding]:
    ended = [turn for turn in turns if turn[0].status in ("succeeded", "failed")]
    findings = [
        _build_finding(kind, *draft)
        for kind, describe in _DESCRIBERS.items()
        if (outlier_turns := list(baselines.find_outliers(kind, ended, get_cohort_baseline)))
        for draft in describe(outlier_turns, ended, settings)
    ]
    findings += [
        _build_finding(kind, *draft)
        for kind, finder, include_open in _FINDERS
        for draft in finder(turns if include_open else ended, settings)
    ]
    return sorted(findings, key=lambda finding: finding.turn_index)


def _register_finder(
    kind: FindingKind, *, include_open: bool = False
) -> Callable[[Finder], Finder]:
    """Register a finder for `kind`. It receives ended turns, or all turns if `include_open`."""

    def register(finder: Finder) -> Finder:
        _FINDERS.append((kind, finder, include_open))
        return finder

    return register


def _build_finding(
    kind: FindingKind, row: Row, description: str, culprit: Culprit, severity: Severity = "warning"
) -> Finding:
    culprit_kind, name = culprit if culprit and culprit[1] else (None, None)
    message = f"Turn {row.turn_index} {description}."
    return Finding(row.id, row.turn_index, kind, message, name, culprit_kind, severity)  # type: ignore[arg-type]


def _register_describer(kind: FindingKind) -> Callable[[Describer], Describer]:
    """Register the function that describes the outliers of `kind`."""

    def register(describer: Describer) -> Describer:
        _DESCRIBERS[kind] = describer
        return describer

    return register


def _format_baseline(baseline: str, cohort: baselines.CohortBaseline | None) -> str:
    return f"against a usual {baseline}{' for turns like it' if cohort else ''}"


@_register_describer("slow_prep")
def _describe_slow_prep(
    outlier_turns: list[Outlier], turns: Sequence[RowAndFacts], settings: AgentSettings
) -> Iterator[FindingDraft]:
    for row, facts, duration_ms, baseline, cohort in outlier_turns:
        comparison = _format_baseline(_format_duration(baseline), cohort)
        description = f"spent {_format_duration(duration_ms)} in prep {comparison}"
        document = (
            _get_top_document(facts) if row.retrieval_ms * 2 >= duration_ms - baseline else None
        )
        if document:
            description += (
                f"; retrieval took {_format_duration(row.retrieval_ms)} and put {document[1]} first"
            )
        yield row, description, document and ("document", document[0])


@_register_describer("slow_graph")
def _describe_slow_graph(
    outlier_turns: list[Outlier], turns: Sequence[RowAndFacts], settings: AgentSettings
) -> Iterator[FindingDraft]:
    times: dict[tuple[str, str], list[float]] = {}
    for _, facts in turns:
        for kind, name, step_ms in facts.slowest:
            times.setdefault((kind, name), []).append(step_ms)
    median_ms = {
        step: median(duration_ms) if len(duration_ms) > 2 else 0
        for step, duration_ms in times.items()
    }
    for row, facts, duration_ms, baseline, cohort in outlier_turns:
        comparison = _format_baseline(_format_duration(baseline), cohort)
        description = f"spent {_format_duration(duration_ms)} in the graph {comparison}"
        steps = [s for s in facts.slowest if s[0] != "retrieval" or s[2] > row.prep_latency_ms]
        culprit: Culprit = None
        if steps:
            if cohort:
                ms_by_kind = {
                    "model": row.model_ms,
                    "tool": row.tool_ms,
                    "retrieval": row.retrieval_ms,
                }
                increases = [
                    (ms_by_kind.get(s[0], 0) - cohort.step_ms.get(s[0], 0), s[2]) for s in steps
                ]
                kind, name, step_ms = steps[increases.index(max(increases))]
            else:
                kind, name, step_ms = max(steps, key=lambda step: step[2] - median_ms[step[:2]])
            description += (
                f"; {'retrieval' if kind == 'retrieval' else name} took {_format_duration(step_ms)}"
            )
            document = _get_top_document(facts)
            culprit = (
                ("document", document and document[0]) if kind == "retrieval" else (kind, name)
            )
        yield row, description, culprit


@_register_describer("cost_spike")
def _describe_cost_spikes(
    outlier_turns: list[Outlier], turns: Sequence[RowAndFacts], settings: AgentSettings
) -> Iterator[FindingDraft]:
    # A short conversation has no per-item cost baseline, so the largest item is named.
    by_turn = (
        [{}]
        if outlier_turns[0].cohort
        else [_compute_cost_breakdown(facts, settings) for _, facts in turns]
    )
    median_costs: dict[tuple[str, str], float] = {}
    for row, facts, cents, baseline, cohort in outlier_turns:
        is_partial = row.is_partly_priced()
        comparison = _format_baseline(format_money(baseline), cohort)
        description = f"cost {'at least ' if is_partial else ''}{format_money(cents)} {comparison}"
        parts = _compute_cost_breakdown(facts, settings)
        for part in parts.keys() - median_costs.keys():
            median_costs[part] = median(cost.get(part, 0) for cost in by_turn)
        culprit = max(parts, key=lambda part: parts[part] - median_costs[part], default=None)
        if culprit and (parts[culprit] - median_costs[culprit]) * 3 >= cents - baseline:
            description += f"; {culprit[1]} accounts for {_format_cost_share(parts[culprit], row)}"
        else:
            culprit = None
            if row.settled_cost_cents is not None and row.cost_cents is not None:
                estimate = format_money(row.cost_cents)
                description += f"; that is what was billed, and its steps explain {estimate}"
        yield row, description, culprit


def _format_cost_share(cents: float, row: Row) -> str:
    """Format `cents` as money or, if `row` is settled, as a share of its estimated cost.

    A settled cost has no line items.
    """
    if row.settled_cost_cents is None or not row.cost_cents:
        return format_money(cents)
    return f"{cents / row.cost_cents:.0%} of its estimate before billing"


def _compute_cost_breakdown(
    facts: TurnFacts, settings: AgentSettings
) -> dict[tuple[str, str], float]:
    parts: dict[tuple[str, str], float] = {}
    for line in facts.lines:
        if line.name and (cents := costs.price_line_item(line, settings)[0]):
            parts[line.kind, line.name] = parts.get((line.kind, line.name), 0) + cents
    return parts


@_register_finder("tool_error", include_open=True)
def _find_tool_errors(
    turns: Sequence[RowAndFacts], settings: AgentSettings
) -> Iterator[FindingDraft]:
    for index, (row, facts) in enumerate(turns):
        if not facts.failed_tools:
            continue
        outcome_clauses = {
            "succeeded": "; the agent answered anyway",
            "failed": ", and the turn failed",
        }
        recovered = dict.fromkeys(facts.recovered_tools, "")
        # A tool that rejects a mistyped id works correctly, and the user then corrects the id.
        for tool in facts.error_result_tools if row.status == "succeeded" else ():
            for later, later_facts in turns[index + 1 : index + 1 + _MAX_RECOVERY_TURNS]:
                if tool in later_facts.tools and (
                    tool not in later_facts.failed_tools or tool in later_facts.recovered_tools
                ):
                    recovered.setdefault(tool, f" in turn {later.turn_index}")
        for tool in sorted(facts.failed_tools, key=recovered.__contains__)[:3]:
            if tool in recovered:
                description = f"got an error from {tool}, and got past it{recovered[tool]}"
                yield row, description, ("tool", tool), "note"
            else:
                yield (
                    row,
                    f"got an error from {tool}{outcome_clauses.get(row.status, '')}",
                    ("tool", tool),
                )


@_register_finder("tool_loop", include_open=True)
def _find_tool_loops(
    turns: Sequence[RowAndFacts], settings: AgentSettings
) -> Iterator[FindingDraft]:
    for row, facts in turns:
        if facts.repeated_tool:
            tool, calls = facts.repeated_tool
            description = f"called {tool} {calls} times with the same arguments"
            yield row, description, ("tool", tool)


@_register_describer("weak_retrieval")
def _describe_weak_retrievals(
    outlier_turns: list[Outlier], turns: Sequence[RowAndFacts], settings: AgentSettings
) -> Iterator[FindingDraft]:
    for row, facts, score, baseline, cohort in outlier_turns:
        name, document_id, *_ = next(hit for hit in facts.hits if hit[3] == score)
        description = (
            f"its best hit scored {score:.2f} {_format_baseline(f'{baseline:.2f}', cohort)}"
        )
        yield row, f"found nothing close: {description}", ("document", name or document_id)


@_register_finder("context_growth")
def _find_context_growth(
    turns: Sequence[RowAndFacts], settings: AgentSettings
) -> Iterator[FindingDraft]:
    """Yield a finding for the first of `turns` from which the prompt stays above the growth
    threshold.
    """
    sized = [(row, facts.prompt_tokens) for row, facts in turns if facts.prompt_tokens]
    if len(sized) < baselines.MIN_BASELINE_TURNS:
        return
    initial_tokens = median(tokens for _, tokens in sized[: baselines.GROWTH_TURNS])
    threshold = max(baselines.GROWTH_RATIO * initial_tokens, baselines.LARGE_PROMPT_TOKENS)
    for index, (row, tokens) in enumerate(sized[:-1]):
        if tokens > threshold and all(
            later > threshold for _, later in sized[index : index + baselines.GROWTH_TURNS]
        ):
            description = (
                f"sent a prompt of {tokens:,} tokens against {initial_tokens:,.0f} at the start,"
                f" and the latest sent {sized[-1][1]:,}"
            )
            yield row, description, ("model", row.model), "note"
            return


def _get_top_document(facts: TurnFacts) -> tuple[str, str] | None:
    """Return the top hit's document name, without and with its chunk."""
    if not facts.hits:
        return None
    name, document_id, index, _, chunk_id = facts.hits[0]
    chunk = chunk_id if index is None else index
    title = name or document_id
    return (title, title if chunk is None else f"{title} chunk {chunk}") if title else None


def _format_duration(milliseconds: float) -> str:
    return f"{milliseconds:,.0f} ms" if milliseconds < 10_000 else f"{milliseconds / 1000:,.1f} s"
