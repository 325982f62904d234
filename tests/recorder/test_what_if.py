import asyncio
import multiprocessing
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context
from dataclasses import dataclass
from datetime import date
from multiprocessing.pool import ThreadPool
from queue import Queue
from typing import Any

import pytest
from opentelemetry import context, propagate, trace
from pydantic import BaseModel

from tests.support.process import build_client_environment
from tests.support.receiver import MockReceiver, MockReply
from tests.support.spans import build_simple_turn
from tests.support.waiting import wait_until
from tests.support.what_if import (
    SETTINGS_PATH,
    WhatIfHandle,
    connect_webhook,
    get_unguarded_tools,
    mark_safe,
    start_what_if,
)
from turnlog.recorder import ForkMessage, ForkWebhook, RecordedCall, Recorder, ToolRefused
from turnlog.recorder.what_if import list_active_runs

Work = Callable[[], object]


class ShopAgent:
    """An agent whose turn runs the `work` function."""

    def __init__(self, server, recorder: Recorder, receiver: MockReceiver) -> None:
        self.owner, self.recorder, self.receiver = server.owner, recorder, receiver
        self.refunds: list[str] = []

    def refund(self, order: str = "A-1") -> object:
        try:
            with self.recorder.tool("refund", {"order": order}) as call:
                self.refunds.append(order)
                call.output = "Refunded."
        except ToolRefused as refused:
            return refused.result
        return call.output

    def run(self, work: Work, conversation_id: str = "conv") -> object:
        with self.recorder.turn(conversation_id, "Refund me") as turn:
            turn.output = work()
        return turn.output

    def start_what_if(self, work: Work) -> WhatIfHandle:
        return self.start_with_handler(lambda message: self.run(work))

    def start_with_handler(self, answer: Callable[[ForkMessage], object]) -> WhatIfHandle:
        if not self.owner.get("/agents/support/conversations")["conversations"]:
            self.run(lambda: "Hello.")
        connect_webhook(self.owner, self.receiver, answer)
        return start_what_if(self.owner, "Refund me")


@pytest.fixture
def shop(server, recorder: Recorder, receiver: MockReceiver) -> ShopAgent:
    return ShopAgent(server, recorder, receiver)


@pytest.fixture
def shop_on_each_store(server_on_each_store, receiver: MockReceiver) -> Iterator[ShopAgent]:
    server = server_on_each_store
    with Recorder("support", url=server.url, key=server.owner.key, flush_seconds=60) as recorder:
        yield ShopAgent(server, recorder, receiver)


def build_fork_message(**fields: Any) -> ForkMessage:
    parent = trace.SpanContext(7, 1, True, trace.TraceFlags(trace.TraceFlags.SAMPLED))
    return ForkMessage("fork", f"{7:032x}", "Refund me", [], True, parent, **fields)


def get_call_statuses(turn: Any) -> list[tuple[str, str]]:
    return [(call["tool"], call["status"]) for call in turn["tool_calls"]]


@pytest.mark.parametrize(
    ("decision", "status", "refunds"), [("approve", "ok", ["A-1"]), ("reject", "rejected", [])]
)
def test_tool_step_does_not_run_until_it_is_allowed(
    shop_on_each_store: ShopAgent, decision: str, status: str, refunds: list[str]
) -> None:
    shop = shop_on_each_store
    run = shop.start_what_if(shop.refund)
    waiting = run.wait_for_approval()
    assert (waiting["what_if"], waiting["input"], shop.refunds) == (True, {"order": "A-1"}, [])
    turn = run.decide_approval(decision)
    assert (turn["status"], get_call_statuses(turn)) == ("succeeded", [("refund", status)])
    assert (shop.refunds, turn["tool_error_count"]) == (refunds, 0)


