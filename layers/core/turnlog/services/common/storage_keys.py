"""The storage key of each record.

Partition keys start with the tenant, except for deployment-wide records such as credentials.
"""

import hashlib
import re
from datetime import date, timedelta
from urllib.parse import unquote

from turnlog.storage.table import CHANGE_FEED_PREFIX, Key, KeyRange

_ROW, _UNLISTED, _FORK = CHANGE_FEED_PREFIX, "u", "f"
_SAFE_NAME_PATTERN = re.compile(r"[a-z0-9][a-z0-9_-]{0,79}")

MANIFEST_SORT_KEY = "h"
CONVERSATION_SORT_KEY = "c"
DUE_INDEX = "#due"
FIRST_START: Key = ("#install", "first-start")
UPGRADE_KEY: Key = ("#install", "upgrade")
CONCURRENCY_LEASES: Key = ("#slots", "held")


def _build_partition(tenant: str, kind: str, name: str = "") -> str:
    """Build a partition key.

    Only `tenant` needs escaping: `kind` is a constant and `name` is last.
    """
    return f"{tenant.replace('%', '%25').replace('#', '%23')}#{kind}#{name}"


def _build_prefix_range(partition: str, prefix: str) -> KeyRange:
    return KeyRange(partition, prefix, chr(ord(prefix) + 1))


def encode_sortable_int(number: int) -> str:
    return f"{number:016x}"


# Turn records and derived data


def get_turn_partition(tenant: str, trace_id: bytes) -> str:
    return _build_partition(tenant, "t", trace_id.hex())


def get_manifest_key(tenant: str, trace_id: bytes) -> Key:
    return get_turn_partition(tenant, trace_id), MANIFEST_SORT_KEY


def get_chunk_key(tenant: str, trace_id: bytes, chunk_id: bytes) -> Key:
    return get_turn_partition(tenant, trace_id), f"k{chunk_id.hex()}"


def get_summary_page_key(tenant: str, trace_id: bytes, page_id: bytes) -> Key:
    return get_turn_partition(tenant, trace_id), f"s{page_id.hex()}"


def get_change_marker_key(tenant: str, trace_id: bytes) -> Key:
    return get_turn_partition(tenant, trace_id), f"{CHANGE_FEED_PREFIX}{trace_id.hex()}"


def get_pending_logs_key(tenant: str, trace_id: bytes, batch_id: bytes) -> Key:
    return get_turn_partition(tenant, trace_id), f"l{batch_id.hex()}"


def get_approval_key(tenant: str, trace_id: bytes, span_id: bytes) -> Key:
    return get_turn_partition(tenant, trace_id), f"a{span_id.hex()}"


def get_turn_scan_key(tenant: str, trace_id: bytes) -> Key:
    return get_turn_partition(tenant, trace_id), "x"


def get_explanation_key(tenant: str, trace_id: bytes) -> Key:
    return get_turn_partition(tenant, trace_id), "e"


def get_judge_grade_key(tenant: str, trace_id: bytes, queue_id: str) -> Key:
    return get_turn_partition(tenant, trace_id), f"j{queue_id}"


def get_push_progress_key(tenant: str, trace_id: bytes, destination: str) -> Key:
    return get_turn_partition(tenant, trace_id), f"p{hash_text(destination)}"


def get_push_claims_range(tenant: str, trace_id: bytes) -> KeyRange:
    return KeyRange(get_turn_partition(tenant, trace_id), "p", "q")


def get_replay_case_key(tenant: str, trace_id: bytes) -> Key:
    return get_turn_partition(tenant, trace_id), "y"


# Conversation records


def get_conversation_partition(tenant: str, conversation_id: str) -> str:
    return _build_partition(tenant, "c", conversation_id)


def get_conversation_key(tenant: str, conversation_id: str) -> Key:
    return get_conversation_partition(tenant, conversation_id), CONVERSATION_SORT_KEY


