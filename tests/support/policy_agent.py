"""An agent that answers from a returns policy, and sends its spans as any SDK would."""

import time
from collections.abc import Callable
from typing import Any

from tests.support.client import ApiClient
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver, MockReply, ReceivedRequest
from tests.support.spans import TraceBuilder
from tests.support.waiting import wait_until

OLD_HIT = (
    "returns-2023.pdf",
    4,
    0.9,
    "Returns are accepted within 30 days of delivery, for a refund.",
)
NEW_HIT = ("returns.md", 0, 0.8, "Returns are accepted within 14 days of delivery, for a refund.")
QUESTION = "What is your returns window?"
REPLAYS_PATH = "/agents/support/replays"


def build_policy_turn(
    trace: TraceBuilder, question: str = QUESTION, *, is_fixed: bool, **root: Any
) -> TraceBuilder:
    hits = [NEW_HIT] if is_fixed else [OLD_HIT, NEW_HIT]
    trace.add_retrieval(hits)
    trace.add_model_call()
    trace.add_agent(question, hits[0][3], **root)
    return trace


class PolicyAgent:
    """A mock agent. It sends its spans before the webhook responds, so that the store is never
    accessed concurrently.
    """

    def __init__(self, product: AppHarness, receiver: MockReceiver) -> None:
        self.is_fixed = False
        self.messages: list[Any] = []
        self.run: Callable[[Any, ReceivedRequest], object] = self.answer_message
        self._product, self._client = product, product.create_client("agent")
        product.owner.call("PATCH", "/agents/support/settings", {"webhook_url": receiver.url})
        receiver.reply = self._reply

    def _reply(self, call: ReceivedRequest) -> MockReply:
        self.messages.append(message := call.json())
        reply = self.run(message, call)
        return reply if isinstance(reply, MockReply) else MockReply(202)

    def create_trace(self, call: ReceivedRequest) -> tuple[TraceBuilder, dict[str, Any]]:
        """Return the trace that the webhook request `call` specifies, and its root span's
        options.
        """
        _, trace_id, parent_id, _ = call.headers["traceparent"].split("-")
        trace = TraceBuilder(None)
        trace.id, trace.trace_id, trace.start_ns = trace_id, bytes.fromhex(trace_id), time.time_ns()
        return trace, {"parent": bytes.fromhex(parent_id), "span_id": trace.root_id}

    def answer_message(self, message: Any, call: ReceivedRequest, **root: Any) -> None:
        trace, root_options = self.create_trace(call)
        self.send_trace(
            build_policy_turn(
                trace, message["text"], is_fixed=self.is_fixed, **root_options, **root
            )
        )

    def send_trace(self, trace: TraceBuilder) -> None:
        self._client.send_spans(trace.spans)

    def run_replay(self, **body: Any) -> Any:
        """Run a replay to completion, on a host whose jobs the test runs."""
        owner = self._product.owner
        started = owner.call(
            "POST", REPLAYS_PATH, {"concurrency": 1, "allow_unguarded_tools": True} | body
        )["replay"]
        self._product.run_jobs()
        return owner.get(f"/replays/{started['id']}")["replay"]


def wait_for_replay(client: ApiClient, replay_id: str) -> Any:
    """Wait until a server finishes the replay `replay_id`, and return it."""

    def get_finished_replay() -> Any:
        replay = client.get(f"/replays/{replay_id}")["replay"]
        active_count = replay["counts"]["running"] + replay["counts"]["awaiting_approval"]
        return replay if replay["status"] != "running" and not active_count else None

    return wait_until(get_finished_replay)