def test_ordinary_run_requests_no_approval(receiver: MockReceiver) -> None:
    with Recorder("support", url=receiver.url, key="k") as recorder:
        with build_fork_message().continued():
            pass
        with recorder.turn("conv", "Hi"), recorder.tool("refund"):
            assert recorder.guarded(lambda: 1)() == 1
    assert {call.path for call in receiver.calls} == {"/v1/traces", "/agents/support/guarded-calls"}


def test_retrieval_and_safe_tools_need_no_approval(shop: ShopAgent) -> None:
    def work() -> object:
        with shop.recorder.retrieval("q"), shop.recorder.tool("find", type="knowledge_search"):
            pass
        return shop.refund()

    mark_safe(shop.owner, "refund")
    run = shop.start_what_if(work)
    assert get_call_statuses(run.wait_for_end()) == [("find", "ok"), ("refund", "ok")]
    assert run.count_approvals() == 0


def test_tool_marked_safe_during_run_needs_no_further_approval(shop: ShopAgent) -> None:
    run = shop.start_what_if(lambda: [shop.refund("A-1"), shop.refund("A-2")])
    decide_pending(shop.owner, "approve", mark_safe=True)
    run.wait_for_end()
    assert (shop.refunds, run.count_approvals()) == (["A-1", "A-2"], 1)


def test_one_approval_covers_nested_requests_of_call(shop: ShopAgent) -> None:
    @shop.recorder.guarded
    def refund() -> bool:
        return bool(shop.recorder.ask_approval("refund"))

    def work() -> object:
        with shop.recorder.tool("refund") as call:
            return [bool(call.ask_approval()), refund()]

    run = shop.start_what_if(work)
    turn = run.decide_approval("approve")
    assert (turn["assistant_response"], run.count_approvals()) == ("[true,true]", 1)
    assert get_call_statuses(turn) == [("refund", "ok")]


def test_safe_mark_does_not_approve_explicit_request(shop: ShopAgent) -> None:
    def work() -> object:
        mark_safe(shop.owner, "refund")
        with shop.recorder.tool("refund", call_id="call_1") as call:
            return call.ask_approval().status

    assert shop.start_what_if(work).decide_approval("reject")["assistant_response"] == "rejected"


def test_uncaught_refusal_fails_turn_with_reason(shop: ShopAgent) -> None:
    def work() -> None:
        with shop.recorder.tool("refund"):
            shop.refunds.append("A-1")

    turn = shop.start_what_if(work).decide_approval("reject")
    assert (turn["status"], shop.refunds) == ("failed", [])
    assert "refund did not run" in turn["error"]


def test_no_tool_runs_while_server_is_unreachable(dead_url: str) -> None:
    with (
        Recorder("support", url=dead_url, key="k", flush_seconds=0) as recorder,
        build_fork_message().continued(),
    ):
        assert "No approval could be obtained" in str(recorder.guarded(lambda: "Refunded.")())


def run_in_thread(work: Work) -> None:
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


def run_in_new_context(work: Work) -> None:
    token = context.attach(context.Context())
    work()
    context.detach(token)


def run_as_other_service(work: Work) -> None:
    headers: dict[str, str] = {}
    propagate.inject(headers)

    def serve() -> None:
        context.attach(propagate.extract(headers))
        work()

    Context().run(serve)


@pytest.mark.parametrize(
    "way", ["thread", "executor", "pool", "task", "subagent", "fresh context", "service"]
)
def test_guard_propagates_to_threads_pools_and_tasks(shop: ShopAgent, way: str) -> None:
    with ThreadPoolExecutor(1) as executor, ThreadPool(1) as pool:
        executor.submit(int).result()

        async def run_in_task(work: Work) -> None:
            await asyncio.gather(asyncio.get_running_loop().run_in_executor(None, work))

        strategies: dict[str, Callable[[Work], object]] = {
            "thread": lambda work: run_in_thread(lambda: run_in_thread(work)),
            "executor": lambda work: executor.submit(work).result(),
            "pool": pool.apply,
            "task": lambda work: asyncio.run(run_in_task(work)),
            "subagent": lambda work: shop.run(work, "the subagent's own"),
            "fresh context": run_in_new_context,
            "service": run_as_other_service,
        }
        run = shop.start_what_if(lambda: strategies[way](shop.refund) and None)
        assert run.wait_for_approval()["turn_id"] == run.turn_id
        assert (get_call_statuses(run.decide_approval("reject")), shop.refunds) == (
            [("refund", "rejected")],
            [],
        )
        # The same workers then serve a customer.
        shop.run(lambda: strategies[way](shop.refund) and None)
        assert shop.refunds == ["A-1"]


