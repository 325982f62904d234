"""Fails each table and file call in turn, in a request and in the jobs that it starts.

After client and worker retries, the state must equal a fault-free run. By default a seeded sample
of calls fails; `FAILED_WRITES=999 FAILED_READS=999` fails each.
"""

import os
import random
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest

from tests.support.client import (
    PROTOBUF_HEADERS,
    ApiClient,
    build_agent_path,
    build_conversation_path,
)
from tests.support.faults import WRITE_METHODS, FaultInjector
from tests.support.log_records import build_log_record, encode_log_request, get_logged_contents
from tests.support.policy_agent import REPLAYS_PATH, PolicyAgent
from tests.support.product import AppHarness, run_in_process
from tests.support.receiver import MockReceiver, run_receiver
from tests.support.spans import TraceBuilder, build_simple_turn, encode_request
from turnlog.errors import Unavailable
from turnlog.local.backup import create_backup
from turnlog.services.common import jobs
from turnlog.services.job_handlers import run_job

FAILED_WRITES = int(os.environ.get("FAILED_WRITES", "3"))
FAILED_READS = int(os.environ.get("FAILED_READS", "1"))
AGENT_PATH, PATH = "/agents/support", build_conversation_path("conv")
_NONDETERMINISTIC_REGEX = (
    r"\b(fork|dlv|key|replay)_\w+|\d{4}-\d\d-\d\dT[\d:.]+Z|'revision': \d+|127\.0\.0\.1:\d+"
)


def build_failing_turn(number: int) -> TraceBuilder:
    """Return a failing turn that ends now, so that it is inside an alert's window."""
    trace = TraceBuilder(f"failing{number}", 360)
    trace.add_tool_call("track", error="timed out")
    trace.add_agent(answer=None, error="timed out", attributes={"user.id": f"u{number}"})
    return trace


def build_session() -> TraceBuilder:
    trace = TraceBuilder("session")
    for start in (0, 60_000, 120_000):
        run = trace.add_agent(f"At {start}?", start=start, end=start + 800, parent=trace.root_id)
        trace.add_model_call(start + 100, start + 700, parent=run)
    trace.add_span("WebSocket /chat", -10, 400_000, parent=b"", span_id=trace.root_id, kind=2)
    return trace


OLD_TURN, NEW_TURN = build_simple_turn(answer="It costs 75 euros."), build_simple_turn(minute=1)
LATE_SPAN = OLD_TURN.add_tool_call(result="Plum4471x")
TURN_PATH = f"{PATH}/debug-log/{OLD_TURN.id}"
FAILING, SESSION = [build_failing_turn(number) for number in range(8)], build_session()
STRAY_SPAN = TraceBuilder().add_span("GET /", 0, 1, parent=b"")


@dataclass
class Scenario:
    product: AppHarness
    client: ApiClient
    receiver: MockReceiver
    responses: list[Any]

    def call(self, method: str, path: str, body: Any = None, *, allow_missing: bool = False) -> Any:
        """Send a request, and retry once after a 503, as a client does."""
        options = (
            {"content": body, "headers": PROTOBUF_HEADERS}
            if type(body) is bytes
            else {"json": body}
        )
        response = self.client.request(method, path, **options)
        if response.status_code == 503:
            assert response.headers["retry-after"]
            response = self.client.request(method, path, **options)
            if allow_missing and response.status_code == 404:
                return None
        assert response.is_success, response.text
        return response.json() if response.content.startswith(b"{") else None

    def send(self, *spans: Any) -> None:
        self.call("POST", "/v1/traces", encode_request(spans))

    def run_worker(self, *waits: float) -> None:
        """Simulate the server's worker. A failed job waits for its retry."""
        deployment = self.product.deployment
        for seconds in waits:
            self.product.advance_clock(seconds)
            for _ in range(3):
                with suppress(Unavailable):
                    deployment.feed.index_if_due()
                with suppress(Unavailable):
                    for job in jobs.list_due(deployment):
                        with suppress(Unavailable):
                            run_job(deployment, job)


