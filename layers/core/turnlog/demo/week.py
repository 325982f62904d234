"""Generates a seeded week of conversations with two injected problems.

Midweek an obsolete returns policy enters the search index and causes negative feedback. Later the
carrier's tracking service starts to fail. The week's two releases have no effect.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

RELEASE, ENVIRONMENT, PROMPT_VERSION = "2.5.0", "production", "12"  # values at the end of the week
STALE_DOCUMENT, STALE_FROM_DAY = "doc_71", 3.3
FAILING_TOOL, FAILING_FROM_DAY = "track_parcel", 5.0

_DAY_NS = 86_400 * 10**9
_CONVERSATION_COUNT, _CUSTOMER_COUNT = 1300, 700
_RELEASES = ((0.0, "2.3.1", "11"), (1.7, "2.4.0", "11"), (5.9, RELEASE, PROMPT_VERSION))
_PEAK_HOUR = 15
_QUESTION_WEIGHTS = {
    "What is your returns window?": 9,
    "How long is the returns window for a gift?": 4,
    "Is the returns window the same for sale items?": 3,
    "Can you track the parcel for {order}?": 11,
    "Please track my parcel, order {order}.": 7,
    "Where is my order {order}?": 12,
    "What is the status of order {order}?": 4,
    "Is there a cheaper jacket elsewhere?": 2,
    "Is the Ridgeline jacket waterproof?": 6,
    "Which sizes does the jacket come in?": 6,
    "How do I wash the jacket?": 3,
    "How much does shipping cost?": 8,
    "Do you ship abroad?": 5,
    "Can I change the delivery address?": 4,
    "Which payment methods do you take?": 4,
    "Do gift cards expire?": 3,
    "Is there a warranty?": 4,
    "Can you repair a zip?": 3,
}


@dataclass(frozen=True)
class ConversationPlan:
    """The parameters of one generated conversation."""

    id: str
    start_ns: int
    day: float  # since the start of the week
    user_id: str
    release: str
    prompt_version: str
    environment: str
    channel: str
    membership: str
    order_id: str
    questions: list[str]


def generate_plans(random: Random, end_ns: int) -> Iterator[ConversationPlan]:
    """Yield the week's conversations in chronological order."""
    days = sorted(_sample_day(random, end_ns) for _ in range(_CONVERSATION_COUNT))
    for index, day in enumerate(days):
        _, release, prompt_version = max(entry for entry in _RELEASES if entry[0] <= day)
        customer, order_id = random.randrange(_CUSTOMER_COUNT), f"B-{20_000 + index * 7}"
        count = min(1 + int(random.expovariate(0.65)), 9)
        questions = random.choices(
            list(_QUESTION_WEIGHTS), list(_QUESTION_WEIGHTS.values()), k=count
        )
        yield ConversationPlan(
            id=f"conv_{random.randbytes(4).hex()}",
            start_ns=_to_timestamp_ns(day, end_ns),
            day=day,
            user_id=f"customer_{6000 + customer}",
            release=release,
            prompt_version=prompt_version,
            environment="staging" if random.random() < 0.05 else ENVIRONMENT,
            channel=random.choices(["web", "app", "email"], [6, 3, 1])[0],
            membership="club" if customer % 4 == 0 else "guest",
            order_id=order_id,
            questions=[question.format(order=order_id) for question in dict.fromkeys(questions)],
        )


def _to_timestamp_ns(day: float, end_ns: int) -> int:
    return end_ns - int((7 - day) * _DAY_NS)


def _sample_day(random: Random, end_ns: int) -> float:
    """Sample a time in days by rejection, weighted towards the afternoon in local time."""
    while True:
        day = random.uniform(0.05, 7)
        hour = time.localtime(_to_timestamp_ns(day, end_ns) / 1e9).tm_hour
        if random.random() < 0.6 + 0.4 * math.cos((hour - _PEAK_HOUR) * math.tau / 24):
            return day
