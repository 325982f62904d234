"""Formats turns and steps as text."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from turnlog.traces.pricing.money import format_money

_PREVIEW_LENGTH = 400
_MAX_LISTED_CALLS = 8
_SCORE_TEXT_LABELS = {
    "comment": "comment",
    "expected": "correct",
    "reason": "reason",
    "error": "error",
}


def format_milliseconds(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f} ms"


def format_cost(row: dict[str, Any]) -> str:
    """Format the billed cost of `row` if it is known, and otherwise the estimate."""
    if (billed := row.get("settled_cost_cents")) is not None:
        return format_money(billed)
    if row["cost_cents"] is None:
        return "-"
    return f"{'≥ ' if row.get('unpriced_models') else ''}{format_money(row['cost_cents'])}"


def format_score_value(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.3g}"


def format_value(value: Any, *, full: bool) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if full or len(text) <= _PREVIEW_LENGTH:
        return text
    return f"{text[:_PREVIEW_LENGTH]}… ({len(text):,} characters; --full shows all)"


def format_step_line(step: dict[str, Any]) -> str:
    facts = [format_milliseconds(step["latency_ms"])] if step["latency_ms"] is not None else []
    if step.get("tokens_used") is not None:
        facts.append(f"{step['tokens_used']:,} tokens")
    if step.get("cost_cents") is not None:
        facts.append(format_cost(step))
    if step["status"] != "ok":
        error = step.get("error")
        facts.append(f"{step['status']}: {error[:200]}" if error else step["status"])
    elif step.get("reports_failure"):
        facts.append("reports a failure")
    facts += [f"{name} changed" for name in step.get("changed", ())]
    kind = "" if step["kind"] == "other" else f"[{step['kind']}]"
    parts = (f"{kind} {step['name']}", ", ".join(facts), step["gist"])
    return "  ".join(" ".join(part.split()) for part in parts if part)


def format_turn(turn: dict[str, Any], *, full: bool, sources: Iterable[str] = ()) -> Iterator[str]:
    def format_field(label: str, value: Any, indent: str = "", *, truncate: bool = True) -> str:
        text = format_value(value, full=full or not truncate)
        return f"{indent}{label:<8}" + text.replace("\n", "\n" + " " * (len(indent) + 8))

    yield f"Turn {turn['turn_index']} ({turn['id']}): {turn['status']}, {turn['created_at']}"
    tokens = "no" if turn["tokens_used"] is None else f"{turn['tokens_used']:,}"
    phases = f"{turn['prep_latency_ms']:,} prep + {turn['graph_latency_ms']:,} graph"
    model = turn["model"] or "no model"
    yield (
        f"{format_milliseconds(turn['latency_ms'])} ({phases}), "
        f"{tokens} tokens, {format_cost(turn)}, {model}"
    )
    yield ""
    for label, field in (
        ("User", "user_message"),
        ("Answer", "assistant_response"),
        ("Error", "error"),
    ):
        if turn[field] is not None:
            yield format_field(label, turn[field], truncate=False)
    yield from sources
    evaluations = turn.get("evaluations", [])
    evaluator_names = {evaluation["name"] for evaluation in evaluations}
    scores = [
        *(
            s
            for s in turn["scores"]
            if s["source"] != "evaluator" or s["name"] not in evaluator_names
        ),
        *(evaluation | {"source": f"{evaluation['type']} evaluator"} for evaluation in evaluations),
    ]
    if scores:
        yield "\nScores"
    for score in scores:
        yield _format_score_line(score)
        for field, label in _SCORE_TEXT_LABELS.items():
            if score.get(field):
                yield format_field(label, score[field], "    ")
    if turn["retrievals"]:
        yield "\nRetrieval hits"
    for hit in turn["retrievals"]:
        score = "-" if hit["score"] is None else f"{hit['score']:.2f}"
        chunk_key = hit.get("chunkId") if hit["chunkIndex"] is None else hit["chunkIndex"]
        chunk = "" if chunk_key is None else f" chunk {chunk_key}"
        name = hit["documentName"] or hit["documentId"] or "unnamed"
        yield f"  {score}  {name}{chunk}  {hit['url'] or ''}".rstrip()
        if hit["contentPreview"]:
            yield format_field("", hit["contentPreview"])
    # In a long run, the step list is more informative than truncated payloads.
    calls = turn["tool_calls"] if full or len(turn["tool_calls"]) <= _MAX_LISTED_CALLS else []
    if turn["tool_calls"]:
        yield (
            "\nTool calls"
            if calls
            else f"\n{len(turn['tool_calls']):,} tool calls; --full lists them"
        )
    for call in calls:
        latency = format_milliseconds(call["latency_ms"])
        yield f"  {call['tool']} ({call['type']}): {call['status']}, {latency}"
        if decision := call.get("decision"):
            decision_details = filter(None, (decision["decided_by_name"], decision["reason"]))
            yield format_field(
                decision["status"], ": ".join(decision_details) or "nobody decided", "    "
            )
        for field in ("input", "output", "error"):
            if field in call.get("cut", ()):
                start = call[field][:_PREVIEW_LENGTH]
                yield format_field(field, f"{start}… (--full shows all)", "    ", truncate=False)
            elif call.get(field) is not None:
                yield format_field(field, call[field], "    ")
    yield "\nSteps"
    depths: dict[str, int] = {}
    for step in turn["steps"]:
        depth = depths[step["id"]] = depths.get(step["parent_id"], 0) + 1
        yield step["id"] + "  " * min(depth, 20) + format_step_line(step)
    if turn["steps_truncated"]:
        yield "  … further steps were refused: the turn is over the limit."
    if missing := turn["missing_step_count"]:
        yield f"  … steps are missing: at least {missing:,} never arrived."


def _format_score_line(score: dict[str, Any]) -> str:
    results = (format_score_value(score[f]) for f in ("value", "label") if score.get(f) is not None)
    parts = (score["name"], " ".join(results), f"({score.get('by_name') or score['source']})")
    return "  " + "  ".join(" ".join(part.split()) for part in parts if part)


def format_step(view: dict[str, Any]) -> Iterator[str]:
    step, previous = view["step"], view["previous"]
    yield format_step_line(step | {"gist": ""})
    for change in previous["changes"] if previous else ():
        yield f"\nThe {change['of']} changed"
        yield from change["diff"]
    for side in ("input", "output", "error"):
        if (value := step[side]) is None:
            continue
        yield f"\n{side.capitalize()}"
        if side == "input" and previous and previous["repeated"]:
            yield f"({previous['repeated']:,} earlier messages; --full shows all)"
        if step["kind"] == "model" and isinstance(value, list):
            yield from (line for message in value for line in _format_message(message))
        else:
            yield format_value(value, full=True)


def _format_message(message: Any) -> Iterator[str]:
    if not isinstance(message, dict) or "role" not in message:
        yield format_value(message, full=True)
        return
    yield f"[{message['role']}] {format_value(message.get('content') or '', full=True)}".rstrip()
    for call in message.get("tool_calls") or ():
        yield f"  calls {call['name']} {format_value(call['arguments'], full=True)}"
