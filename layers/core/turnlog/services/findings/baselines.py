"""An agent's baselines per cohort of turns, stored in the table so findings need no query."""

from functools import cache

import msgspec
from msgspec import Struct

from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.traces.analysis.turn_summary import TurnFacts
from turnlog.traces.findings.baselines import (
    CohortBaseline,
    CohortBaselineLookup,
    compute_cohort_key,
)
from turnlog.traces.models import AgentSettings, Row

MIN_COHORT_TURNS = 10

_STALE_CHANGE_RATIO = 0.1
_SMALL_AGENT_TURNS = 100
_TTL_SECONDS = 3600
_INDEXER_TIMEOUT_SECONDS = 1


class StoredBaselines(Struct):
    likenesses: dict[int, CohortBaseline] = {}
    turns: int = 0  # the agent's turn count at `made_at`
    prices: str = ""  # hash of the prices that the cost baselines use
    made_at: float = 0

    def is_stale(self, turn_count: int, settings: AgentSettings, now: float) -> bool:
        if max(turn_count, self.turns) < MIN_COHORT_TURNS:
            return False
        return (
            abs(turn_count - self.turns)
            > (_STALE_CHANGE_RATIO * self.turns if turn_count > _SMALL_AGENT_TURNS else 0)
            or self.prices != hash_prices(settings)
            or now - self.made_at > _TTL_SECONDS
        )


def hash_prices(settings: AgentSettings) -> str:
    tools = {n: r.price_cents for n, r in settings.tools.items() if r.price_cents is not None}
    encoded = msgspec.json.encode((settings.models, tools), order="sorted")
    return storage_keys.hash_text(encoded.decode())


def load_baselines(context: Context, agent_id: str) -> StoredBaselines:
    key = storage_keys.get_index_baselines_key(context.tenant, agent_id)
    return context.store.get(key, StoredBaselines) or StoredBaselines()


def create_baseline_lookup(
    context: Context, agent_id: str, settings: AgentSettings, *, can_wait: bool = True
) -> CohortBaselineLookup:
    """Return a function that returns a turn's cohort baseline.

    The baselines of `agent_id` are loaded on first use.
    """

    @cache
    def load_cohorts() -> dict[int, CohortBaseline]:
        if not (stored := load_baselines(context, agent_id)).likenesses and can_wait:
            # A new agent's first turns may not be indexed yet.
            context.deployment.feed.drain_changes(context.tenant, _INDEXER_TIMEOUT_SECONDS)
            stored = load_baselines(context, agent_id)
        if stored.prices != hash_prices(settings):
            # Baselines computed with old prices could flag every turn as a cost spike.
            for cohort in stored.likenesses.values():
                cohort.baselines.pop("cost_spike", None)
        return stored.likenesses

    def find_cohort(row: Row, facts: TurnFacts) -> CohortBaseline | None:
        return load_cohorts().get(compute_cohort_key(row, facts))

    return find_cohort
