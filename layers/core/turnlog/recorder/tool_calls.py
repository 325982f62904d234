"""The tool call step. In a what-if run, its body runs only after it is allowed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

from opentelemetry import context, trace
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from turnlog.recorder.approvals import ApprovalRequest, Decision
from turnlog.recorder.connection import logger
from turnlog.recorder.steps import Attributes, Step
from turnlog.recorder.threads import is_event_loop_running, run_in_thread
from turnlog.recorder.tracing import build_approval_request
from turnlog.recorder.values import to_json
from turnlog.recorder.what_if import Origin, WhatIfRun, list_active_runs

ToolType = Literal[
    "code_execution",
    "api_call",
    "knowledge_search",
    "connector_action",
    "mcp",
    "subagent",
    "function",
]

GUARDED_ATTRIBUTE = "turnlog.tool.guarded"

_ENCLOSING_CALL_KEY = context.create_key("turnlog-tool-call")
_WOULD_BLOCK_REASON = (
    "Waiting for approval would block the event loop. Use `async with` or an async function."
)


class ToolRefused(Exception):
    """The call was not allowed, so its body did not run."""

    def __init__(self, tool: str, decision: Decision, what_if: bool = True) -> None:
        super().__init__(tool, decision, what_if)
        self.tool, self.decision, self.what_if = tool, decision, what_if

    def __str__(self) -> str:
        cause = "allowed in this what-if run" if self.what_if else "approved"
        refusal = f"{self.tool} did not run, because it was not {cause}."
        return f"{refusal} {self.decision.reason}" if self.decision.reason else refusal

    @property
    def result(self) -> dict[str, str]:
        """The value to return to the model instead of the tool's result."""
        return {"refused": str(self)}


