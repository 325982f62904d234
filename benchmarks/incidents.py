"""Seeded weeks of a fictional travel agent's turns, with injected incidents.

Traffic has a daily cycle and falls at the weekend. Models are slower at peak time, topics differ in
cost and feedback, staging fails more, and a harmless release, prompt and document appear midweek.
None of these is an incident.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import cos, pi
from random import Random

from turnlog.traces.problems.change_detection.measures import DAY_NS, CallStats, Label, TurnMetrics

MONDAY_NS = 20_815 * DAY_NS

# Weight, document, tool, and the chance of a thumb down.
TOPICS = [
    (26, "vuelos.md", "buscar_vuelo", 0.02),
    (18, "hoteles.md", "reservar_hotel", 0.02),
    (12, "cambios.md", "cambiar_billete", 0.04),
    (24, "equipaje.md", None, 0.015),
    (20, "visados.md", None, 0.03),
]
CENTS_PER_TOKEN = {"grande": 3e-4, "veloz": 2e-4}
VALUES = {
    "tool": [tool for _, _, tool, _ in TOPICS if tool],
    "document": ["equipaje.md", "visados.md"],
    "model": list(CENTS_PER_TOKEN),
    "tag": ["web", "app", "whatsapp"],
    "meta.region": ["es", "mx", "ar"],
    "user": ["agencia-1"],
}
ARRIVALS = {"release": "3.0", "prompt_version": "13", "model": "nuevo", "document": "viejo.pdf"}


@dataclass
class Turn:
    day: float
    conversation: int
    labels: dict[str, str]
    down_chance: float
    failure_chance: float
    tool_error_chance: float
    model_ms: float
    tool_ms: float
    retrieval_ms: float
    input_tokens: float
    output_tokens: float
    score: float
    cached: float = 0.7
    price: float = 1
    loop_chance: float = 0.002
    conflict_chance: float = 0.003


@dataclass(frozen=True)
class Kind:
    metrics: tuple[str, ...]  # a problem that reports it has one of these
    field: str
    strong: float  # added to a probability; multiplies any other value
    weak: float
    dimensions: tuple[str | None, ...]


_ANY = (None, "release", "prompt_version", "model", "tag", "meta.region")
KINDS = {
    "failure": Kind(("failure",), "failure_chance", 0.2, 0.05, (*_ANY, "tool", "user")),
    "tool_error": Kind(("tool_error",), "tool_error_chance", 0.4, 0.08, (*_ANY, "tool", "tool")),
    "slow_tool": Kind(("latency",), "tool_ms", 6, 1.7, ("tool", "tool", "meta.region")),
    "slow_model": Kind(("latency",), "model_ms", 2.5, 1.4, _ANY),
    "slow_retrieval": Kind(("latency",), "retrieval_ms", 6, 1.8, (None, "release", "document")),
    "long_prompt": Kind(("tokens", "cost"), "input_tokens", 2, 1.3, (*_ANY, "tool", "user")),
    "long_answer": Kind(("tokens", "cost"), "output_tokens", 3, 1.5, _ANY),
    "price": Kind(("cost",), "price", 3, 1.5, ("model", "release")),
    "cache": Kind(("cache_rate",), "cached", 0, 0.7, _ANY),
    "feedback": Kind(("feedback",), "down_chance", 0.25, 0.08, (*_ANY, "tool", "document")),
    "score": Kind(("retrieval_score",), "score", 0.6, 0.88, (None, "release", "document", "tag")),
    "loop": Kind(("tool_loop", "tokens", "cost"), "loop_chance", 0.4, 0.08, ("tool", "release")),
    "conflict": Kind(("conflicting_sources",), "conflict_chance", 0.5, 0.1, ("document",)),
    "flood": Kind(("volume", "cost"), "", 150, 50, ("user",)),
    "surge": Kind(("volume",), "", 4, 2.5, (None, "tag", "meta.region")),
    "drop": Kind(("volume",), "", 0.02, 0.3, (None, "tag", "meta.region")),
}


@dataclass(frozen=True)
class Incident:
    kind: str
    cause: Label | None
    day: float
    size: float
    ramp_days: float = 0
    days: float = 99
    arrives: bool = False  # its cause is a value that no earlier turn has

    @property
    def metrics(self) -> tuple[str, ...]:
        return KINDS[self.kind].metrics

    def get_progress(self, day: float, labels: dict[str, str]) -> float:
        if not self.day <= day < self.day + self.days:
            return 0
        if self.cause and labels.get(self.cause[0]) != self.cause[1]:
            return 0
        return min(1, (day - self.day) / self.ramp_days) if self.ramp_days else 1


def generate_incidents(
    rng: Random, count: int, *, weak: bool, gradual: bool, together: bool
) -> list[Incident]:
    """Incidents of different kinds, with different causes."""
    incidents: list[Incident] = []
    shared_day = rng.uniform(2, 5)
    while len(incidents) < count:
        name = rng.choice(list(KINDS))
        kind, dimension = KINDS[name], rng.choice(KINDS[name].dimensions)
        arrives = dimension in ARRIVALS and (dimension not in VALUES or rng.random() < 0.5)
        cause = None
        if dimension:
            value = ARRIVALS[dimension] if arrives else rng.choice(VALUES[dimension])
            cause = dimension, "intruso" if name == "flood" else value
        is_swing = name in ("surge", "drop")
        if any(
            name == other.kind or cause == other.cause or (is_swing and not KINDS[other.kind].field)
            for other in incidents
        ):
            continue
        day = shared_day if together else rng.uniform(2, 4.4 if is_swing else 6)
        ramp = rng.uniform(0.25, 1) if gradual and kind.field and not arrives else 0
        days = rng.uniform(0.5, 1) if is_swing or (not ramp and rng.random() < 0.15) else 99
        size = kind.weak if weak else kind.strong
        incidents.append(Incident(name, cause, day, size, ramp, days, arrives))
    return incidents


def _generate_conversations(rng: Random, count: int, incidents: list[Incident]) -> Iterator[Turn]:
    """Yield each conversation's first turn, with only its day and labels set."""
    max_factor = max([1, *(entry.size for entry in incidents if entry.kind == "surge")])
    starts = [
        (rng.choices(range(7), [1] * 5 + [0.7] * 2)[0] + rng.gauss(0.55, 0.2) % 1, "")
        for _ in range(int(count * max_factor))
    ]
    for entry in incidents:
        if entry.kind == "flood":
            starts += [(entry.day + rng.random() / 6, "intruso") for _ in range(int(entry.size))]
    for day, user in starts:
        regular = "agencia-1" if rng.random() < 0.04 else f"c{rng.randrange(count // 3)}"
        labels = {
            "user": user or regular,
            "release": "2.8" if day < 1.2 else "2.9",
            "prompt_version": "12" if day > 3.6 and rng.random() < 0.5 else "11",
            "environment": "staging" if rng.random() < (0.04 if day < 4 else 0.09) else "prod",
            "model": rng.choice(VALUES["model"]),
            "tag": rng.choices(VALUES["tag"], [5, 3, 2])[0],
            "meta.region": rng.choices(VALUES["meta.region"], [5, 3, 2])[0],
        }
        rate = 1.0
        for entry in incidents:
            if entry.kind in ("surge", "drop") and entry.get_progress(day, labels):
                rate = entry.size
            elif entry.arrives and entry.cause and entry.cause[0] != "document":
                share = 1 if int(entry.day * 1000) % 3 == 0 else 0.35
                if entry.day <= day < entry.day + entry.days and rng.random() < share:
                    labels[entry.cause[0]] = entry.cause[1]
        if user or rng.random() < rate / max_factor:
            yield Turn(day, rng.getrandbits(60), labels, *[0] * 9)


