"""Reports the unguarded tools that a replay executed, and updates the tool inventory."""

from collections import Counter
from collections.abc import Sequence

from turnlog.services.common.context import Context
from turnlog.services.replay.records import Replay
from turnlog.services.turn_store.conversation_reader import load_agent_settings
from turnlog.services.turn_store.records import Conversation
from turnlog.services.turn_store.tool_inventory import extract_records, load_records, save_records
from turnlog.traces.models import Turn
from turnlog.traces.replay.outcomes import Outcome
from turnlog.traces.replay.summary import Line


def save_tool_records(context: Context, replay: Replay, turn: Turn) -> None:
    """Add the tools of `turn` to the agent's inventory, because the indexer skips replay turns."""
    records = extract_records(turn, int(context.store.now() * 1e9), replay.expires_at)
    save_records(context, replay.agent_id, records)


def find_untraced_tools(context: Context, fork: Conversation) -> list[str]:
    """Return the names of the tools that ran without trace context since `fork` was created.

    The fork's case may have caused these calls.
    """
    return [
        name
        for name, record in load_records(context, fork.agent_id).items()
        if any(time * 1e9 >= fork.forked_at_ns for time in record.suspect_times)
    ]


def describe_real_actions(
    context: Context, replay: Replay, outcomes: Sequence[Outcome]
) -> list[Line]:
    """Return a summary line for each unguarded tool that was executed in `outcomes`.

    Tools that ran without trace context during `replay` are also listed.
    """
    rules = load_agent_settings(context, replay.agent_id).tools
    safe_tools = {name for name, rule in rules.items() if rule.safe_in_what_if}
    case_counts = Counter(name for outcome in outcomes for name in outcome.unguarded_tools_run)
    lines = [
        Line(
            f"{name} is not guarded, and ran for real in {count:,} of {len(outcomes):,} cases",
            "plain" if name in safe_tools else "bad",
        )
        for name, count in case_counts.most_common()
    ]
    start, end = replay.created_ns / 1e9, (replay.ended_ns or float("inf")) / 1e9
    return lines + [
        Line(f"{name} ran for real without trace context, possibly for these cases", "bad")
        for name, record in sorted(load_records(context, replay.agent_id).items())
        if name not in safe_tools and any(start <= time <= end for time in record.suspect_times)
    ]
