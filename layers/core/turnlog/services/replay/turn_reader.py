"""Reads a stored turn's outcome, and proposes checks for it."""

from msgspec import Struct

from turnlog.guardrails import Scrubber
from turnlog.services.common.context import Context
from turnlog.services.findings.answer_findings import check_answer
from turnlog.services.findings.baselines import create_baseline_lookup
from turnlog.services.findings.sources import load_attribution
from turnlog.services.replay.histories import HistoryCache
from turnlog.services.replay.real_actions import find_untraced_tools
from turnlog.services.turn_store.conversation_reader import load_agent_settings
from turnlog.services.turn_store.details import locate_turn
from turnlog.services.turn_store.records import Conversation
from turnlog.traces.analysis.span_summary import SpanSummary
from turnlog.traces.findings import rules
from turnlog.traces.models import Turn
from turnlog.traces.replay.checks import Checks, build_checks, iter_checks
from turnlog.traces.replay.outcomes import Observation, observe_turn
from turnlog.traces.replay.proposals import FixTarget, propose_checks, propose_source_checks
from turnlog.traces.replay.quiet_period import find_handler_span
from turnlog.traces.sources.attribution import SourceAttribution


class AnalyzedTurn(Struct):
    conversation: Conversation
    expires_at: int
    tracing: SourceAttribution
    observed: Observation
    span_count: int
    handler: SpanSummary | None  # the span by which the webhook's handler reports its state

    @property
    def turn(self) -> Turn:
        return self.tracing.turn

    def build_checks(self, target: FixTarget | None, common_checks: Checks) -> Checks:
        proposed = propose_checks(target, self.tracing, self.observed.outcome) if target else {}
        pairs = [*iter_checks(proposed), *iter_checks(common_checks)]
        if target and pairs:
            source_checks = iter_checks(propose_source_checks(self.observed.outcome))
            pairs += (pair for pair in source_checks if pair[0] not in common_checks)
        return build_checks(pairs)


class TurnReader:
    """Reads original and replayed turns, and evaluates both against the baselines of `agent_id`."""

    def __init__(self, context: Context, agent_id: str) -> None:
        self._context, self.histories = context, HistoryCache(context)
        self._baselines = create_baseline_lookup(
            context, agent_id, load_agent_settings(context, agent_id), can_wait=False
        )

    def read(
        self, conversation_id: str, turn_id: str, scrubber: Scrubber | None = None
    ) -> AnalyzedTurn:
        rows, stored, index = locate_turn(self._context, conversation_id, turn_id)
        attribution = load_attribution(rows, stored, index, scrubber)
        answer_findings, followed = check_answer(attribution)
        analysis, summary = stored.summarize_spans(stored.load_span_summaries().values())
        other_findings = rules.detect_findings(
            [(attribution.turn, summary.facts)], rows.settings, self._baselines
        )
        observed = observe_turn(attribution.turn, followed, [*answer_findings, *other_findings])
        if rows.conversation.replay_id:
            observed.outcome.untraced_tools = find_untraced_tools(self._context, rows.conversation)
        head, handler = stored.manifest, find_handler_span(analysis.tree)
        return AnalyzedTurn(
            rows.conversation, head.expires_at, attribution, observed, head.span_count, handler
        )