def build_row_sort_key(start_ns: int, trace_id: bytes) -> str:
    return f"{_ROW}{start_ns:016x}{trace_id.hex()}"


def build_unlisted_sort_key(trace_id: bytes) -> str:
    return f"{_UNLISTED}{trace_id.hex()}"


def is_row(sort_key: str) -> bool:
    return sort_key.startswith(_ROW)


def parse_trace_id(sort_key: str) -> bytes:
    return bytes.fromhex(sort_key[-32:])


def parse_start_ns(sort_key: str) -> int:
    return int(sort_key[1:17], 16)


def get_preceding_sort_key(sort_key: str) -> str:
    """Return the exclusive lower bound of a range that starts at `sort_key`."""
    return f"{_ROW}{int(sort_key[1:], 16) - 1:048x}" if sort_key else ""


def get_rows_range(
    tenant: str, conversation_id: str, after: str = "", before: str = ""
) -> KeyRange:
    full_range = _build_prefix_range(get_conversation_partition(tenant, conversation_id), _ROW)
    return KeyRange(full_range.partition, after or full_range.after, before or full_range.before)


def get_unlisted_range(tenant: str, conversation_id: str) -> KeyRange:
    return _build_prefix_range(get_conversation_partition(tenant, conversation_id), _UNLISTED)


def get_fork_key(tenant: str, conversation_id: str, fork_id: str) -> Key:
    return get_conversation_partition(tenant, conversation_id), f"{_FORK}{fork_id}"


def get_forks_range(tenant: str, conversation_id: str) -> KeyRange:
    return _build_prefix_range(get_conversation_partition(tenant, conversation_id), _FORK)


def get_webhook_failure_key(tenant: str, fork_id: str) -> Key:
    return get_conversation_partition(tenant, fork_id), "w"


def get_paused_turn_key(tenant: str, conversation_id: str) -> Key:
    return get_conversation_partition(tenant, conversation_id), "p"


def get_paused_turns_index(tenant: str) -> str:
    return _build_partition(tenant, "P")


def get_secret_index_key(tenant: str, conversation_id: str) -> Key:
    return get_conversation_partition(tenant, conversation_id), "s"


def get_checks_range(tenant: str, conversation_id: str) -> KeyRange:
    """Return the key range of the answer findings of `conversation_id`.

    The findings have a separate partition, because the indexer has no permission to write turns.
    """
    return KeyRange(_build_partition(tenant, "checks", conversation_id))


def get_checked_turns_key(tenant: str, conversation_id: str, sort_key: str) -> Key:
    """Return the key shared by the turns that start in the same 73-minute window as `sort_key`."""
    return get_checks_range(
        tenant, conversation_id
    ).partition, f"n{parse_start_ns(sort_key) >> 42:x}"


def get_answer_findings_key(tenant: str, conversation_id: str, sort_key: str) -> Key:
    return get_checks_range(tenant, conversation_id).partition, f"a{sort_key[1:]}"


def get_checked_turns_range(tenant: str, conversation_id: str) -> KeyRange:
    return _build_prefix_range(get_checks_range(tenant, conversation_id).partition, "n")


def get_answer_findings_range(tenant: str, conversation_id: str) -> KeyRange:
    return _build_prefix_range(get_checks_range(tenant, conversation_id).partition, "a")


def get_archive_erasure_key(tenant: str, conversation_id: str) -> Key:
    return get_conversation_partition(tenant, conversation_id), "erase-archives"


def get_download_prefix(tenant: str, conversation_id: str) -> str:
    return f"downloads/{hash_text(get_conversation_partition(tenant, conversation_id))}"


# Agent records


def get_agent_key(tenant: str, agent_id: str) -> Key:
    return _build_partition(tenant, "agents"), hash_text(agent_id)


def get_agents_range(tenant: str) -> KeyRange:
    return KeyRange(_build_partition(tenant, "agents"))