Case = Callable[[Scenario], object]
CASES: dict[str, Case] = {}


def register_case(action: Case) -> Case:
    CASES[action.__name__] = action
    return action


@register_case
def post_scores(run: Scenario) -> None:
    run.call("POST", f"{TURN_PATH}/scores", {"name": "user_feedback", "value": 0})
    run.call("POST", f"{PATH}/debug-log/{NEW_TURN.id}/scores", {"name": "accuracy", "value": 1})
    run.send(*NEW_TURN.spans)
    run.call("POST", "/api/public/scores", {"name": "tone", "value": 2, "traceId": NEW_TURN.id})


@register_case
def send_log_record_pair(run: Scenario) -> None:
    early, late = (
        build_log_record(NEW_TURN.spans[0], "early"),
        build_log_record(OLD_TURN.spans[0], "late"),
    )
    run.call("POST", "/v1/logs", encode_log_request(early, late))
    run.send(*NEW_TURN.spans)
    run.responses += [
        get_logged_contents(create_retrying_client(run), trace.id) for trace in (OLD_TURN, NEW_TURN)
    ]


@register_case
def send_session(run: Scenario) -> None:
    run.send(*SESSION.spans[2:6])
    run.send(*SESSION.spans[:2], SESSION.spans[6])


@register_case
def read_arrivals(run: Scenario) -> None:
    run.send(STRAY_SPAN, *NEW_TURN.spans)
    run.responses.append(run.call("GET", "/arrivals")["agents"])


@register_case
def withdraw_approval(run: Scenario) -> None:
    message = {"turn_id": OLD_TURN.id, "tool": "refund", "call_id": "c"}
    approval = run.call("POST", f"{build_agent_path('conv')}/approvals", message)["approval"]
    run.call("POST", f"/approvals/{approval['id']}/withdraw")
    run.responses.append(run.call("GET", f"/approvals/{approval['id']}")["approval"]["status"])


@register_case
def erase_conversation(run: Scenario) -> None:
    run.call("DELETE", f"{PATH}?erase_archives=true", allow_missing=True)


@register_case
def compact_index(run: Scenario) -> None:
    run.send(LATE_SPAN, *NEW_TURN.spans)
    run.run_worker(0, 1000)


@register_case
def rebuild_index(run: Scenario) -> None:
    run.call("POST", f"{AGENT_PATH}/index/rebuild")


@register_case
def repair_index(run: Scenario) -> None:
    next(run.product.data_directory.glob("index/turns/**/*.parquet")).unlink()
    run.call("GET", f"{AGENT_PATH}/turns?text=euros")


@register_case
def change_guardrails(run: Scenario) -> None:
    run.send(LATE_SPAN)
    run.call("PATCH", "/guardrails", {"add": {"patterns": ["Plum[0-9]+x"]}})
    run.responses.append(run.call("GET", f"{TURN_PATH}?scrub=true")["turn"]["tool_calls"])


@register_case
def detect_and_alert_problems(run: Scenario) -> None:
    run.call("PUT", "/alerts/watch", {"agent_id": "support", "destination": "hook"})
    run.send(*(span for trace in FAILING for span in trace.spans))
    run.run_worker(0, 20, 20, 1000)
    (problem,) = run.call("GET", f"{AGENT_PATH}/problems")["problems"]
    run.call("PATCH", f"{AGENT_PATH}/problems/{problem['id']}", {"status": "ignored"})


@register_case
def fire_threshold_alert(run: Scenario) -> None:
    rule = {"metric": "turns", "above": 0, "window_minutes": 1440}
    run.call("PUT", "/alerts/watch", {"agent_id": "support", "destination": "hook", "rule": rule})
    run.call("PUT", "/alerts/brief", {"agent_id": "support", "destination": "hook"})
    run.call("DELETE", "/alerts/brief", allow_missing=True)


