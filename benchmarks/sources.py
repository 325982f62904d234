"""Scores the sources of answers, and the findings about them, on public data.

    python -m benchmarks.sources DIRECTORY [--misses]

The directory holds three files of gzipped JSON lines, which docs/guides/sources.md describes.
Each is split in two by a hash: rules are tuned on one part, and `--misses` prints only that part's
misses.
"""

import argparse
import copy
import gzip
import json
import random
import re
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from turnlog.traces.analysis.span_summary import summarise_span
from turnlog.traces.analysis.turn_detail import TurnDetailBuilder
from turnlog.traces.analysis.turn_summary import TurnAnalysis, TurnFacts, summarise_turn
from turnlog.traces.conventions.span_reader import SpanReader
from turnlog.traces.findings import rules
from turnlog.traces.formats.turn_input import PostedTurn
from turnlog.traces.formats.turn_to_spans import to_spans
from turnlog.traces.models import AgentSettings, Turn
from turnlog.traces.otlp.span import Span, SpanOrigin, make_span
from turnlog.traces.sources.attribution import SourceAttribution
from turnlog.traces.sources.checks import collect_answer_findings

Json = dict[str, Any]

TRACE = b"\1" * 16
AMOUNT = re.compile(r"\$(\d[\d,]*(?:\.\d+)?)(?<!,)")
ID = re.compile(r"(?!\d{4}-\d\d-\d\d)(?=.{6})[#\w]*\d\w*")
RUN_FINDINGS = ("tool_error", "tool_loop")

scores: defaultdict[tuple[str, str], list[bool]] = defaultdict(list)
show_misses = False


def record_outcome(measure: str, key: str, outcome: bool, miss: object = None) -> None:
    part = "held out" if zlib.crc32(key.encode()) % 2 else "tuned on"
    scores[measure, part].append(outcome)
    if show_misses and miss and part == "tuned on":
        print(f"{measure}: {miss}")


def read_examples(directory: Path, name: str) -> list[Json]:
    with gzip.open(directory / f"{name}.jsonl.gz", "rt") as lines:
        return [json.loads(line) for line in lines]


def build_turn(spans: list[Span], index: int = 0) -> tuple[Turn, TurnFacts]:
    readers = [SpanReader(span) for span in spans]
    analysis = TurnAnalysis(map(summarise_span, readers))
    summary = summarise_turn(analysis, TRACE)
    summary.row.turn_index = index
    turn = TurnDetailBuilder(analysis, readers, AgentSettings()).build_turn(
        summary.row, steps_truncated=False
    )
    return turn, summary.facts


def build_posted_turn(**fields: Any) -> Turn:
    turn = PostedTurn.model_validate(fields)
    return build_turn(to_spans(turn, TRACE.hex(), TRACE, "agent", "conversation", 10**18))[0]


def iter_turns(run: Json) -> Iterator[tuple[Turn, TurnFacts]]:
    """As the product reads a run: within a turn, each prompt has only its new messages."""
    messages, origin = run["messages"], SpanOrigin.from_attributes({}, "benchmark")
    openers = [n for n, message in enumerate(messages) if message["role"] == "user"]

    def span(number: int, last: int, opener: int, **attributes: Any) -> Span:
        return make_span(
            origin,
            {f"gen_ai.{name.replace('__', '.')}": value for name, value in attributes.items()},
            trace_id=TRACE,
            span_id=(number + 1).to_bytes(8),
            parent_span_id=b"" if number == opener else (opener + 1).to_bytes(8),
            start_time_unix_nano=10**18 + number * 10**9,
            end_time_unix_nano=10**18 + (last + 1) * 10**9,
        )

    for index, (opener, end) in enumerate(zip(openers, [*openers[1:], len(messages)], strict=True)):
        spans, sent, arguments = [], 0, {}
        for number, message in list(enumerate(messages))[opener + 1 : end]:
            if message["role"] == "assistant":
                arguments |= {
                    c["id"]: c["function"]["arguments"] for c in message.get("tool_calls", [])
                }
                fields = {
                    "operation__name": "chat",
                    "input__messages": json.dumps(messages[sent:number]),
                    "output__messages": json.dumps([message]),
                }
                sent = number
            elif message["role"] == "tool":
                fields = {
                    "operation__name": "execute_tool",
                    "tool__name": message["name"],
                    "tool__call__id": message["tool_call_id"],
                    "tool__call__arguments": arguments[message["tool_call_id"]],
                    "tool__call__result": message["content"],
                }
            else:
                continue
            spans.append(span(number, number, opener, **fields))
        if spans:
            yield build_turn(
                [span(opener, end, opener, operation__name="invoke_agent"), *spans], index
            )


def score_passages(examples: list[Json]) -> None:
    """A labelled span is right if the passage that overlaps it most has the labelled hit first."""
    for example in examples:
        question, answer = example["question"], example["answer"]
        hits = [{"contentPreview": text} for text in example["passages"]]
        attribution = SourceAttribution(
            build_posted_turn(user_message=question, assistant_response=answer, retrievals=hits)
        ).build_sources()
        for span in example["spans"]:
            best = max(
                attribution.passages,
                key=lambda p: min(p.end, span["end"]) - max(p.start, span["start"]),
            )
            hit = best.sources[0].hit if best.sources else None
            texts = [n is not None and example["passages"][n][:200] for n in (span["passage"], hit)]
            miss = (answer[span["start"] : span["end"]], answer[best.start : best.end], *texts)
            is_right = hit == span["passage"]
            record_outcome(
                f"Right passage, {example['set']}", question, is_right, not is_right and miss
            )
        conflicts = [
            (c.followed.before, c.text, c.other.before, c.other.text) for c in attribution.conflicts
        ]
        record_outcome("Attributed answers with a conflict", question, bool(conflicts), conflicts)


