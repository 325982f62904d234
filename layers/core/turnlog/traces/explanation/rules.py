"""Explains a turn by rules, as the fallback when no LLM is configured or the call fails."""

from collections import Counter

from msgspec import Struct

from turnlog.traces.analysis.tool_loops import ToolAttempt, find_longest_loop, hash_arguments
from turnlog.traces.findings.error_kinds import classify_step_error
from turnlog.traces.json_values import as_text
from turnlog.traces.models import Step, ToolCall, Turn
from turnlog.traces.sources.basis import SourceSummary

_NOT_RUN_DESCRIPTIONS = {
    "rejected": "was rejected, and did not run",
    "pending": "is waiting for approval",
    "withdrawn": "was withdrawn, and did not run",
}
_SOURCE_FIXES = {
    "conflicting_sources": "Decide which document is right, and correct or remove the other.",
    "unsourced_value": "Give the model a way to look that value up, and tell it not to guess.",
}


class Narrative(Struct):
    summary: str
    diagnosis: str | None = None
    suggested_fix: str | None = None
    step_ids: list[str] = []


def build_narrative(turn: Turn, source_summary: SourceSummary) -> Narrative:
    narrative = Narrative(_build_summary(turn, source_summary))
    notes: list[str] = []
    fixes: list[str] = []
    for index, step in enumerate(_find_root_causes(turn)):
        call = next((call for call in turn.tool_calls if call.step_id == step.id), None)
        note, fix = _describe_error(step, call if step.kind == "tool" else None)
        notes.append(f"Earlier, {note[0].lower()}{note[1:]}" if index else note)
        fixes.append(fix)
        narrative.step_ids.append(step.id)
    if not notes and (
        call := next((call for call in _list_executed_calls(turn) if call.error), None)
    ):
        # Only the model's messages show this call.
        step = next(step for step in turn.steps if step.id == call.step_id)
        notes, fixes = ([part] for part in _describe_error(step, call))
        narrative.step_ids.append(step.id)
    if loop := _find_loop_calls(turn):
        verb = (
            "requested" if any(call.status in _NOT_RUN_DESCRIPTIONS for call in loop) else "called"
        )
        notes.append(f"{loop[0].tool} was {verb} {len(loop)} times with the same arguments.")
        fixes.append(
            f"Have {loop[0].tool} say plainly when there is nothing more, and cap retries."
        )
        narrative.step_ids += [call.step_id for call in loop[:2]]
    for finding in source_summary.findings:
        if finding.severity == "warning":
            notes.append(finding.message)
            fixes.append(_SOURCE_FIXES[finding.kind])
            if finding.step_id and finding.step_id not in narrative.step_ids:
                narrative.step_ids.append(finding.step_id)
    if turn.status == "incomplete":
        notes.append("The turn never ended: its process stopped, or its last spans were not sent.")
        fixes.append("Flush the tracer before the process exits or freezes.")
    narrative.diagnosis, narrative.suggested_fix = " ".join(notes) or None, next(iter(fixes), None)
    return narrative


