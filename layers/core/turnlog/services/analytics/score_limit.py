"""Applies the limit on score names to scores that ingest could not attribute to an agent."""

from collections import defaultdict
from collections.abc import Sequence

from turnlog.services.analytics.turn_record import TurnRecord
from turnlog.services.common.context import Context
from turnlog.services.turn_store.score_names import BUILT_IN_NAMES, ScoreNameRegistry
from turnlog.storage.store import Transaction


def remove_excess_scores(context: Context, agent_id: str, records: Sequence[TurnRecord]) -> None:
    """Register the score names of `records`, most frequent first, and remove scores whose names
    exceed the limit for `agent_id`.
    """
    records_by_name: defaultdict[str, list[TurnRecord]] = defaultdict(list)
    for record in records:
        for name in record.values["score_values"]:
            if name not in BUILT_IN_NAMES and name not in record.values["score_versions"]:
                records_by_name[name].append(record)
    if not records_by_name:
        return
    expiry_by_name = {
        name: max(record.values["expires_at"] for record in scored)
        for name, scored in sorted(records_by_name.items(), key=lambda item: -len(item[1]))
    }

    def register_names(txn: Transaction) -> list[str]:
        registry = ScoreNameRegistry(txn, context.tenant)
        return [
            name
            for name, expires_at in expiry_by_name.items()
            if not registry.register_name(agent_id, name, expires_at)
        ]

    for name in context.store.transact(register_names):
        for record in records_by_name[name]:
            record.remove_score(name)