def score_warnings(run: Json, turns: list[tuple[Turn, TurnFacts]]) -> None:
    warnings = [
        finding.message
        for finding in rules.detect_findings(turns, AgentSettings())
        if finding.kind in RUN_FINDINGS and finding.severity == "warning"
    ]
    for number, (turn, _) in enumerate(turns):
        attribution = SourceAttribution(turn, (earlier for earlier, _ in turns[:number][::-1]))
        warnings += [
            f.message for f in collect_answer_findings(attribution) if f.severity == "warning"
        ]
    kind = "coding" if run["agent"] == "coding" else "support"
    measure = f"{'Passed' if run['passed'] else 'Failed'} {kind} runs with a warning"
    record_outcome(measure, run["id"], bool(warnings), warnings and (run["id"], warnings))
    if any(m["role"] == "tool" and m["content"].startswith("Error") for m in run["messages"]):
        record_outcome(
            "Returned errors noticed", run["id"], any(t.tool_error_count for t, _ in turns)
        )


def score_values(run: Json, turns: list[Turn]) -> None:
    """One at a time, each amount of an answer and an id in each turn get a different digit."""
    rng = random.Random(run["id"])

    def alter_digit(text: str) -> str:
        offset = rng.choice([n for n, character in enumerate(text) if character.isdigit()])
        digit = rng.choice([d for d in "123456789" if d != text[offset]])
        return text[:offset] + digit + text[offset + 1 :]

    for number, turn in enumerate(turns):
        earlier, answer = turns[:number][::-1], turn.assistant_response or ""
        for value in SourceAttribution(turn, earlier).build_sources().values:
            if value.kind in ("amount", "id"):
                is_lost = value.status not in ("found", "computed")
                record_outcome(f"Unaltered {value.kind}s without a source", run["id"], is_lost)
        for amount in AMOUNT.finditer(answer):
            start, end = amount.span(1)
            changed = copy.copy(turn)
            changed.assistant_response = (
                answer[:start] + alter_digit(answer[start:end]) + answer[end:]
            )
            values = SourceAttribution(changed, earlier).build_sources().values
            answer_values = [v for v in values if not v.step_id and v.start <= start < v.end]
            is_caught = any(value.status == "unsourced" for value in answer_values)
            miss = not is_caught and [(v.text, v.status, v.formula) for v in answer_values]
            record_outcome("Altered amounts that are unsourced", run["id"], is_caught, miss)
        ids = [
            (call_index, name)
            for call_index, call in enumerate(turn.tool_calls)
            for name, value in call.input.items()
            if type(value) is str and ID.fullmatch(value)
        ]
        if ids:
            call_index, name = rng.choice(ids)
            changed = copy.copy(turn)
            changed.tool_calls = copy.deepcopy(turn.tool_calls)
            call = changed.tool_calls[call_index]
            call.input[name] = alter_digit(call.input[name])
            values = SourceAttribution(changed, earlier).build_sources().values
            answer_values = [v for v in values if (v.step_id, v.path) == (call.step_id, name)]
            is_caught = any(value.status == "unsourced" for value in answer_values)
            miss = not is_caught and (call.input[name], answer_values)
            record_outcome("Altered ids that are unsourced", run["id"], is_caught, miss)


def measure_attribution_ms(turn: Turn, earlier: list[Turn]) -> float:
    started = time.process_time()
    SourceAttribution(turn, earlier).build_sources()
    return (time.process_time() - started) * 1000


def build_large_turn(megabytes: float) -> Turn:
    rng = random.Random(1)
    rows = [
        {"order": f"A-{n:06}", "total": rng.randrange(10**5) / 100, "note": "left at the door"}
        for n in range(int(megabytes * 15_400))
    ]
    answer = f"Order A-000777 came to ${rows[777]['total']}, and was left at the door."
    call = {"tool": "orders", "input": {"user": "u_1041"}, "output": rows}
    return build_posted_turn(
        user_message="Where is it?", assistant_response=answer, tool_calls=[call]
    )


def main() -> None:
    global show_misses
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--misses", action="store_true")
    options = parser.parse_args()
    show_misses = options.misses
    score_passages(read_examples(options.directory, "attributed_answers"))
    times: defaultdict[str, list[float]] = defaultdict(list)
    for name in ("support_runs", "coding_runs"):
        for run in read_examples(options.directory, name):
            seen = list(iter_turns(run))
            turns = [turn for turn, _ in seen]
            score_warnings(run, seen)
            times[name] += [
                measure_attribution_ms(turn, turns[:n][::-1]) for n, turn in enumerate(turns)
            ]
            if name == "support_runs":
                score_values(run, turns)
    for (measure, part), outcomes in sorted(scores.items()):
        share = Counter(outcomes)[True] / len(outcomes)
        print(f"{measure:48} {part}  {share:6.1%} of {len(outcomes)}")
    for name, spent in times.items():
        print(
            f"A turn of {name}: median {median(spent):.1f} ms,"
            f" p95 {quantiles(spent, n=20)[-1]:.1f} ms, longest {max(spent):.1f} ms"
        )
    for megabytes in (0.3, 3):
        print(
            f"A result of {megabytes} MB: "
            f"{measure_attribution_ms(build_large_turn(megabytes), []):.0f} ms"
        )


if __name__ == "__main__":
    main()
