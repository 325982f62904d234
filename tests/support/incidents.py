"""Short traffic samples that contain an incident."""

from collections.abc import Iterable, Sequence
from itertools import cycle
from random import Random
from typing import Any

from tests.support.client import ApiClient, build_conversation_path
from tests.support.spans import TraceBuilder

PROBLEMS_PATH = "/agents/support/problems"


def build_parcel_turns(
    minutes: Iterable[float], error_chance: float = 0, error: str = "503 from node {n} for A-{n}"
) -> list[TraceBuilder]:
    """Build turns that retrieve `shipping.md`. Every second one calls `track`, which may fail."""
    traces = []
    for number, minute in enumerate(minutes):
        rng, trace = Random(minute), TraceBuilder(f"c{minute}", minute)
        is_tracking = number % 2 == 0
        trace.add_retrieval(
            [("shipping.md" if is_tracking else "faq.md", 2, 0.8, "We ship daily.")]
        )
        trace.add_model_call(tokens=(rng.randint(900, 1100), 100))
        fails = is_tracking and rng.random() < error_chance
        message = error.format(n=rng.randrange(10**5)) if fails else None
        trace.add_tool_call("track" if is_tracking else "lookup", error=message)
        trace.add_agent(attributes={"user.id": f"u{number % 40}"})
        traces.append(trace)
    return traces


def send_release_turns(
    client: ApiClient, minutes: Iterable[float], release: str, **agent: Any
) -> list[TraceBuilder]:
    """Send one healthy turn of `release` at each of `minutes`, each in its own conversation."""
    traces = [TraceBuilder(f"c{minute}", minute) for minute in minutes]
    for trace in traces:
        trace.add_agent(attributes={"service.version": release}, **agent)
    send_traces(client, traces)
    return traces


def post_scores(
    client: ApiClient, traces: list[TraceBuilder], name: str, values: Sequence[float | str]
) -> None:
    """Post the score `name` for each of `traces`, cycling through `values`."""
    for trace, value in zip(traces, cycle(values)):
        path = f"{build_conversation_path(trace.conversation)}/debug-log/{trace.id}/scores"
        client.call("POST", path, {"name": name, "label" if type(value) is str else "value": value})


def create_score_regression(client: ApiClient) -> None:
    """Send two releases, then scores named `correct` whose mean falls from 0.8 to 0.2."""
    before = send_release_turns(client, range(200, 240), "1.0")
    after = send_release_turns(client, range(240, 280), "1.1")
    post_scores(client, before, "correct", [1, 1, 0, 1, 1])
    post_scores(client, after, "correct", [0, 0, 0, 0, 1])


def send_traces(client: ApiClient, traces: list[TraceBuilder]) -> None:
    client.send_spans([span for trace in traces for span in trace.spans])


def create_tool_outage(client: ApiClient) -> Any:
    """Send an hour in which most `track` calls fail, and return the resulting problem."""
    send_traces(
        client, build_parcel_turns(range(-180, -60)) + build_parcel_turns(range(-60, 0), 0.7)
    )
    (problem,) = client.get(PROBLEMS_PATH)["problems"]
    return problem
