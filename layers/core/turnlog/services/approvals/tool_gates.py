"""Lists the tools that require approval, and the tools that can enforce an approval gate."""

from msgspec import Struct

from turnlog.services.common.context import Context
from turnlog.services.turn_store.conversation_reader import load_agent_settings
from turnlog.services.turn_store.tool_inventory import ToolRecord, load_records, save_records


class GatedTools(Struct):
    gated_tools: list[str]


class KnownTool(Struct):
    tool: str
    honors_gate: bool


class KnownTools(Struct):
    tools: list[KnownTool]


def register_guarded_call(
    context: Context,
    agent_id: str,
    tool: str,
    *,
    is_decorated: bool,
    has_trace_context: bool,
    during_what_if: bool,
) -> GatedTools:
    """Record that a guarded call of `tool` is starting, and return the agent's gated tools."""
    record = ToolRecord(tool, context.get_retention_expiry(), is_decorated=is_decorated)
    if not has_trace_context:
        record.untraced_expires_at = record.expires_at
        record.suspect_times = [context.store.now()] if during_what_if else []
    save_records(context, agent_id, [record])
    rules = load_agent_settings(context, agent_id).tools
    return GatedTools([name for name, rule in rules.items() if rule.requires_approval])


def list_tools(context: Context, agent_id: str) -> KnownTools:
    return KnownTools(
        [
            KnownTool(
                name,
                record.asks_if_required or (record.is_decorated and record.is_guarded is not False),
            )
            for name, record in sorted(load_records(context, agent_id).items())
        ]
    )
