"""Agents, the CLI and background jobs on an account with a concurrency limit of ten."""

import json
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import msgspec
import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from tests.aws.support.small_account import CONCURRENCY_LIMIT, SimulatedAccount, run_small_account
from tests.aws.support.template import FUNCTIONS as TEMPLATE_FUNCTIONS
from tests.aws.support.template import TEMPLATE
from tests.support.client import ApiClient, build_agent_path, build_conversation_path
from tests.support.process import run_turnlog
from tests.support.product import AppHarness
from tests.support.spans import build_simple_turn
from tests.support.waiting import wait_until
from turnlog.aws import workers
from turnlog.recorder import Recorder
from turnlog.services.common.concurrency_leases import MAX_LEASES, acquire_concurrency_lease
from turnlog.services.common.job_types import Job

WAITER_COUNT = 12


@pytest.fixture
def account(tmp_path: Path) -> Iterator[SimulatedAccount]:
    with run_small_account(tmp_path) as created:
        yield created


def get_max_worker_count(concurrency: str) -> int:
    """Return the sum of the queues' maximum concurrency in the template."""
    maximums = [
        event["Properties"]["ScalingConfig"]["MaximumConcurrency"]
        for function in TEMPLATE_FUNCTIONS.values()
        for event in function.get("Events", {}).values()
        if event["Type"] == "SQS"
    ]
    row = TEMPLATE["Mappings"]["Workers"][concurrency]
    return sum(
        maximum if isinstance(maximum, int) else row[maximum["Fn::FindInMap"][2]]
        for maximum in maximums
    )