@dataclass(eq=False)
class ToolCall(Step):
    name: str
    input: object
    type: ToolType
    call_id: str | None
    output: object = None
    decision: Decision | None = None
    _is_decorated: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._approval: Decision | None = None  # a person's approval, given on entry
        self._outer_call: ToolCall | None = None
        self._is_allowed = self._is_duplicate = False
        self._skipped: Literal["recorded", "refused"] | None = None

    def __enter__(self) -> Self:
        super().__enter__()
        with self._guard_entry():
            if self._needs_what_if_approval():
                self._wait_for_approval(what_if=True)
            if self._needs_gate_check() and self._check_gate():
                self._wait_for_approval(what_if=False)
        return self

    async def __aenter__(self) -> Self:
        super().__enter__()
        request_decision = self._tracing.approvals.request_decision_async
        with self._guard_entry():
            if self._needs_what_if_approval():
                self._apply_decision(
                    await request_decision(self._build_entry_request(what_if=True))
                )
            if self._needs_gate_check() and await run_in_thread(self._check_gate):
                self._apply_decision(
                    await request_decision(self._build_entry_request(what_if=False))
                )
        return self

    def ask_approval(self, *, if_required: bool = False, timeout: float | None = None) -> Decision:
        """Block until a person decides.

        With `if_required`, block only if the agent's settings gate the tool.
        """
        request_decision = self._tracing.approvals.request_decision
        self.decision = self._approval or request_decision(
            self._build_request(self.call_id, if_required, timeout)
        )
        return self.decision

    async def ask_approval_async(
        self, *, if_required: bool = False, timeout: float | None = None
    ) -> Decision:
        request_decision = self._tracing.approvals.request_decision_async
        self.decision = self._approval or await request_decision(
            self._build_request(self.call_id, if_required, timeout)
        )
        return self.decision

    @contextmanager
    def _guard_entry(self) -> Iterator[None]:
        """End the step if entry raises, because Python then calls no `__exit__`."""
        try:
            yield
        except BaseException as error:
            self._end_step(None if isinstance(error, ToolRefused) else error)
            raise
        self._is_allowed = True

    def _find_origin(self) -> tuple[trace.Span, Origin]:
        span, origin = super()._find_origin()
        if isinstance(origin, WhatIfRun) or not self._tracing.what_if_only:
            return span, origin
        runs = list_active_runs()
        if origin == "unknown" and len(runs) == 1:
            return trace.NonRecordingSpan(runs[0].parent), runs[0]
        return span, WhatIfRun()

    def _needs_what_if_approval(self) -> bool:
        run = self._origin
        if self._is_duplicate_of_allowed_call() or not isinstance(run, WhatIfRun):
            return False
        if self.type == "knowledge_search" or self.name in run.safe_tools:
            return False
        return not self._load_recorded_result(run)

    def _needs_gate_check(self) -> bool:
        if not self._is_decorated:
            return self._origin == "unknown"  # report to turnlog that the guard is ineffective
        return not (self._skipped or self._approval)

    def _check_gate(self) -> bool:
        """Return whether the call must wait for approval.

        A `with` block opts in through `ask_approval`.
        """
        is_gated = self._tracing.gates.check_call(
            self.name, is_decorated=self._is_decorated, has_trace_context=self._origin != "unknown"
        )
        return is_gated and self._is_decorated

    def _wait_for_approval(self, *, what_if: bool) -> None:
        run = self._origin
        owns_thread = (
            isinstance(run, WhatIfRun) and run.dedicated_thread_id == threading.get_ident()
        )
        if is_event_loop_running() and not owns_thread:
            self._refuse_call(_WOULD_BLOCK_REASON)
        self._apply_decision(
            self._tracing.approvals.request_decision(self._build_entry_request(what_if=what_if))
        )

    def _is_duplicate_of_allowed_call(self) -> bool:
        """Return whether this call duplicates an enclosing call that is already allowed.

        A nested `with` block and decorated function count as one call.
        """
        outer = self._outer_call
        if not outer or outer.name != self.name or type(outer) is type(self):
            return False
        if not outer._is_allowed or outer._is_duplicate:
            return False
        outer._is_duplicate = self._is_duplicate = True
        if outer.decision and outer.decision.by_person:
            self._approval = outer.decision
        return True

    def _load_recorded_result(self, run: WhatIfRun) -> bool:
        """Return False: a `with` block cannot skip its body without raising."""
        return False

    def _apply_decision(self, decision: Decision) -> None:
        if not decision:
            refusal = ToolRefused(self.name, decision, isinstance(self._origin, WhatIfRun))
            self.decision, self.output, self._skipped = decision, refusal.result, "refused"
            raise refusal
        if decision.by_person:
            self._approval = self.decision = decision

    def _refuse_call(self, reason: str) -> None:
        logger.warning("A call to %s was refused. %s", self.name, reason)
        self._apply_decision(Decision("unavailable", reason))

    def _build_entry_request(self, *, what_if: bool) -> ApprovalRequest | None:
        if not self.span.get_span_context().is_valid:
            # An approval belongs to a turn, so generate a trace id for a call without trace
            # context.
            ids = RandomIdGenerator()
            self.span = trace.NonRecordingSpan(
                trace.SpanContext(ids.generate_trace_id(), ids.generate_span_id(), is_remote=False)
            )
        # Omit the call id, which an earlier call may have used for its own approval.
        request = self._build_request(None, not what_if, None)
        if request:
            request.body["what_if"] = what_if
        return request

    def _build_request(
        self, call_id: str | None, if_required: bool, timeout: float | None
    ) -> ApprovalRequest | None:
        self._send_unended_span()
        conversation_id, name = self._conversation_id, self.name
        return build_approval_request(
            self.span, conversation_id, name, self.input, call_id, if_required, timeout
        )

    def _send_unended_span(self) -> None:
        self._tracing.send_unended(self.span)

    def _create_parent_context(self) -> context.Context:
        parent = super()._create_parent_context()
        self._outer_call = _get_enclosing_call()
        return context.set_value(_ENCLOSING_CALL_KEY, self, parent)

    def _is_long_running(self) -> bool:
        # Without this span, the subagent's steps would be attributed to the main agent.
        return self.type == "subagent"

    def _describe_start(self) -> tuple[str, str, Attributes]:
        attributes = {
            "gen_ai.tool.name": self.name,
            "gen_ai.tool.call.id": self.call_id,
            "gen_ai.tool.call.arguments": None if self.input is None else to_json(self.input),
            "turnlog.tool.type": self.type,
            GUARDED_ATTRIBUTE: "true",
        }
        return "execute_tool", self.name, attributes

    def _get_end_attributes(self) -> Attributes:
        output, decision = self.output, self.decision
        if decision is not None and not decision and output is None:
            output = {"status": decision.status, "reason": decision.reason}
        return {
            "gen_ai.tool.call.result": None if output is None else to_json(output),
            **self._get_outcome_attributes(),
        }

    def _get_outcome_attributes(self) -> Attributes:
        """Return the attributes that state whether the call ran, and its cost."""
        cents, decision = self.cost_cents, self.decision
        if decision is not None and not decision:
            # The server does not bill denied calls, but it may have no record of this denial.
            cents = 0 if decision.status == "unavailable" else None
        if not self._skipped:
            return {"turnlog.cost_cents": cents}
        return {
            "turnlog.cost_cents": 0 if self._skipped == "recorded" else cents,
            "turnlog.tool.skipped": self._skipped,
            "turnlog.tool.refusal": None if decision is None else decision.reason,
        }


def get_enclosing_approval(tool: str) -> Decision | None:
    """Return the approval granted on entry to the enclosing call of `tool`, or None."""
    call = _get_enclosing_call()
    return call._approval if call and call.name == tool else None


def _get_enclosing_call() -> ToolCall | None:
    call = context.get_value(_ENCLOSING_CALL_KEY)
    return call if isinstance(call, ToolCall) else None