@register_case
def run_scheduled_push(run: Scenario) -> None:
    otlp = {"type": "otlp", "url": f"{run.receiver.url}/otlp", "scheduled": True}
    run.call("PUT", "/destinations/each", otlp)
    run.call("PUT", "/destinations/box", {"type": "archive", "scheduled": True})
    run.send(LATE_SPAN, *NEW_TURN.spans)


@contextmanager
def run_agent(run: Scenario) -> Iterator[PolicyAgent]:
    with run_receiver() as webhook:
        agent = PolicyAgent(SimpleNamespace(owner=run, create_client=lambda role: None), webhook)
        agent.send_trace = lambda trace: run.send(*trace.spans)
        yield agent
    run.responses.append([message["text"] for message in agent.messages])


@register_case
def run_replay(run: Scenario) -> None:
    inline_cases = [{"input": "Returns?", "checks": {"contains": ["14 days"]}}]
    with run_agent(run):
        for selection in ({"cases": inline_cases}, {"filter": {}, "limit": 1}):
            path = f"/replays/{run.call('POST', REPLAYS_PATH, selection)['replay']['id']}"
            run.run_worker(0, 1000)
            ended = run.call("GET", path)["replay"]
            run.responses += [ended["status"], ended["counts"], ended["cases"][0]["checks"]]


@register_case
def check_what_if_guards(run: Scenario) -> None:
    """Check that, under any fault, the webhook is called once and no call is auto-approved."""
    with run_agent(run) as agent:
        agent.run = lambda message, call: None
        fork = run.call("POST", f"{PATH}/fork")["conversation"]["id"]
        run.responses.append(run.call("GET", f"{build_conversation_path(fork)}/unguarded-tools"))
        message = run.call(
            "POST",
            f"{build_conversation_path(fork)}/messages",
            {"text": "Refund it", "allow_unguarded_tools": True},
        )
    call = {"turn_id": message["turn_id"], "tool": "refund", "call_id": "c", "if_required": True}
    approval = run.call("POST", f"{build_agent_path(fork)}/approvals", call)["approval"]
    assert approval["status"] == "pending"
    run.call("POST", f"/approvals/{approval['id']}/decision", {"decision": "reject"})
    run.responses.append(run.call("GET", f"/approvals/{approval['id']}")["approval"]["status"])


@register_case
def read_endpoints(run: Scenario) -> None:
    for path in (
        f"{AGENT_PATH}/turns?text=euros",
        f"{AGENT_PATH}/stats?group_by=finding",
        f"{AGENT_PATH}/problems",
        f"/find?id={OLD_TURN.id}",
        f"{TURN_PATH}?steps=outline",
        f"{TURN_PATH}/sources",
        f"{TURN_PATH}/steps/{OLD_TURN.root_id.hex()}",
        f"{PATH}/overview",
        f"{PATH}/findings",
    ):
        answer = run.call("GET", path)
        run.responses.append(run.call("GET", path) if answer.get("pending") else answer)


def create_retrying_client(run: Scenario) -> ApiClient:
    client = ApiClient(run.product.http, run.client.key)
    client.get = lambda path: run.call("GET", path)
    return client


