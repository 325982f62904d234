"""Estimates a replay's cost, duration and checks before it starts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from turnlog.errors import InvalidInputError, NotFound
from turnlog.services.common.context import Context
from turnlog.services.forks.unguarded_tools import UnguardedTool, find_unguarded_tools
from turnlog.services.replay.selection import SelectedTurns
from turnlog.services.replay.turn_reader import TurnReader
from turnlog.services.turn_store.conversation_reader import load_agent_settings
from turnlog.traces.pricing import costs
from turnlog.traces.replay.cases import build_original_observation, read_case
from turnlog.traces.replay.checks import CHECK_KINDS, iter_checks
from turnlog.traces.replay.outcomes import Outcome

_CHECK_SAMPLE_SIZE = 20
_MAX_PROPOSED_CHECKS = 6


class Estimate(Struct):
    """Assumes that each case has the cost and latency of its original turn."""

    cases: int
    cost_cents: float | None
    unpriced_cases: int  # excluded from the cost
    run_seconds: float  # at a concurrency of 1
    has_webhook: bool
    unguarded_tools: list[UnguardedTool]
    matching: int  # turns that match the filter, ignoring the limit
    without_message: int = 0  # turns skipped because they have no user message
    proposed_checks: list[str] = []  # the most frequent checks in a sample of the turns
    pending: int = 0


def estimate_turns(context: Context, agent_id: str, selected: SelectedTurns) -> Estimate:
    unguarded = find_unguarded_tools(context, agent_id)
    costs_and_latencies = [
        (None if row.is_partly_priced() else row.get_billed_cents(), row.latency_ms)
        for _, row in selected.turns
    ]
    estimate = _build_estimate(context, agent_id, costs_and_latencies, unguarded)
    estimate.matching, estimate.without_message = selected.matching, selected.without_message
    estimate.proposed_checks, estimate.pending = (
        _describe_proposed_checks(context, agent_id, selected),
        selected.pending,
    )
    return estimate


def estimate_cases(context: Context, agent_id: str, cases: Sequence[Any]) -> Estimate:
    costs_and_latencies = [
        (outcome.cost_cents, outcome.latency_ms or 0) for outcome in _read_originals(cases)
    ]
    unguarded = find_unguarded_tools(context, agent_id, get_called_tool_names(cases))
    return _build_estimate(context, agent_id, costs_and_latencies, unguarded)


def get_called_tool_names(cases: Sequence[Any]) -> Iterator[str]:
    """Yield the names of the tools that the original turns of `cases` called.

    These tools may be missing from the agent's tool inventory.
    """
    return (tool.name for outcome in _read_originals(cases) for tool in outcome.tools or ())


def _read_originals(cases: Sequence[Any]) -> Iterator[Outcome]:
    for case in cases:
        with suppress(InvalidInputError):
            yield build_original_observation(read_case(case)[0]).outcome


def _build_estimate(
    context: Context,
    agent_id: str,
    costs_and_latencies: Sequence[tuple[float | None, int]],
    unguarded: list[UnguardedTool],
) -> Estimate:
    priced = [cents for cents, _ in costs_and_latencies if cents is not None]
    return Estimate(
        len(costs_and_latencies),
        costs.round_cents(sum(priced)) if priced else None,
        len(costs_and_latencies) - len(priced),
        sum(milliseconds for _, milliseconds in costs_and_latencies) / 1000,
        bool(load_agent_settings(context, agent_id).webhook_url),
        unguarded,
        len(costs_and_latencies),
    )


def _describe_proposed_checks(
    context: Context, agent_id: str, selected: SelectedTurns
) -> list[str]:
    reader, counts = TurnReader(context, agent_id), Counter[str]()
    reviewed_first = sorted(selected.turns, key=lambda turn: turn[1].verdict != "wrong")
    for trace_id, row in reviewed_first[:_CHECK_SAMPLE_SIZE]:
        with suppress(NotFound):
            checks = reader.read(row.conversation_id, trace_id).build_checks(selected.target, {})
            counts.update(
                CHECK_KINDS[name].describe(str(value), is_fix=True)
                for name, value in iter_checks(checks)
            )
    return [description for description, _ in counts.most_common(_MAX_PROPOSED_CHECKS)]