def _build_summary(turn: Turn, source_summary: SourceSummary) -> str:
    outcome = {
        "succeeded": "answered",
        "failed": "failed",
        "running": "is still running",
        "awaiting_approval": "is waiting for approval",
        "incomplete": "stopped without ending",
    }[turn.status]
    subject = (
        f'Asked "{_truncate_text(turn.user_message, 160)}", the agent'
        if turn.user_message
        else "The agent"
    )
    sentences = [f"{subject} {outcome} after {turn.latency_ms:,} ms."]
    if turn.retrievals:
        top = turn.retrievals[0]
        chunk = "" if top.chunk is None else f" chunk {top.chunk}"
        score = "" if top.score is None else f" at {top.score:.2f}"
        name = top.document_name or top.document_id or "an unnamed document"
        sentences.append(
            f"Its top retrieval hit, of {len(turn.retrievals)}, was {name}{chunk}{score}."
        )
    if tools := Counter(call.tool for call in _list_executed_calls(turn)):
        tool_descriptions = (
            f"{name} {count} times" if count > 1 else name for name, count in tools.most_common(6)
        )
        sentences.append(f"It called {', '.join(tool_descriptions)}.")
    not_run = {
        (call.tool, call.status): None
        for call in turn.tool_calls
        if call.status in _NOT_RUN_DESCRIPTIONS
    }
    sentences += [
        f"A request to call {tool} {_NOT_RUN_DESCRIPTIONS[status]}." for tool, status in not_run
    ][:6]
    if source_summary.followed:
        sentences.append(f"The answer was based on {', and '.join(source_summary.followed)}.")
    elif source_summary.unknown:
        sentences.append(f"What the answer was based on is unknown. {source_summary.unknown}")
    times_ms = {"retrieval": turn.retrieval_ms, "the model": turn.model_ms, "tools": turn.tool_ms}
    if times_ms[slowest := max(times_ms, key=times_ms.__getitem__)]:
        sentences.append(
            f"The largest share of the time, {times_ms[slowest]:,} ms, went to {slowest}."
        )
    return " ".join(sentences)


def _find_root_causes(turn: Turn) -> list[Step]:
    """Return the steps in `turn` that raised the fatal and the first error, not those that
    re-raised.
    """
    # Some frameworks mark a rejected call's span as failed, although the tool never ran.
    not_run = {call.step_id for call in turn.tool_calls if call.status in _NOT_RUN_DESCRIPTIONS}
    failed = [
        step
        for step in turn.steps
        if step.status == "error" and not (step.kind == "tool" and step.id in not_run)
    ]
    parents = {step.id: step.parent_id for step in turn.steps}
    propagating_ids: set[str] = set()
    for step in failed:
        parent = step.parent_id
        while parent and parent not in propagating_ids:
            propagating_ids.add(parent)
            parent = parents.get(parent)
    origins = [step for step in failed if step.id not in propagating_ids] or failed[-1:]
    if turn.status != "failed" or not origins:
        return origins[:1]
    fatal = next((step for step in reversed(origins) if step.error == turn.error), None)
    fatal = fatal or next(
        (step for step in reversed(failed) if step.error == turn.error), origins[-1]
    )
    return [fatal] if origins[0] is fatal else [fatal, origins[0]]


def _describe_error(step: Step, call: ToolCall | None) -> tuple[str, str]:
    error = (call.error if call else step.error) or ""
    if call:
        target, arguments_clause = (
            call.tool,
            "" if call.input is None else f" with {_truncate_text(call.input, 300)}",
        )
        subject = f"The call to {target}{arguments_clause}"
    else:
        target = step.model if step.kind == "model" and step.model else step.name
        subject = (
            f"The call to the model {target}" if step.kind == "model" else f"The step {target}"
        )
    quoted = _truncate_text(error, 400)
    if kind := classify_step_error(step, error):
        return f'{subject} failed with {kind.description}: "{quoted}".', kind.fix.format(who=target)
    return f'{subject} failed: "{quoted}".', f"Open the step, and read what {target} was given."


def _list_executed_calls(turn: Turn) -> list[ToolCall]:
    return [call for call in turn.tool_calls if call.status not in _NOT_RUN_DESCRIPTIONS]


def _find_loop_calls(turn: Turn) -> list[ToolCall]:
    calls = turn.tool_calls
    return [calls[index] for index in find_longest_loop(map(_to_attempt, calls))]


def _to_attempt(call: ToolCall) -> ToolAttempt:
    """Convert `call` to a `ToolAttempt`.

    As in `tool_loop` findings, only span results are compared.
    """
    failed = call.status == "error"
    result = 0 if failed or call.latency_ms is None else hash(as_text(call.output))
    return ToolAttempt(call.tool, hash_arguments(call.input), result, failed)


def _truncate_text(value: object, max_characters: int) -> str:
    text = as_text(value).strip()
    return text if len(text) <= max_characters else f"{text[: max_characters - 1]}…"