def get_visible_state(run: Scenario) -> dict[str, str]:
    client, data = run.client, run.product.data_directory
    turns = client.get(f"{AGENT_PATH}/turns")
    opened = [client.get_turn(row["id"], row["conversation_id"]) for row in turns["turns"][-4:]]
    alerts = {call.json()["id"]: call.json() for call in run.receiver.calls if call.path == "/"}
    pushed = MockReceiver(
        calls=[call for call in run.receiver.calls if call.path.startswith("/otlp")]
    )
    state = {
        "answers": run.responses,
        "turns": turns,
        "conversations": client.get(f"{AGENT_PATH}/conversations"),
        "steps": [[step["name"] for step in turn["steps"]] for turn in opened],
        "scores": [sorted((s["name"], s["value"]) for s in turn["scores"]) for turn in opened],
        "problems": client.get(f"{AGENT_PATH}/problems"),
        "alerts": client.get("/alerts"),
        "messages": [(message["type"], message["title"]) for message in alerts.values()],
        "pushed": sorted({span.span_id for span in pushed.get_spans()}),
        "deliveries": {item["status"] for item in client.get("/deliveries")["deliveries"]},
        # A retried rebuild request rebuilds again.
        "audit": sorted({entry["action"] for entry in client.get("/audit")["entries"]}),
        "archive": sorted(path.name for path in data.glob("archive/**/*.json")),
        "unlisted files": count_unlisted_files(data),
    }
    generated_ids = [
        row["id"] for row in turns["turns"] if row["conversation_id"].startswith("fork_")
    ]
    varying = re.compile("|".join([_NONDETERMINISTIC_REGEX, *generated_ids]))
    return {name: varying.sub("…", repr(value)) for name, value in state.items()}


def count_unlisted_files(data: Path) -> int:
    """Count index files outside the manifest, which may contain text of deleted turns."""
    create_backup(data, copy := data.with_name("backup"))
    stored_count, listed = (len(list(directory.rglob("*.parquet"))) for directory in (data, copy))
    shutil.rmtree(copy)
    return stored_count - listed


@pytest.fixture(scope="module")
def prepared(tmp_path_factory: pytest.TempPathFactory) -> Iterator[tuple[Path, str, MockReceiver]]:
    """Create a store with one turn that is indexed, forked and archived."""
    data, copy = tmp_path_factory.mktemp("data"), tmp_path_factory.mktemp("prepared")
    with run_in_process("sqlite", data) as product, run_receiver() as receiver:
        run = Scenario(product, product.owner, receiver, [])
        run.send(*OLD_TURN.spans[:2])
        run.call("PUT", "/destinations/hook", {"type": "webhook", "url": receiver.url})
        run.call("PUT", "/destinations/box", {"type": "archive"})
        run.call("POST", f"{PATH}/fork")
        run.call("POST", f"{build_agent_path('conv')}/execution-trace/push", {"destination": "box"})
        run.run_worker(0)
        create_backup(data, copy)
        yield copy, product.owner.key, receiver


@contextmanager
def create_scenario(prepared: tuple[Path, str, MockReceiver], data: Path) -> Iterator[Scenario]:
    source, key, receiver = prepared
    receiver.calls.clear()
    with run_in_process("sqlite", shutil.copytree(source, data)) as product:
        yield Scenario(product, ApiClient(product.http, key), receiver, [])
    shutil.rmtree(data)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_retries_recover_from_any_single_failed_call(
    prepared: tuple[Path, str, MockReceiver], tmp_path: Path, name: str
) -> None:
    def run_with_fault(
        failing_call: int, fails_after_effect: bool
    ) -> tuple[list[str], dict[str, str]]:
        with create_scenario(prepared, tmp_path / "data") as run:
            fault = FaultInjector(run.product.deployment)
            fault.enable(failing_call, fails_after_effect=fails_after_effect)
            CASES[name](run)
            run.run_worker(0, 70)
            calls = fault.disable()
            run.run_worker(1000, 1000)
            return calls, get_visible_state(run)

    calls, clean = run_with_fault(0, False)
    assert clean["unlisted files"] == "0"
    numbered, rng = list(enumerate(calls, 1)), random.Random(name)
    reads = [(number, False) for number, call in numbered if call not in WRITE_METHODS]
    writes = [
        (n, fails_after_effect)
        for n, call in numbered
        if call in WRITE_METHODS
        for fails_after_effect in (False, True)
    ]
    for faults, max_count in ((writes, FAILED_WRITES), (reads, FAILED_READS)):
        for number, fails_after_effect in rng.sample(faults, min(max_count, len(faults))):
            assert run_with_fault(number, fails_after_effect)[1] == clean, (
                number,
                calls[number - 1],
                fails_after_effect,
            )