def refund_without_server() -> object:
    return Recorder("support").guarded(lambda: "Refunded.")()


@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_guard_propagates_to_subprocess(start: str) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context(start)) as pool:
        with build_fork_message().continued():
            assert "refused" in str(pool.submit(refund_without_server).result())
        assert pool.submit(refund_without_server).result() == "Refunded."


def test_thread_that_outlives_handler_is_guarded(shop: ShopAgent) -> None:
    returned = threading.Event()

    def run_later() -> None:
        returned.wait()
        shop.run(shop.refund)

    run = shop.start_with_handler(lambda message: threading.Thread(target=run_later).start())
    wait_until(lambda: not list_active_runs())
    returned.set()
    assert (get_call_statuses(run.decide_approval("reject")), shop.refunds) == (
        [("refund", "rejected")],
        [],
    )


@contextmanager
def start_queue_worker(handler):
    """Yield a function that runs `handler` on a worker thread that has no trace context."""
    jobs, results = Queue(), Queue()
    worker = threading.Thread(target=lambda: [results.put(handler(o)) for o in iter(jobs.get, "")])
    worker.start()
    try:
        yield lambda order: jobs.put(order) or results.get()
    finally:
        jobs.put("")
        worker.join()


def build_refund_tool(shop):
    @shop.recorder.guarded
    def refund(order: str = "A-1") -> str:
        shop.refunds.append(order)
        return "Refunded."

    return refund


@pytest.mark.parametrize("style", ["decorator", "block"])
def test_untraced_call_runs_during_what_if_and_requires_consent(shop_on_each_store, style):
    shop = shop_on_each_store
    refund = build_refund_tool(shop) if style == "decorator" else shop.refund
    with start_queue_worker(refund) as enqueue:
        run = shop.start_what_if(refund)
        run.wait_for_approval()
        assert enqueue("customer") == "Refunded."
        run.decide_approval("reject")
    shop.run(lambda: refund("traced"))
    assert shop.refunds == ["customer", "traced"]
    path = f"/agents/conversations/{run.fork_id}/messages"
    response = shop.owner.request("POST", path, json={"text": "Again"})
    assert response.status_code == 409
    assert response.json()["unguarded_tools"] == [{"tool": "refund", "reason": "no_trace_context"}]


def test_replay_reports_untraced_call(shop):
    with start_queue_worker(build_refund_tool(shop)) as enqueue:
        connect_webhook(shop.owner, shop.receiver, lambda message: shop.run(lambda: enqueue("A-1")))
        body = {"cases": [{"input": "Refund me", "checks": {"not_calls": ["refund"]}}]}
        started = shop.owner.call("POST", "/agents/support/replays", body)["replay"]
        path = f"/replays/{started['id']}"
        wait_until(lambda: shop.owner.get(path)["replay"]["status"] == "finished")
    replay = shop.owner.get(path)["replay"]
    [case] = replay["cases"]
    assert case["status"] == "failed"
    assert "without trace context" in case["checks"][0]["detail"]
    assert replay["summary"][0]["text"].startswith("refund ran for real without trace context")