def get_tool_key(tenant: str, agent_id: str, tool: str) -> Key:
    return get_tools_range(tenant, agent_id).partition, hash_text(tool)


def get_tools_range(tenant: str, agent_id: str) -> KeyRange:
    return KeyRange(_build_partition(tenant, "tools", agent_id))


def get_score_names_key(tenant: str, agent_id: str) -> Key:
    return _build_partition(tenant, "index", agent_id), "score_names"


def get_agent_settings_key(tenant: str, agent_id: str) -> Key:
    return _build_partition(tenant, "agent", agent_id), "settings"


def get_webhook_secret_key(tenant: str, agent_id: str) -> Key:
    return _build_partition(tenant, "agent", agent_id), "webhook"


def get_conversations_index(tenant: str, agent_id: str) -> str:
    return _build_partition(tenant, "C", agent_id)


def get_index_day_key(tenant: str, agent_id: str, day: str) -> Key:
    return get_index_days_range(tenant, agent_id).partition, day


def get_index_days_range(tenant: str, agent_id: str) -> KeyRange:
    return KeyRange(_build_partition(tenant, "index", agent_id), "0", ":")


def get_index_rebuild_key(tenant: str, agent_id: str) -> Key:
    return _build_partition(tenant, "index", agent_id), "building"


def get_index_baselines_key(tenant: str, agent_id: str) -> Key:
    return _build_partition(tenant, "index", agent_id), "norms"


def get_evaluators_key(tenant: str, agent_id: str) -> Key:
    return _build_partition(tenant, "agent", agent_id), "evaluators"


def get_evaluator_state_key(tenant: str, agent_id: str, evaluator_id: str, kind: str) -> Key:
    """Return the key of an evaluator's derived state, in a partition that the indexer may write."""
    return _build_partition(tenant, "index", agent_id), f"evaluator/{evaluator_id}/{kind}"


def get_deletion_key(tenant: str, agent_id: str, conversation_id: str) -> Key:
    return get_deletions_range(tenant, agent_id).partition, hash_text(conversation_id)


def get_deletions_range(tenant: str, agent_id: str) -> KeyRange:
    return KeyRange(_build_partition(tenant, "deleted", agent_id))


def format_day(timestamp_ns: int) -> str:
    days = min(max(timestamp_ns, 0), 2**63 - 1) // (86_400 * 10**9)
    return str(date(1970, 1, 1) + timedelta(days))


def get_tenant_prefix(tenant: str) -> str:
    return _build_partition(tenant, "")[:-1]


def parse_row_tenant(key: Key) -> str | None:
    """Return the tenant if `key` belongs to a row or a change marker, and otherwise None."""
    tenant, _, rest = key[0].partition("#")
    return unquote(tenant) if rest.startswith(("c#", "t#")) and is_row(key[1]) else None


def parse_index_tenant(partition: str) -> str | None:
    """Return the tenant if `partition` belongs to an analytics index, and otherwise None."""
    tenant, _, rest = partition.partition("#")
    return unquote(tenant) if rest.startswith("index#") else None


def parse_conversations_index_tenant(shard: str) -> str | None:
    """Return the tenant if `shard` belongs to a conversation index, and otherwise None."""
    tenant, _, rest = shard.partition("#")
    return unquote(tenant) if rest.startswith("C#") else None


# Tenant records


def get_policy_key(tenant: str) -> Key:
    return _build_partition(tenant, "policy"), "policy"


def get_policy_copy_key(tenant: str, number: int) -> Key:
    return _build_partition(tenant, f"copy{number}#policy"), "policy"


def get_backfill_key(tenant: str) -> Key:
    return _build_partition(tenant, "backfill"), "progress"


def get_credential_key(key_hash: str) -> Key:
    return f"#key#{key_hash}", "key"


def get_api_keys_range(tenant: str) -> KeyRange:
    return KeyRange(_build_partition(tenant, "keys"))


