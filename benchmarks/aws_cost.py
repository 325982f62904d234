"""A modelled AWS bill: the real handlers' calls, item sizes and CPU, at us-east-1 list prices.

python -m benchmarks.aws_cost [PART ...]
"""

import json
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache, partial

from benchmarks import aws_prices as prices
from benchmarks import aws_senders, workload
from benchmarks.aws_prices import MILLION, MONTH_SECONDS
from benchmarks.aws_stack import TEMPLATE, Bill, Stack, run_metered_stack
from scripts.runtime import load_example_event
from scripts.tools import ROOT
from turnlog.aws.resources import open_deployment
from turnlog.services.analytics.compaction import ORPHAN_GRACE_SECONDS
from turnlog.services.auth import api_keys
from turnlog.services.common.context import Context
from turnlog.services.common.polling import get_poll_interval
from turnlog.services.common.roles import create_system_caller

_TURNS_PER_CONVERSATION, _SECONDS_BETWEEN_TURNS = 10, 30
_RATES = {"A month": (30, 720), "A week": (7, 1500), "A day": (1, 2400)}  # days, and turns metered
_CONVERSATION = "/agents/conversations/{conversationId}"


def _build_requests(
    stack: Stack,
    conversations: int,
    turns: int,
    turns_per_request: int,
    concurrent_count: int = 100,
) -> list[bytes]:
    """Build requests whose batches interleave `concurrent_count` conversations."""
    start_ns, size = int(stack.now) * 10**9, workload.SPANS_PER_TURN
    # Ids as long as a UUID.
    names = [f"conversation-{number:023}" for number in range(conversations)]
    entry = [workload.generate_conversation(1, name, turns, start_ns) for name in names]
    spans = [
        span
        for first in range(0, conversations, concurrent_count)
        for offset in range(0, turns * size, size)
        for conversation in entry[first : first + concurrent_count]
        for span in conversation[offset : offset + size]
    ]
    return workload.encode_batches(spans, turns_per_request * size)


def _scale_to_million(bill: Bill, turns: int) -> Bill:
    return Counter({item: dollars * MILLION / turns for item, dollars in bill.items()})


def _send_at_rate(stack: Stack, bodies: list[bytes], turns: int, days: float) -> None:
    """Send at a rate of a million turns in `days`, then wait for the last compaction."""
    for body in bodies:
        stack.send(body)
        stack.wait(days * 86_400 / MILLION * turns / len(bodies))
    stack.wait(ORPHAN_GRACE_SECONDS + 180)


@cache
def _measure_steady_state(
    stack: Stack, rate: str, push: tuple[str, str] | None = None
) -> dict[str, Bill]:
    """Return the bill by purpose, for a million turns at a constant rate."""
    days, turns = _RATES[rate]
    stack.begin(f"{rate} {push and push[0]}")
    if push:
        _schedule_push(stack, *push)
    conversations = turns // _TURNS_PER_CONVERSATION
    concurrent_count = round(MILLION / (days * 86_400) * _SECONDS_BETWEEN_TURNS)
    bodies = _build_requests(
        stack, conversations, _TURNS_PER_CONVERSATION, turns // 120, concurrent_count
    )
    _send_at_rate(stack, bodies, turns, days)
    rates = (f"{p} {turns / stack.seconds[p]:.0f}" for p in ("index", "push") if stack.seconds[p])
    print(f"{stack.tenant}: turns a second for one function: {', '.join(rates)}")
    return {purpose: _scale_to_million(bill, turns) for purpose, bill in stack.bills.items()}


def _schedule_push(stack: Stack, kind: str, url: str) -> None:
    body = json.dumps({"type": kind, "url": url or None, "scheduled": True}).encode()
    stack.request("push", "PUT /destinations/{name}", "other", body, name=kind)
    stack.wait(1)