def test_what_if_only_mode_holds_calls_in_any_context(server, receiver, monkeypatch):
    monkeypatch.setenv("TURNLOG_WHAT_IF_ONLY", "1")
    with Recorder("support", url=server.url, key=server.owner.key) as recorder:
        shop = ShopAgent(server, recorder, receiver)
        refund = build_refund_tool(shop)
        with start_queue_worker(refund) as enqueue, ThreadPoolExecutor(1) as pool:
            run = shop.start_what_if(lambda: enqueue("A-1"))
            assert get_call_statuses(run.decide_approval("reject")) == [("refund", "rejected")]
            wait_until(lambda: not list_active_runs())
            for call in (lambda: enqueue("A-2"), lambda: shop.run(refund, "other")):
                result = pool.submit(call)
                assert decide_pending(shop.owner, "reject")["what_if"]
                assert "refused" in result.result()
        assert (shop.refunds, get_unguarded_tools(shop.owner)) == ([], {})


def decide_pending(owner, decision, **fields):
    [approval] = wait_until(lambda: owner.get("/approvals")["approvals"])
    owner.call("POST", f"/approvals/{approval['id']}/decision", {"decision": decision, **fields})
    return approval


def set_gate(owner, is_gated):
    owner.call("PATCH", SETTINGS_PATH, {"tools": {"refund": {"requires_approval": is_gated}}})


@pytest.mark.parametrize("style", ["sync", "async", "untraced"])
def test_decorator_honors_gate(shop, style):
    refund = build_refund_tool(shop)

    @shop.recorder.guarded(name="refund")
    async def refund_async() -> str:
        shop.refunds.append("A-1")
        return "Refunded."

    call = {
        "sync": lambda: shop.run(refund),
        "async": lambda: shop.run(lambda: asyncio.run(refund_async())),
        "untraced": refund,
    }[style]
    assert call() == "Refunded."
    set_gate(shop.owner, True)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(call)
        assert not decide_pending(shop.owner, "reject")["what_if"]
        assert result.result() == {"refused": "refund did not run, because it was not approved."}
        result = pool.submit(call)
        decide_pending(shop.owner, "approve")
        assert result.result() == "Refunded."
    set_gate(shop.owner, False)
    assert (call(), len(shop.refunds)) == ("Refunded.", 3)


def test_gate_applies_to_safe_tool_in_what_if_run(shop):
    mark_safe(shop.owner, "refund")
    set_gate(shop.owner, True)
    turn = shop.start_what_if(build_refund_tool(shop)).decide_approval("reject")
    assert (get_call_statuses(turn), shop.refunds) == ([("refund", "rejected")], [])


def test_last_known_gates_apply_during_outage(receiver):
    receiver.reply = lambda call: MockReply(200, b'{"gated_tools": ["refund"]}')
    with Recorder("support", url=receiver.url, key="k", flush_seconds=0) as recorder:
        lookup, refund = (recorder.guarded(lambda: "ran", name=n) for n in ("lookup", "refund"))
        assert lookup() == "ran"
        receiver.reply = lambda call: MockReply(200 if call.path == "/v1/traces" else 500)
        assert (lookup(), list(refund())) == ("ran", ["refused"])


def test_mark_safe_applies_only_if_decision_wins(shop_on_each_store):
    shop = shop_on_each_store
    run = shop.start_what_if(shop.refund)
    path = f"/approvals/{run.wait_for_approval()['id']}/decision"
    body = {"decision": "reject", "mark_safe": True}
    assert shop.owner.request("POST", path, json=body).status_code == 422
    run.decide_approval("reject")
    body = {"decision": "approve", "mark_safe": True}
    assert shop.owner.request("POST", path, json=body).status_code == 409
    assert shop.owner.get(SETTINGS_PATH)["tools"] == {}


def test_ordinary_runs_proceed_while_what_if_run_waits(shop: ShopAgent) -> None:
    run = shop.start_what_if(shop.refund)
    run.wait_for_approval()
    with ThreadPoolExecutor(1) as pool:
        shop.run(lambda: shop.refund("A-2"), "other")
        shop.run(lambda: pool.submit(shop.refund, "A-3").result(), "other")
        shop.run(lambda: run_in_thread(lambda: shop.refund("A-4")), "other")
    run.decide_approval("reject")
    assert shop.refunds == ["A-2", "A-3", "A-4"]


