"""Seeded support conversations in OpenInference spans: five to a turn, about 13 KB in all.

Turn 11 is slow and grounded on an obsolete chunk; turn 12 calls a tool that has a price.
"""

import json
import random
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from turnlog.traces.otlp.span import write_attributes

AGENT = "support-agent"
SPANS_PER_TURN = 5
SLOW_TURN, COSTLY_TURN = 11, 12

_TOOLS = ("lookup_order", "track_parcel", "check_stock", "fetch_invoice", "quote_refund")
_DOCUMENTS = [
    f"{topic}-guide.pdf"
    for topic in ("shipping", "billing", "warranty", "care", "sizes", "gifts", "privacy")
]


@cache
def _build_vocabulary() -> tuple[list[str], list[float]]:
    """Build synthetic words with Zipf frequencies, so that text compresses like real text."""
    rng = random.Random(0)
    syllables = [
        onset + vowel
        for onset in "bdfghklmnprstvw"
        for vowel in ("a", "e", "i", "o", "u", "en", "or")
    ]
    words = [
        "".join(rng.choices(syllables, k=1 + (rank > 30) + (rank % 3 == 0))) for rank in range(900)
    ]
    return words, list(accumulate(1 / rank for rank in range(2, len(words) + 2)))


def generate_prose(rng: random.Random, characters: int) -> str:
    words, weights = _build_vocabulary()
    text = ""
    while len(text) < characters:
        text += (
            " ".join(rng.choices(words, cum_weights=weights, k=rng.randint(5, 14))).capitalize()
            + ". "
        )
    return text.strip()


def generate_conversation(seed: int, conversation_id: str, turns: int, start_ns: int) -> list[Span]:
    """Generate the spans of `turns` turns, 30 s apart. Each turn's root span is last."""
    rng = random.Random(f"{seed} {conversation_id}")
    system = ("system", generate_prose(random.Random(seed), 580))
    history: list[tuple[str, str]] = []
    spans: list[Span] = []
    for index in range(turns):
        question = (
            "What is your returns window?"
            if index == SLOW_TURN
            else generate_prose(rng, rng.randint(30, 110))
        )
        answer = generate_prose(rng, rng.randint(170, 350))
        steps = _build_steps(rng, index, [system, *history[-4:]], question, answer)
        durations = [
            rng.randint(90, 140),
            rng.randint(230, 280),
            rng.randint(50, 100),
            rng.randint(330, 380),
        ]
        edges = list(
            accumulate([612, 420, 78, 730] if index == SLOW_TURN else durations, initial=0)
        )
        steps.append(("support_agent", "AGENT", {"input.value": question, "output.value": answer}))
        times = [*pairwise(edges), (0, edges[-1])]
        trace_id, root_id, turn_start_ns = (
            rng.randbytes(16),
            rng.randbytes(8),
            start_ns + index * 30 * 10**9,
        )
        for (name, kind, attributes), (start, end) in zip(steps, times, strict=True):
            common = {"openinference.span.kind": kind, "session.id": conversation_id}
            spans.append(
                Span(
                    trace_id=trace_id,
                    span_id=root_id if kind == "AGENT" else rng.randbytes(8),
                    parent_span_id=b"" if kind == "AGENT" else root_id,
                    name=name,
                    kind=Span.SPAN_KIND_INTERNAL,
                    start_time_unix_nano=turn_start_ns + start * 10**6,
                    end_time_unix_nano=turn_start_ns + end * 10**6,
                    attributes=write_attributes(common | attributes),
                    status={"code": 1},
                )
            )
        history += [("user", question), ("assistant", answer)]
    return spans


def _build_steps(
    rng: random.Random, index: int, earlier: list[tuple[str, str]], question: str, answer: str
) -> list[tuple[str, str, dict]]:
    hits = [
        (
            rng.choice(_DOCUMENTS),
            rng.randrange(40),
            round(score, 3),
            generate_prose(rng, rng.randint(300, 470)),
        )
        for score in sorted((rng.uniform(0.55, 0.89) for _ in range(3)), reverse=True)
    ]
    if index == SLOW_TURN:
        hits[0] = (
            "returns-policy.pdf",
            4,
            0.91,
            f"Returns are accepted within 30 days. {hits[0][3]}",
        )
    retrieval = {"input.value": question}
    for rank, (name, chunk, score, text) in enumerate(hits):
        fields = {
            "id": f"{name}#{chunk}",
            "score": score,
            "content": text,
            "metadata": json.dumps({"source": name, "chunk_index": chunk}),
        }
        retrieval |= {f"retrieval.documents.{rank}.document.{k}": v for k, v in fields.items()}

    tool = "search_web" if index == COSTLY_TURN else rng.choice(_TOOLS)
    arguments = json.dumps({"order_id": f"A-{rng.randint(10_000, 99_999)}"})
    result = json.dumps({"status": "shipped", "notes": generate_prose(rng, rng.randint(120, 340))})
    execution = {"tool.name": tool, "input.value": arguments, "output.value": result}
    execution |= dict.fromkeys(("input.mime_type", "output.mime_type"), "application/json")
    if index == COSTLY_TURN:
        execution["llm.cost.total"] = 0.033

    prompt = [*earlier, ("user", "\n".join([*(f"[{hit[0]}] {hit[3]}" for hit in hits), question]))]
    request = {
        "id": f"call_{rng.randbytes(8).hex()}",
        "function.name": tool,
        "function.arguments": arguments,
    }
    plan = _build_model_call(
        prompt, arguments, {f"tool_calls.0.tool_call.{k}": v for k, v in request.items()}
    )
    reply = _build_model_call(
        [*prompt, ("assistant", arguments), ("tool", result)], answer, {"content": answer}
    )
    return [
        ("knowledge_search", "RETRIEVER", retrieval),
        ("plan", "LLM", plan),
        (tool, "TOOL", execution),
        ("respond", "LLM", reply),
    ]


def _build_model_call(prompt: list[tuple[str, str]], output: str, message: dict[str, str]) -> dict:
    sent, received = sum(len(text) for _, text in prompt) // 4, len(output) // 4
    counts = {"prompt": sent, "completion": received, "total": sent + received}
    attributes = {"llm.model_name": "gpt-4o", "llm.provider": "openai", "output.value": output}
    attributes |= {f"llm.token_count.{name}": count for name, count in counts.items()}
    attributes |= {
        f"llm.output_messages.0.message.{k}": v for k, v in {"role": "assistant", **message}.items()
    }
    for message_index, (role, text) in enumerate(prompt):
        attributes[f"llm.input_messages.{message_index}.message.role"] = role
        attributes[f"llm.input_messages.{message_index}.message.content"] = text
    return attributes


def encode_batches(spans: Sequence[Span], size: int = 512) -> list[bytes]:
    """Request bodies of at most `size` spans, in order."""
    resource = {"attributes": write_attributes({"service.name": AGENT})}
    return [
        ExportTraceServiceRequest(
            resource_spans=[
                {
                    "resource": resource,
                    "scope_spans": [
                        {"scope": {"name": "workload"}, "spans": spans[start : start + size]}
                    ],
                }
            ]
        ).SerializeToString()
        for start in range(0, len(spans), size)
    ]