def generate_week(seed: int, conversations: int, incidents: list[Incident]) -> list[TurnMetrics]:
    rng, turns = Random(seed), []
    for first_turn in _generate_conversations(rng, conversations, incidents):
        day = first_turn.day
        for number in range(rng.choices([1, 2, 3, 5, 10], [50, 24, 14, 9, 3])[0]):
            weights = [entry[0] * (1.6 if day > 5 and not entry[2] else 1) for entry in TOPICS]
            _, document, tool, down_chance = rng.choices(TOPICS, weights)[0]
            labels = first_turn.labels | {"document": document} | ({"tool": tool} if tool else {})
            if day > 2.7 and document == "hoteles.md" and rng.random() < 0.4:
                labels["document"] = "hoteles-2027.md"
            for entry in incidents:
                is_due = entry.cause == ("document", ARRIVALS["document"]) and day >= entry.day
                if is_due and document == "equipaje.md" and rng.random() < 0.6:
                    labels["document"] = ARRIVALS["document"]
            error_rate = 0.05 if labels["environment"] == "staging" else 0.006
            peak = 1 + 0.15 * cos((day - 0.55) * 2 * pi)
            turn = Turn(
                day,
                first_turn.conversation,
                labels,
                down_chance,
                failure_chance=error_rate / 2,
                tool_error_chance=error_rate,
                model_ms=rng.lognormvariate(6.9, 0.45) * peak,
                tool_ms=rng.lognormvariate(5.2 + len(tool or "") % 3 * 0.4, 0.6),
                retrieval_ms=rng.lognormvariate(4.8, 0.5),
                input_tokens=(1800 + 250 * number) * rng.lognormvariate(0, 0.2),
                output_tokens=rng.lognormvariate(4.5, 0.5),
                score=min(1, rng.gauss(0.74 + len(document) % 3 * 0.04, 0.06)),
            )
            for entry in incidents:
                if (field := KINDS[entry.kind].field) and (part := entry.get_progress(day, labels)):
                    value = getattr(turn, field)
                    increase = entry.size if field.endswith("chance") else value * (entry.size - 1)
                    setattr(turn, field, value + increase * part)
            if day < 7:
                turns.append(_build_metrics(turn, document, rng.random))
            day += rng.uniform(15, 90) / 86_400
    return sorted(turns, key=lambda metrics: metrics.start_ns)


