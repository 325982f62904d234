"""Reindexes a conversation's last turn once it is idle, which makes the indexer grade it."""

from turnlog.services.analytics.filters import Filters
from turnlog.services.analytics.indexer import index_turns
from turnlog.services.analytics.turn_query import TurnSelection, query_index
from turnlog.services.common.context import Context
from turnlog.services.grading.subjects import IDLE_SECONDS

_CONVERSATIONS_PER_STEP = 500
_MIN_INTERVAL_SECONDS = 120


def grade_idle_conversations(context: Context, agent_id: str, attempts: int) -> float | None:
    def list_awaiting(selection: TurnSelection) -> list[tuple[str, float]]:
        return selection.query.run(f"""
            SELECT trace_id, updated_at FROM {selection.turns_sql}
            WHERE conversation_key IN (
                SELECT conversation_key FROM {selection.turns_sql} WHERE awaits_idle)
            QUALIFY awaits_idle AND 1 = row_number() OVER (
                PARTITION BY conversation_key ORDER BY start_ns DESC, trace_id DESC)
            ORDER BY updated_at LIMIT {_CONVERSATIONS_PER_STEP}""")

    rows, _ = query_index(context, agent_id, Filters(), list_awaiting, estimate_pending=False)
    now = context.store.now()
    idle_ids = [trace_id for trace_id, updated_at in rows if updated_at + IDLE_SECONDS <= now]
    index_turns(context, list(map(bytes.fromhex, idle_ids)))
    if len(idle_ids) < len(rows):
        return max(rows[len(idle_ids)][1] + IDLE_SECONDS, now + _MIN_INTERVAL_SECONDS)
    return now if len(rows) == _CONVERSATIONS_PER_STEP else None