def get_diagnostic_events_range(tenant: str) -> KeyRange:
    return KeyRange(_build_partition(tenant, "arrivals"))


def get_audit_range(tenant: str) -> KeyRange:
    return KeyRange(_build_partition(tenant, "audit"))


def get_destinations_range(tenant: str) -> KeyRange:
    return KeyRange(_build_partition(tenant, "destinations"))


def get_destination_key(tenant: str, name: str) -> Key:
    return get_destinations_range(tenant).partition, hash_text(name)


def get_destination_pause_key(tenant: str, name: str) -> Key:
    return _build_partition(tenant, "rest", name), "rest"


def get_push_backlog_key(tenant: str, subject: str) -> Key:
    return get_job_key(tenant, "", subject)[0], "backlog"


def get_judge_head_key(tenant: str, queue_id: str) -> Key:
    """Return the key of the head record of the LLM evaluator queue `queue_id`.

    The queue is stored in its job's partition, which the indexer may write.
    """
    return get_job_key(tenant, "", queue_id)[0], "head"


def get_judge_usage_key(tenant: str, queue_id: str) -> Key:
    return get_job_key(tenant, "", queue_id)[0], "usage"


def get_judge_entry_key(tenant: str, queue_id: str, priority: int, trace_hex: str) -> Key:
    return get_job_key(tenant, "", queue_id)[0], f"q{priority:d}{trace_hex}"


def get_judge_entries_range(tenant: str, queue_id: str) -> KeyRange:
    return _build_prefix_range(get_job_key(tenant, "", queue_id)[0], "q")


def get_alerts_range(tenant: str) -> KeyRange:
    return KeyRange(_build_partition(tenant, "alerts"))


def get_alert_key(tenant: str, name: str) -> Key:
    return get_alerts_range(tenant).partition, hash_text(name)


def get_usage_event_key(tenant: str, agent_id: str, event_id: str) -> Key:
    return _build_partition(tenant, "usage", event_id), hash_text(agent_id)


def get_unmatched_usage_index(tenant: str, agent_id: str) -> str:
    return _build_partition(tenant, "U", agent_id)


def get_explanation_budget_key(tenant: str, day: int) -> Key:
    return _build_partition(tenant, "budget"), str(day)


def get_delivery_key(tenant: str, delivery_id: str) -> Key:
    return _build_partition(tenant, "delivery", delivery_id), "delivery"


def get_failed_deliveries_range(tenant: str, destination: str) -> KeyRange:
    return KeyRange(_build_partition(tenant, "failed", destination))


def get_deliveries_index(tenant: str) -> str:
    return _build_partition(tenant, "D")


def get_approvals_index(tenant: str, status: str) -> str:
    return _build_partition(tenant, "A", status)


def get_replay_key(tenant: str, replay_id: str) -> Key:
    return _build_partition(tenant, "replay", replay_id), MANIFEST_SORT_KEY


def get_replay_progress_key(tenant: str, replay_id: str, position: int) -> Key:
    return _build_partition(tenant, "replay", replay_id), f"c{position:05}"


def get_replay_progress_range(tenant: str, replay_id: str) -> KeyRange:
    return _build_prefix_range(_build_partition(tenant, "replay", replay_id), "c")


def get_replays_index(tenant: str, agent_id: str) -> str:
    return _build_partition(tenant, "R", agent_id)


def get_job_key(tenant: str, kind: str, subject: str) -> Key:
    return _build_partition(tenant, "job", subject), kind


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def encode_path_segment(name: str) -> str:
    """Return `name` if it is safe on every file system, or else its safe characters plus a hash."""
    if _SAFE_NAME_PATTERN.fullmatch(name):
        return name
    readable = re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:60]
    return f"{readable}~{hash_text(name)[:12]}"


def build_pseudonym(identifier: str) -> str:
    """Return the pseudonym that replaces a scrubbed `identifier`, including in archive paths."""
    return f"redacted-{hash_text(identifier)[:16]}"