def _build_metrics(turn: Turn, topic_document: str, chance: Callable[[], float]) -> TurnMetrics:
    labels = dict(turn.labels)
    tool, model = labels.pop("tool", None), labels.pop("model")
    calls = (4 if chance() < turn.loop_chance else 1) if tool else 0
    errors = calls * (chance() < turn.tool_error_chance)
    failed = chance() < turn.failure_chance
    tokens_in, tokens_out = (int(n * (calls + 1)) for n in (turn.input_tokens, turn.output_tokens))
    cached = int(tokens_in * turn.cached) if chance() < 0.9 else 0
    cents = (tokens_in - cached / 2 + 4 * tokens_out) * CENTS_PER_TOKEN.get(model, 2.5e-4)
    draw, down_chance = chance(), turn.down_chance + 0.2 * bool(errors or failed)
    others = {topic_document, f"guia-{int(chance() * 150)}.md"} - {labels["document"]}
    findings = {"tool_loop": calls > 1, "conflicting_sources": chance() < turn.conflict_chance}
    return TurnMetrics(
        MONDAY_NS + int(turn.day * DAY_NS),
        turn.conversation,
        f"retrieval,{tool or ''}",
        [*labels.items(), *(("document", name) for name in sorted(others))],
        [CallStats(tool, calls, turn.tool_ms * calls, errors)] if tool else [],
        [CallStats(model, calls + 1, turn.model_ms * (calls + 1))],
        failed,
        turn.retrieval_ms + turn.model_ms * (calls + 1) + turn.tool_ms * calls,
        turn.retrieval_ms,
        tokens_in,
        cached,
        tokens_out,
        cents * turn.price,
        turn.score,
        "down" if draw < down_chance else "up" if draw > 0.9 else None,
        [kind for kind, is_found in findings.items() if is_found],
    )