@pytest.fixture
def busy_workers(account: SimulatedAccount, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    """Saturate every queue's concurrency with jobs that never finish."""
    running, stop = threading.Semaphore(0), threading.Event()

    def block_forever(*_: object) -> bool:
        running.release()
        return not stop.wait()

    def invoke(number: int) -> Any:
        job = msgspec.json.encode(Job("acme", "compact", str(number))).decode()
        with account.acquire_concurrency():
            event = {"Records": [{"messageId": "1", "body": job}]}
            return workers.run_queued_jobs(account.product.deployment, event)

    monkeypatch.setattr(workers, "run_job", block_forever)
    with ThreadPoolExecutor(CONCURRENCY_LIMIT) as pool:
        try:
            invocations = pool.map(invoke, range(get_max_worker_count("10")))
            assert all(running.acquire(timeout=30) for _ in range(MAX_LEASES))
            wait_until(lambda: account.active_count == MAX_LEASES)
            yield
        finally:
            stop.set()
        assert all(answer == {"batchItemFailures": []} for answer in invocations)


def request_with_retry(client: ApiClient, method: str, path: str, **options: Any) -> Any:
    def try_request() -> Any:
        response = client.request(method, path, **options)
        return None if response.status_code == 503 else response.raise_for_status()

    return wait_until(try_request).json()


def request_approval(agent: ApiClient, conversation: str = "conv") -> str:
    body = {"turn_id": "turn", "tool": "refund", "call_id": "call"}
    asked = request_with_retry(
        agent, "POST", f"{build_agent_path(conversation)}/approvals", json=body
    )
    return f"/approvals/{asked['approval']['id']}"


def export_with_sdk(product: AppHarness, conversation: str) -> None:
    headers = {"Authorization": f"Bearer {product.owner.key}"}
    provider = TracerProvider()
    exporter = OTLPSpanExporter(f"{product.url}/v1/traces", headers=headers, timeout=60)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": conversation}
    provider.get_tracer("test").start_span("agent", attributes=attributes).end()
    provider.shutdown()


def ingest_and_decide(product: AppHarness) -> None:
    def list_all_pending() -> Any:
        listed = request_with_retry(product.owner, "GET", "/approvals")["approvals"]
        return listed if len(listed) == WAITER_COUNT else None

    approvals = wait_until(list_all_pending)
    time.sleep(3)  # so that each has polled a few times
    export_with_sdk(product, "meanwhile")
    assert request_with_retry(
        product.owner, "GET", f"{build_conversation_path('meanwhile')}/debug-log"
    )["turns"]
    for approval in approvals:
        decision = f"/approvals/{approval['id']}/decision"
        request_with_retry(product.owner, "POST", decision, json={"decision": "approve"})


@pytest.mark.usefixtures("busy_workers")
def test_twelve_recorders_poll_without_holding_concurrency(account: SimulatedAccount) -> None:
    product = account.product
    key = product.create_client("agent").key

    def refund(number: int) -> str:
        with (
            Recorder("support", url=product.url, key=key, outage_seconds=60) as recorder,
            recorder.turn(f"conv{number}", "Refund me"),
            recorder.tool("refund") as call,
        ):
            return call.ask_approval(timeout=100).status

    with ThreadPoolExecutor(WAITER_COUNT) as pool:
        statuses = pool.map(refund, range(WAITER_COUNT))
        ingest_and_decide(product)
        assert list(statuses) == ["approved"] * WAITER_COUNT

    polls = [
        observed
        for observed in account.requests
        if "wait=" in observed.url and not observed.was_throttled
    ]
    assert {observed.status for observed in polls} == {200}
    for approval in {observed.url for observed in polls}:
        times = [observed.received_at for observed in polls if observed.url == approval]
        assert len(times) > 1
        assert all(later - earlier >= 1 for earlier, later in pairwise(times))


def long_poll_until_decided(agent: ApiClient, path: str) -> list[int]:
    """Long-poll `path` without `poll=true`, pausing after a 503. Return each status code."""
    statuses = []
    while True:
        response = agent.request("GET", path, params={"wait": 20})
        statuses.append(response.status_code)
        if response.status_code == 503:
            time.sleep(0.5)
        elif response.json()["approval"]["status"] != "pending":
            return statuses


def test_twelve_long_polls_share_one_concurrency_lease(account: SimulatedAccount) -> None:
    agent = account.product.create_client("agent")
    paths = [request_approval(agent, f"conv{number}") for number in range(WAITER_COUNT)]
    with ThreadPoolExecutor(WAITER_COUNT) as pool:
        waits = pool.map(lambda path: long_poll_until_decided(agent, path), paths)
        # The long poll that holds the lease stays open while later requests complete.
        wait_until(
            lambda: sum(observed.status == 503 for observed in account.requests) > 3 * WAITER_COUNT
        )
        early = [observed for observed in account.requests if "wait=" in observed.url][
            : 2 * WAITER_COUNT
        ]
        try:
            wait_until(lambda: sum(observed.status is None for observed in early) == 1, 10)
        finally:
            ingest_and_decide(account.product)
        assert [history[-1] for history in waits] == [200] * WAITER_COUNT


def test_long_poll_returns_503_without_concurrency_lease(account: SimulatedAccount) -> None:
    product = account.product
    path = request_approval(product.owner)
    with acquire_concurrency_lease(product.deployment, "long poll", 3600):
        response = product.owner.request("GET", path, params={"wait": 20})
        assert product.owner.request("GET", path).status_code == 200  # a request without `wait`
    assert response.status_code == 503
    assert "poll=true" in response.json()["detail"]
    assert product.owner.get(path, wait=0.1)["approval"]["status"] == "pending"


def test_poll_interval_grows_with_approval_age(account: SimulatedAccount) -> None:
    product = account.product
    path, delays = request_approval(product.owner), []
    for seconds in (0, 61, 600, 80_000):
        product.advance_clock(seconds)
        answer = product.owner.request("GET", path, params={"wait": 20, "poll": True})
        delays.append(answer.headers["Retry-After"])
    assert delays == ["1", "2", "5", "5"]


def test_local_server_long_polls_despite_poll_parameter(server: AppHarness) -> None:
    answer = server.owner.request(
        "GET", request_approval(server.owner), params={"wait": 0.1, "poll": True}
    )
    assert (answer.status_code, answer.headers.get("Retry-After")) == (200, None)


def test_work_waits_for_lease_and_lost_lease_expires(product: AppHarness) -> None:
    deployment = product.deployment
    deployment.settings.lambda_concurrency = CONCURRENCY_LIMIT
    with ExitStack() as leases:
        uses: Any = ["explanation"] * 3 + ["job"] * 5
        acquired = [
            leases.enter_context(acquire_concurrency_lease(deployment, use, 60)) for use in uses
        ]
        assert acquired == [True, True, False, True, True, True, True, False]
        product.advance_clock(61)
        assert leases.enter_context(acquire_concurrency_lease(deployment, "explanation", 60))


@pytest.mark.parametrize("concurrency", ["100", "1000", "10000"])
def test_queues_use_at_most_half_of_larger_account_concurrency(concurrency: str) -> None:
    assert get_max_worker_count(concurrency) <= int(concurrency) / 2


def test_exporter_retries_throttled_request(account: SimulatedAccount) -> None:
    account.should_throttle = lambda request: len(account.requests) == 1
    export_with_sdk(account.product, "conv")
    assert (account.throttled, len(account.product.owner.get_rows())) == (["/v1/traces?"], 1)


@pytest.mark.parametrize("command", ["log", "export", "tail"])
def test_command_retries_throttled_requests(account: SimulatedAccount, command: str) -> None:
    owner, trace, numbers = account.product.owner, build_simple_turn(), count()
    owner.send_spans(trace.spans)
    account.should_throttle = lambda request: next(numbers) % 2 == 0
    turn = [trace.id] if command == "tail" else []
    result = run_turnlog(command, "conv", *turn, "--json", client=owner)
    assert (result.returncode, result.stderr) == (0, "")
    assert trace.id in result.stdout


def test_tail_polls_waiting_turn_and_follows_it_to_its_end(account: SimulatedAccount) -> None:
    owner, trace = account.product.owner, build_simple_turn()
    body = {"turn_id": trace.id, "tool": "refund"}
    approval = owner.call("POST", f"{build_agent_path('conv')}/approvals", body)["approval"]

    def polls() -> list[float]:
        return [
            observed.received_at
            for observed in account.requests
            if "/stream?" in observed.url and observed.status
        ]

    with ThreadPoolExecutor() as pool:
        tail = pool.submit(run_turnlog, "tail", "conv", trace.id, "--json", client=owner)
        wait_until(lambda: len(polls()) >= 3)
        owner.call("POST", f"/approvals/{approval['id']}/decision", {"decision": "approve"})
        owner.send_spans(trace.spans)
        events = [json.loads(line) for line in tail.result().stdout.splitlines()]
    statuses = [event["data"]["status"] for event in events if event["event"] == "turn"]
    assert (statuses[0], statuses[-1]) == ("awaiting_approval", "succeeded")
    assert all(later - earlier >= 1 for earlier, later in pairwise(polls()))


def test_recorder_retries_throttled_approval_request(account: SimulatedAccount) -> None:
    product = account.product
    account.should_throttle = lambda observed: (
        "/approvals" in observed.url and not account.throttled
    )
    with (
        Recorder("support", url=product.url, key=product.owner.key) as recorder,
        recorder.turn("conv", "Refund me"),
        recorder.tool("refund") as call,
    ):
        assert call.ask_approval(if_required=True).status == "approved"
    assert len(account.throttled) == 1