@cache
def _measure_authorizer_cost(stack: Stack) -> float:
    """The gateway caches the authorizer's result for a minute, per key and route."""
    key = api_keys.create_key(
        Context(open_deployment(), create_system_caller("default", "benchmark")), "owner"
    ).key
    for purpose in ("other", *["check"] * 20):
        stack.invoke("authorizer", json.loads(load_example_event("authorizer", key)), purpose)
    return stack.bills.pop("check").total() / 20


def _compute_ingest_bill(stack: Stack, turns: int, requests: int) -> Bill:
    bill = _scale_to_million(stack.bills["ingest"], turns)
    checks = min(MILLION * requests / turns, MONTH_SECONDS / 60)
    bill["Lambda"] += _measure_authorizer_cost(stack) * checks
    print(
        f"{stack.tenant}, for each turn: {requests / turns:.2f} requests,"
        f" {bill['Table writes'] / MILLION / prices.WRITE_UNIT:.1f} write units,"
        f" {bill['Table reads'] / MILLION / prices.READ_UNIT:.1f} read units,"
        f" {bill['Table storage'] / MILLION / prices.TABLE_GB_MONTH * prices.GB:.0f} bytes stored,"
        f" {stack.seconds['ingest'] / turns * 1000:.0f} ms of a function"
    )
    return bill


def _get_response_headers(stack: Stack) -> Mapping[str, str]:
    return stack.send(b"")["headers"]