def test_turn_in_fork_is_guarded_without_webhooks_context(shop: ShopAgent) -> None:
    run = shop.start_with_handler(
        lambda fork_message: Context().run(shop.run, shop.refund, fork_message.conversation_id)
    )
    assert (get_call_statuses(run.decide_approval("reject")), shop.refunds) == (
        [("refund", "rejected")],
        [],
    )


def test_waiting_never_blocks_event_loop(shop: ShopAgent) -> None:
    @shop.recorder.guarded
    async def refund() -> str:
        return "Refunded."

    async def run_application(fork_message: ForkMessage) -> None:
        with fork_message.continued():
            async with shop.recorder.turn("conv", "Refund me") as turn:
                blocking, waiting = shop.refund(), asyncio.create_task(refund())
                while not (result := shop.owner.get("/approvals")["approvals"]):
                    await asyncio.sleep(0.01)
                path = f"/approvals/{result[0]['id']}/decision"
                shop.owner.call("POST", path, {"decision": "approve"})
                turn.output = [blocking, await waiting]

    turn = shop.start_with_handler(
        lambda fork_message: asyncio.run(run_application(fork_message))
    ).wait_for_end()
    assert get_call_statuses(turn) == [("refund", "rejected"), ("refund", "ok")]
    assert "async with" in turn["tool_calls"][0]["decision"]["reason"]
    assert shop.refunds == []


def test_matching_call_returns_recorded_result_at_no_cost(
    shop_on_each_store: ShopAgent,
) -> None:
    shop = shop_on_each_store
    shop.owner.call("PATCH", SETTINGS_PATH, {"tools": {"refund": {"price_cents": 5}}})

    @shop.recorder.guarded(type="connector_action")
    def refund(order: str, currency: str = "USD") -> dict[str, str]:
        shop.refunds.append(order)
        return {"refunded": order}

    shop.run(lambda: refund("A-1"))
    assert shop.owner.get_rows()[0]["cost_cents"] == 5
    run = shop.start_what_if(lambda: [refund(currency="USD", order="A-1"), refund("A-2")])
    turn = run.decide_approval("reject")
    recorded, other = turn["tool_calls"]
    assert (recorded["from_recording"], recorded["output"]) == (True, {"refunded": "A-1"})
    assert (other["from_recording"], other["status"]) == (False, "rejected")
    assert (turn["cost_cents"], shop.refunds) == (0, ["A-1"])


class Receipt(BaseModel):
    usd: int


@dataclass
class Parcel:
    due: date
    receipts: list[Receipt]


def call_with_recording(hint: object, *calls: RecordedCall, times: int = 1, **options: Any) -> Any:
    """Call a guarded tool without a key, so that a call with no recorded result is refused."""

    def look_up_order(self: object = None, order: str = "A-1") -> None:
        pytest.fail("it ran")

    look_up_order.__annotations__["return"] = hint
    guarded = Recorder("support").guarded(look_up_order, **options)
    with build_fork_message(recorded_calls=list(calls)).continued():
        results = [guarded(object()) for _ in range(times)]
    return results if times > 1 else results[0]


@pytest.mark.parametrize(
    ("hint", "output", "result"),
    [
        (Any, {"a": [1]}, {"a": [1]}),
        (str, {"a": 1}, '{"a":1}'),
        (None, None, None),
        ("Receipt | None", {"usd": 9}, Receipt(usd=9)),
        (str | dict[int, float], {"1": 2}, {1: 2.0}),
        (tuple[str, set[int]], ["a", [1]], ("a", {1})),
        (
            Parcel,
            {"due": "2027-01-05", "receipts": [{"usd": 9}]},
            Parcel(date(2027, 1, 5), [Receipt(usd=9)]),
        ),
    ],
)
def test_recorded_result_has_type_that_tool_returns(
    hint: object, output: object, result: object
) -> None:
    assert (
        call_with_recording(hint, RecordedCall("look_up_order", {"order": "A-1"}, output)) == result
    )


