"""A support conversation with a slow turn on a wrong chunk, and a cost spike."""

import random
from collections.abc import Sequence
from itertools import accumulate

from tests.support.client import ApiClient
from tests.support.spans import TraceBuilder, build_message

SLOW_TURN, COSTLY_TURN = 11, 12
OBSOLETE_POLICY = "Returns are accepted within 30 days of delivery for a full refund."

_EXCHANGES = [
    ("Where is my order?", "It left our warehouse on Tuesday.", "shipping-guide.pdf"),
    ("Can I change the delivery address?", "Yes, until it is packed.", "shipping-guide.pdf"),
    ("Is the kettle under warranty?", "Yes, for two years.", "warranty-terms.pdf"),
    ("Why was I charged twice?", "One is a hold, which lapses.", "billing-faq.md"),
    ("How do I wash the wool blanket?", "By hand, in cold water.", "care-instructions.md"),
    ("Do you ship to Portugal?", "Yes, in five working days.", "international-orders.pdf"),
    ("Can I pay with two gift cards?", "Yes, with up to three.", "gift-cards.md"),
]


def build_support_turn(index: int, conversation: str = "conv") -> TraceBuilder:
    rng = random.Random(index)
    question, answer, document = _EXCHANGES[index % len(_EXCHANGES)]
    hits = [
        (document, index % 3, 0.86, answer),
        ("warranty-terms.pdf", 7, 0.74, "Faulty items are repaired or replaced for two years."),
        ("billing-faq.md", 2, 0.62, "Refunds reach your card within five working days."),
    ]
    tool, arguments = "lookup_order", {"order_id": f"A-{10471 + index}"}
    durations = [rng.randint(*ms) for ms in ((90, 140), (230, 280), (50, 100), (330, 380))]
    if index == SLOW_TURN:
        question, durations = "What is your returns window?", [612, 420, 78, 730]
        answer = "You can return your order within 30 days of delivery for a full refund."
        hits[0] = ("returns-policy.pdf", 4, 0.91, OBSOLETE_POLICY)
    elif index == COSTLY_TURN:
        question, tool = "Is there anything better out there?", "search_web"
        arguments = {"query": "best kettles"}
    retrieved, planned, called, answered = accumulate(durations)
    instructions = f"You are the support assistant. The latest order is A-{10471 + index}."
    prompt = [build_message("system", instructions), build_message("user", question)]
    messages = {"gen_ai.input.messages": prompt}
    trace = TraceBuilder(conversation, index / 20)
    trace.add_retrieval(hits, 0, retrieved)
    trace.add_model_call(retrieved, planned, (rng.randint(900, 1100), 20), attributes=messages)
    trace.add_tool_call(tool, planned, called, arguments, {"status": "delivered", "eligible": True})
    reply = messages | {"gen_ai.output.messages": [build_message("assistant", answer)]}
    trace.add_model_call(called, answered, (rng.randint(1000, 1200), 80), attributes=reply)
    trace.add_agent(question, answer, answered)
    return trace


def send_in_batches(client: ApiClient, traces: Sequence[TraceBuilder]) -> None:
    for offset in range(0, len(traces), 250):
        client.send_spans([span for trace in traces[offset : offset + 250] for span in trace.spans])


def send_support_conversation(
    client: ApiClient, turns: int = 20, conversation: str = "conv"
) -> list[TraceBuilder]:
    traces = [build_support_turn(index, conversation) for index in range(turns)]
    send_in_batches(client, traces)
    client.call(
        "PATCH", "/agents/support/settings", {"tools": {"search_web": {"price_cents": 3.3}}}
    )
    return traces
