"""Populates a turnlog server with the demo data, and runs the demo agent."""

import json
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import urllib3

from turnlog.demo import conversations, model, week_traces
from turnlog.demo.agent import SupportAgent
from turnlog.demo.clock import Clock, SimulatedClock
from turnlog.demo.conversations import ConversationScript
from turnlog.demo.knowledge import KnowledgeBase
from turnlog.demo.shop import load_shop
from turnlog.demo.site import DemoServer
from turnlog.demo.tools import Toolbox
from turnlog.errors import Unavailable
from turnlog.recorder import ForkWebhook, Recorder, Said

AGENT_ID = "support-demo"

_AGENT_SETTINGS = {
    "models": {
        model.MODEL_NAME: {
            "input_usd_per_mtok": 3,
            "cached_input_usd_per_mtok": 0.3,
            "output_usd_per_mtok": 15,
        }
    },
    "tools": {
        # These tools are read-only, so a what-if run may call them without approval.
        "lookup_order": {"safe_in_what_if": True},
        "list_charges": {"safe_in_what_if": True},
        "billing_specialist": {"safe_in_what_if": True},
        "search_web": {"safe_in_what_if": True, "price_cents": 1.2},
    },
}
_HISTORY_MINUTES = 30
_BETWEEN_TURNS_MS = 47_300
_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Demo:
    knowledge_base_url: str
    executions: Counter[str]  # real executions per tool
    agent_id: str = AGENT_ID
    conversation_id: str = conversations.RETURNS_SCRIPT.id  # turn 11 is slow, and turn 12 costly
    failed_conversation_id: str = conversations.FAILED_SCRIPT.id
    subagent_conversation_id: str = conversations.SUBAGENT_SCRIPT.id
    waiting_conversation_id: str = conversations.APPROVAL_SCRIPT.id

    @property
    def overview_path(self) -> str:
        return f"/agents/{self.agent_id}/overview"

    @property
    def debug_path(self) -> str:
        return f"/agents/{self.agent_id}/conversations/{self.conversation_id}/debug"


@contextmanager
def run_demo(url: str, owner_key: str, agent_key: str) -> Iterator[Demo]:
    """Run the demo against `url`. The server must allow webhooks to 127.0.0.1."""
    url, shop = url.rstrip("/"), load_shop()
    knowledge, tools, executions = KnowledgeBase(shop), Toolbox(shop).get_tools(), Counter[str]()
    with ExitStack() as stack:

        def create_agent(clock: Clock) -> SupportAgent:
            recorder = Recorder(
                AGENT_ID,
                url=url,
                key=agent_key,
                flush_seconds=_TIMEOUT_SECONDS,
                clock=clock.get_time_ns,
            )
            stack.enter_context(recorder)
            return SupportAgent(recorder, clock, knowledge, tools, executions)

        site = stack.enter_context(DemoServer(knowledge))
        threading.Thread(target=site.serve_forever, args=[0.05], daemon=True).start()
        stack.callback(site.shutdown)
        settings = {
            **_AGENT_SETTINGS,
            "knowledge_base_url": site.url + "/documents/{documentId}#chunk-{chunkIndex}",
            "webhook_url": f"{site.url}/webhook",
        }
        saved = _request_json("PATCH", f"{url}/agents/{AGENT_ID}/settings", owner_key, settings)

        live_agent = create_agent(Clock())
        site.webhook = ForkWebhook(
            saved["webhook_secret"],
            lambda message: live_agent.answer_message(
                message.conversation_id, message.text, message.history
            ),
        )
        threading.Thread(
            target=_run_script, args=[live_agent, conversations.APPROVAL_SCRIPT], daemon=True
        ).start()
        past_agent = create_agent(SimulatedClock(_HISTORY_MINUTES))
        for script in conversations.PAST_SCRIPTS:
            _run_script(past_agent, script, _BETWEEN_TURNS_MS)
        _wait_for_pending_approval(url, owner_key)
        yield Demo(site.url, executions)


def send_week(url: str, agent_key: str) -> None:
    """Send the generated week of traces to `url`.

    They predate the scripted conversations, which are therefore listed first.
    """
    end_ns = SimulatedClock(_HISTORY_MINUTES + 5).get_time_ns()
    for body in week_traces.generate_requests(AGENT_ID, end_ns):
        _send_request("POST", f"{url}/v1/traces", agent_key, "application/x-protobuf", body)


def _run_script(agent: SupportAgent, script: ConversationScript, pause_ms: float = 0) -> None:
    history: list[Said] = []
    for text in script.messages:
        with suppress(ConnectionError):  # the script whose turn fails
            answer = agent.answer_message(script.id, text, history, script.user_id)
            history += [Said("user", text), Said("assistant", answer)]
        agent.clock.sleep_ms(pause_ms)


def _wait_for_pending_approval(url: str, key: str) -> None:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        pending = _request_json("GET", f"{url}/approvals?status=pending", key)["approvals"]
        if any(
            approval["conversation_id"] == conversations.APPROVAL_SCRIPT.id for approval in pending
        ):
            return
        time.sleep(0.02)
    raise Unavailable("The demo agent did not request its approval in time.")


def _request_json(method: str, url: str, key: str, body: object = None) -> Any:
    encoded = None if body is None else json.dumps(body).encode()
    return json.loads(_send_request(method, url, key, "application/json", encoded))


def _send_request(method: str, url: str, key: str, content_type: str, body: bytes | None) -> bytes:
    headers = {"Authorization": f"Bearer {key}", "Content-Type": content_type}
    try:
        response = urllib3.request(
            method, url, body=body, headers=headers, timeout=_TIMEOUT_SECONDS
        )
    except urllib3.exceptions.HTTPError as error:
        raise Unavailable(f"The demo cannot reach turnlog: {error}") from error
    if response.status != 200:
        raise Unavailable(f"The demo could not be set up: {response.data.decode(errors='replace')}")
    return response.data
