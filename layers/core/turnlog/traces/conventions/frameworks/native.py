"""turnlog's own span attributes, set by the recorder, posted turns or any other sender."""

from typing import get_args

from turnlog.traces.conventions.base import Convention
from turnlog.traces.models import StepKind, ToolType

RECORDER_SCOPE = "turnlog.recorder"

AGENT_ID = "turnlog.agent.id"
APPROVAL_ID = "turnlog.approval.id"
APPROVAL_STATUS = "turnlog.approval.status"
GUARDED_ATTRIBUTE = "turnlog.tool.guarded"
# Why a guarded tool did not run in a what-if run: "recorded" or "refused".
SKIPPED_ATTRIBUTE = "turnlog.tool.skipped"
REFUSAL_ATTRIBUTE = "turnlog.tool.refusal"
# Marks the span that lasts as long as the webhook's handler. It is not a step of its turn.
WEBHOOK_HANDLER = "turnlog.webhook.handler"
PROVISIONAL_ATTRIBUTE = "turnlog.provisional"
REQUESTED_CENTS = "turnlog.requested_tools.cost_cents"

CONVENTION = Convention(
    kinds={"turnlog.step.kind": {kind: kind for kind in get_args(StepKind) if kind != "approval"}},
    names={
        "conversation": ("turnlog.conversation.id",),
        "agent_id": (AGENT_ID,),
        "turn_id": ("turnlog.turn.id",),
        "release": ("turnlog.release",),
        "environment": ("turnlog.environment",),
        "prompt_version": ("turnlog.prompt_version",),
        "tags": ("turnlog.tags",),
        "metadata": ("turnlog.metadata",),
        "first_token_ms": ("turnlog.first_token_ms",),
        "tool_type": ("turnlog.tool.type",),
        "cost_cents": ("turnlog.cost_cents",),
        "input_text": ("turnlog.input",),
        "output_text": ("turnlog.output",),
        "operation": (APPROVAL_STATUS,),
        "stated_input": ("turnlog.input",),
        "stated_output": ("turnlog.output",),
        "stated_tool_type": ("turnlog.tool.type",),
        "stated_row": ("turnlog.row",),
        "provisional": (PROVISIONAL_ATTRIBUTE,),
        "requested_cents": (REQUESTED_CENTS,),
    },
    tool_types={name: name for name in get_args(ToolType) if name != "function"},
)
