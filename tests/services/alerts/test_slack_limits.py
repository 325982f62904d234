"""Slack rejects a message with any text field over 3,000 characters."""

from tests.services.alerts.test_alerts import (
    RULE,
    advance_time,
    configure_alert,
    get_delivered_messages,
    send_failed_turns,
)
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver


def test_link_omits_filter_that_exceeds_length_limit(
    local: AppHarness, receiver: MockReceiver
) -> None:
    tools = ["track", *(f"{number}{'注' * 80}" for number in range(6))]
    configure_alert(local.owner, receiver, "slack", RULE | {"filter": {"tool": tools}})
    send_failed_turns(local.owner, local.clock())
    advance_time(local, 20)
    (message,) = get_delivered_messages(receiver)
    section, context = message["blocks"]
    assert len(section["text"]["text"]) <= 3000
    assert context["elements"][0]["text"] == f"<{local.url}/agents/support/search|Open in turnlog>"