@pytest.mark.parametrize(
    ("hint", "call"),
    [
        (str, RecordedCall("look_up_order", {}, "Card [redacted]", whole=False)),
        (str, RecordedCall("look_up_order", {}, None)),
        (None, RecordedCall("look_up_order", {}, None, "It failed.")),
        (str, RecordedCall("look_up_order", {"order": "A-2"}, "Other.")),
        (str, RecordedCall("other", {}, "Other.")),
        (Receipt, RecordedCall("look_up_order", {}, "usd=9")),
        ("NeverImported", RecordedCall("look_up_order", {}, "Text.")),
    ],
)
def test_incomplete_recording_is_not_used(hint: object, call: RecordedCall) -> None:
    assert list(call_with_recording(hint, call)) == ["refused"]


def test_equal_calls_get_their_results_in_order_unless_tool_opts_out() -> None:
    calls = [RecordedCall("look_up_order", {}, state) for state in ("packed", "sent")]
    assert call_with_recording(str, *calls, times=3) == ["packed", "sent", "sent"]
    assert "refused" in call_with_recording(str, *calls, from_recording=False)


def test_unsupported_callable_is_rejected_at_decoration(recorder: Recorder) -> None:
    def generate_values() -> Iterator[int]:
        yield 1

    for function in (generate_values, Receipt):
        with pytest.raises(TypeError, match="guarded takes"):
            recorder.guarded(function)


def test_decorated_function_records_nothing_outside_turn(receiver: MockReceiver) -> None:
    with Recorder("support", url=receiver.url, key="k") as recorder:
        assert recorder.guarded(lambda: 1)() == 1
    assert [call.path for call in receiver.calls] == ["/agents/support/guarded-calls"]


def test_unguarded_tools_are_listed(shop_on_each_store: ShopAgent) -> None:
    shop = shop_on_each_store
    calls = [{"tool": name} for name in ("mail", "look", "refund")]
    shop.owner.call("POST", "/agents/support/conversations/conv/turns", {"tool_calls": calls})
    mark_safe(shop.owner, "look")
    before = {"mail": "unguarded"}
    assert get_unguarded_tools(shop.owner) == {**before, "refund": "unguarded"}
    shop.run(shop.refund, "a later conversation")
    assert get_unguarded_tools(shop.owner) == before


@pytest.mark.parametrize("style", ["sync", "async"])
def test_handler_exception_before_first_span_fails_turn(shop: ShopAgent, style: str) -> None:
    def answer(message: ForkMessage) -> None:
        raise KeyError("no such customer")

    async def answer_async(message: ForkMessage) -> None:
        answer(message)

    turn = shop.start_with_handler(answer if style == "sync" else answer_async).wait_for_end()
    assert (turn["status"], turn["user_message"]) == ("failed", "Refund me")
    assert "no such customer" in turn["error"]


def test_async_handler_failure_is_reported_without_explicit_recorder(
    server, receiver: MockReceiver, monkeypatch: pytest.MonkeyPatch
) -> None:
    for name, value in build_client_environment(server.owner).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("turnlog.recorder.forks.open_recorders", {})
    server.owner.send_spans(build_simple_turn().spans)
    settings = server.owner.call("PATCH", SETTINGS_PATH, {"webhook_url": receiver.url})
    run = start_what_if(server.owner, "Again")

    async def answer(message: ForkMessage) -> None:
        raise KeyError("no such customer")

    async def run_application() -> None:
        [call] = wait_until(lambda: receiver.calls)
        ForkWebhook(settings["webhook_secret"], answer).handle(call.body, call.headers)
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    asyncio.run(run_application())
    assert "no such customer" in run.wait_for_end()["error"]