def _report_batches(stack: Stack) -> None:
    bills = {}
    for name, conversations in {"Batches, one conversation": 1, "Batches, mixed": 100}.items():
        stack.begin(name)
        _send_at_rate(
            stack,
            bodies := _build_requests(stack, conversations, 1000 // conversations, 100),
            1000,
            30,
        )
        bills[name] = _compute_ingest_bill(stack, 1000, len(bodies))
        bills[name]["The index"] = _scale_to_million(stack.bills["index"], 1000).total()
    _print_table("$ a million turns in a month", bills)


def _report_recorder(stack: Stack) -> None:
    bills, response_headers = {}, _get_response_headers(stack)
    senders = {"One turn a request": (200, [(0, b, {}) for b in _build_requests(stack, 20, 10, 1)])}
    for seconds, conversations, turns in ((2, 12, 10), (4, 12, 5), (10, 12, 2)):
        requests = aws_senders.record_support_turns(response_headers, seconds, conversations, turns)
        senders[f"Recorder, {seconds} s"] = (conversations * turns, requests)
    stack.follows_stream = False
    for name, (turns, requests) in senders.items():
        stack.begin(name)
        for _, body, headers in requests:
            stack.send(body, headers)
            stack.now += MONTH_SECONDS / MILLION * turns / len(requests)
        bills[name] = _compute_ingest_bill(stack, turns, len(requests))
    stack.follows_stream = True
    _print_table("$ a million turns in a month, without the index", bills)


def _report_index(stack: Stack) -> None:
    bills = {rate: _measure_steady_state(stack, rate)["index"] for rate in _RATES}
    _print_table("$ for the index, a million turns in", bills)
    for kind in ("turns", "text"):
        prefix = f"index/{kind}/tenant=A-day-None"
        size = sum(size for name, size in stack.meter.objects.items() if name.startswith(prefix))
        print(f"Bytes of {kind} files for each turn: {size / _RATES['A day'][1]:.0f}")


def _report_push(stack: Stack, rate: str, kind: str) -> None:
    with aws_senders.run_destination() as (url, stack.waited):
        pushed = _measure_steady_state(stack, rate, (kind, "" if kind == "archive" else url))
    bill = Counter(pushed["push"])
    # The indexer's function also notes the turns for the push.
    bill.update(pushed["index"])
    bill.subtract(_measure_steady_state(stack, rate)["index"])
    _print_table(f"$ added to a million turns in {rate.lower()}", {kind: bill})


def _report_problems(stack: Stack) -> None:
    """For a small agent. With more turns each search takes longer, and they come less often."""
    stack.begin("problems")
    stack.detects = True
    for body in _build_requests(stack, 24, 10, 6, 12):
        stack.send(body)
        stack.wait(MONTH_SECONDS / MILLION * 6)
    stack.detects = False
    runs, bill = stack.runs["problems"], stack.bills["problems"]
    print(f"A search for problems: {stack.seconds['problems'] / runs:.2f} s")
    per_minute = Counter({item: d / runs * MONTH_SECONDS / 60 for item, d in bill.items()})
    _print_table("$ a month", {"Looking for problems each minute": per_minute})


def _report_coding_runs(stack: Stack) -> None:
    """The runs are public data that is kept beside the project."""
    if not (shared := ROOT.parent / "shared").exists():
        print(f"No coding runs: {shared} is not there.")
        return
    sys.path.append(str(shared))
    import real_runs

    from benchmarks.long_runs import count_model_calls

    runs, bills = sorted(real_runs.read("coding_runs"), key=count_model_calls), {}
    for run in (runs[len(runs) // 2], runs[-1]):
        requests = aws_senders.record_coding_run(
            _get_response_headers(stack), run, started_at := stack.now
        )
        stack.begin(name := f"{count_model_calls(run)} model calls")
        for at, body, headers in requests:
            stack.wait(max(0, at - stack.now))
            stack.send(body, headers)
        minutes = (stack.now - started_at) / 60
        stack.wait(ORPHAN_GRACE_SECONDS + 180)
        print(f"{name}: {len(requests)} requests in {minutes:.0f} minutes")
        bills[name] = bill = _scale_to_million(stack.bills["ingest"], 1000)
        bill["Lambda"] += _measure_authorizer_cost(stack) * (minutes + 1) * 1000
        bill["The index"] = stack.bills["index"].total() * 1000
    _print_table("$ a thousand coding runs, each alone", bills)


def _report_polling(stack: Stack) -> None:
    stack.begin("waiting")
    stack.follows_stream = False
    names = {"conversationId": f"conversation-{0:023}", "agentId": workload.AGENT}
    for body in _build_requests(stack, 1, 500, 100):
        stack.send(body)
    *steps, root = workload.generate_conversation(
        2, names["conversationId"], 1, int(stack.now + 2e4) * 10**9
    )
    root.end_time_unix_nano, names["turnId"] = 0, root.trace_id.hex()
    stack.send(*workload.encode_batches([root, *steps]))
    question = {"turn_id": names["turnId"], "step_id": steps[2].span_id.hex(), "tool": "refund"}
    approval_route = "POST /agents/{agentId}/conversations/{conversationId}/approvals"
    approval_response = stack.request(
        "workbench", approval_route, "other", json.dumps(question).encode(), **names
    )
    names["id"] = json.loads(approval_response["body"])["approval"]["id"]

    def measure_call(function: str, path: str, **query: str) -> float:
        for purpose in ("other", *["call"] * 10):
            stack.request(function, f"GET {path}", purpose, query=query, **names)
        return stack.bills.pop("call").total() / 10

    def compute_polling_cost(
        price: float, seconds: int, get_delay: Callable[[float], float]
    ) -> float:
        calls = elapsed = 0.0
        while elapsed < seconds:
            calls, elapsed = calls + 1, elapsed + get_delay(elapsed)
        return calls * price + seconds / 60 * _measure_authorizer_cost(stack)

    context = Context(open_deployment(), create_system_caller(stack.tenant, "benchmark"))
    revision = measure_call("watch", f"{_CONVERSATION}/revision", poll="true")
    stream = measure_call(
        "watch", f"{_CONVERSATION}/debug-log/{{turnId}}/stream", poll="true", steps="outline"
    )
    approval = measure_call("workbench", "/approvals/{id}", poll="true", wait="20")
    costs = {
        "A debug view, for an hour": compute_polling_cost(revision, 3600, lambda _: 2),
        "Watching a running turn, for an hour more": compute_polling_cost(
            stream, 3600, lambda _: 1
        ),
        "The inbox, for an hour": compute_polling_cost(
            measure_call("workbench", "/approvals"), 3600, lambda _: 3
        ),
    }
    for name, seconds in {"a minute": 60, "an hour": 3600, "a day": 86_400}.items():
        costs[f"An approval that waits {name}"] = compute_polling_cost(
            approval, seconds, lambda elapsed: get_poll_interval(context, stack.now - elapsed)
        )
    for limit in ("100", "500"):
        page = measure_call("list", f"{_CONVERSATION}/debug-log", limit=limit)
        costs[f"A thousand pages of {limit} turns"] = page * 1000
    print("\n| | $ |\n|---|--:|")
    for name, dollars in costs.items():
        print(f"| {name} | {dollars:.4f} |")
    stack.follows_stream = True


def _report_idle(stack: Stack) -> None:
    resources = [entry for entry in TEMPLATE["Resources"].values() if "Condition" not in entry]
    kinds, minutes = Counter(entry["Type"] for entry in resources), MONTH_SECONDS / 60
    metric_count = sum(
        sum("MetricStat" in metric for metric in entry["Properties"].get("Metrics", ())) or 1
        for entry in resources
        if entry["Type"] == "AWS::CloudWatch::Alarm"
    )
    polls = (kinds["AWS::SQS::Queue"] - 1) * prices.IDLE_POLLS_PER_MINUTE  # not the dead letters
    bill = {
        "Schedule": (stack.idle_schedule.total() + prices.SCHEDULED_CALL) * minutes,
        "Polling the queues": polls * minutes * prices.QUEUE_REQUEST,
        "Alarms": metric_count * prices.ALARM_MONTH,
        "One custom metric": prices.METRIC_MONTH,
        "Secrets": kinds["AWS::SecretsManager::Secret"] * prices.SECRET_MONTH,
    }
    _print_table("Idle", {"$ a month": Counter(bill)})
    metrics = prices.METRICS_PER_ROUTE * prices.METRIC_MONTH
    print(f"While traces arrive, their route's metrics add {metrics:.2f}")


def _warm_up(stack: Stack) -> None:
    """A cold start is not the steady state."""
    with aws_senders.run_destination() as (url, _):
        for kind in ("otlp", "webhook"):
            _schedule_push(stack, kind, url)
        _send_at_rate(stack, _build_requests(stack, 1, 20, 10), 20, 30)
    for _ in range(20):
        stack.invoke("schedule", {}, "idle")
    stack.idle_schedule = Counter({item: d / 20 for item, d in stack.bills["idle"].items()})


def _print_table(title: str, bills: Mapping[str, Bill]) -> None:
    print(f"\n| {title} | {' | '.join(bills)} |\n|---|{'--:|' * len(bills)}")
    for item in next(iter(bills.values())):
        print(f"| {item} | {' | '.join(f'{bill[item]:.2f}' for bill in bills.values())} |")
    totals = (f"**{bill.total():.2f}**" for bill in bills.values())
    print(f"| **Total** | {' | '.join(totals)} |\n", flush=True)


_PARTS: dict[str, Callable[[Stack], None]] = {
    "batches": _report_batches,
    "recorder": _report_recorder,
    "index": _report_index,
    **{
        kind: partial(_report_push, rate="A month", kind=kind)
        for kind in ("otlp", "webhook", "archive")
    },
    "busy-otlp": partial(_report_push, rate="A day", kind="otlp"),
    "coding": _report_coding_runs,
    "problems": _report_problems,
    "waiting": _report_polling,
    "idle": _report_idle,
}


def main() -> None:
    if unknown := set(sys.argv[1:]) - _PARTS.keys():
        sys.exit(f"{min(unknown)} is none of {', '.join(_PARTS)}.")
    with run_metered_stack() as stack:
        _warm_up(stack)
        for name in sys.argv[1:] or _PARTS:
            _PARTS[name](stack)


if __name__ == "__main__":
    main()
