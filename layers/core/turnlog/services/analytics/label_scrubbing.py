"""Scrubbing of label values that an index query returns without their source turns."""

from collections import defaultdict
from collections.abc import Iterable

from turnlog.guardrails import Scrubber
from turnlog.services.analytics.turn_query import TurnSelection
from turnlog.services.common import storage_keys
from turnlog.services.redaction.rules import create_fingerprint_key_loader, load_scrubber
from turnlog.services.redaction.secret_index import load_secrets
from turnlog.services.turn_store.records import Conversation

# The values of these dimensions are computed by turnlog, so they contain no sender's text.
_COMPUTED_DIMENSIONS = frozenset(("time", "status", "feedback", "verdict", "finding"))
_CONVERSATION_BUDGET = 100
_MIN_CONVERSATIONS_PER_LABEL = 2


def build_label_scrubber(
    selection: TurnSelection, labels: Iterable[tuple[str, str | None]]
) -> Scrubber:
    """Return a scrubber that masks the secrets of the conversations that contain `labels`.

    Each label is a `(dimension, value)` pair. A password that is repeated in a tag is recognizable
    only from its conversation. `_CONVERSATION_BUDGET` is divided among the labels, and the earliest
    conversations of each label are read.
    """
    context = selection.context
    values_by_dimension: defaultdict[str, set[str]] = defaultdict(set)
    for dimension, value in labels:
        if value and dimension not in _COMPUTED_DIMENSIONS:
            values_by_dimension[dimension].add(value)
    label_count = sum(map(len, values_by_dimension.values()))
    limit = max(_MIN_CONVERSATIONS_PER_LABEL, _CONVERSATION_BUDGET // max(label_count, 1))
    keys = {
        storage_keys.get_conversation_key(context.tenant, conversation_id)
        for dimension, values in values_by_dimension.items()
        for conversation_id in _find_conversation_ids(selection, dimension, values, limit)
    }
    conversations = context.store.get_many(list(keys), Conversation).values()
    secrets = {
        secret for conversation in conversations for secret in load_secrets(context, conversation)
    }
    return load_scrubber(context).with_secrets(secrets, create_fingerprint_key_loader(context))


def _find_conversation_ids(
    selection: TurnSelection, dimension: str, values: set[str], limit: int
) -> list[str]:
    """Return the ids of the first `limit` conversations with each of `values` in `dimension`."""
    sql, is_list = selection.resolve_dimension(dimension)
    rows = selection.query.run(f"""
        SELECT unnest(min_by(conversation_id, first_ns, {limit})) FROM (
            SELECT label, conversation_id, min(start_ns) AS first_ns FROM (
                SELECT {f"unnest({sql})" if is_list else sql} AS label, conversation_id, start_ns
                FROM {selection.turns_sql})
            WHERE label IN (SELECT unnest({selection.query.bind_list(values, "VARCHAR")}))
            GROUP BY ALL)
        GROUP BY label""")
    return [conversation_id for (conversation_id,) in rows]
