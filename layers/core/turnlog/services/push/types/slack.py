"""Sends alerts to a Slack incoming webhook."""

import html
import re

import msgspec

from turnlog.services.common.context import Context
from turnlog.services.push.batches import Batch
from turnlog.services.push.records import AlertMessage, Destination, DestinationSecrets
from turnlog.services.push.types.base import Trial
from turnlog.services.push.types.http import HttpDestination

_MAX_ELEMENT_LENGTH = 3000  # Slack's limit for one element of a message
_MAX_LINE_LENGTH = 290  # two escaped lines fit in one element
# Text that Slack would convert to a mention or a link.
_AUTOLINK_PATTERN = re.compile(r"@|:(?=//)|\bwww(?=\.)", re.IGNORECASE)
# Slack returns this error only for a valid webhook URL, and 403 or 404 for an unknown URL.
_EMPTY_MESSAGE_ERROR_PATTERN = re.compile(r"answered 400: (no_text|invalid_payload|missing_text)")


class SlackDestination(HttpDestination):
    name = "slack"
    title = "Slack"
    hint = "The address of an incoming webhook. It is sent alerts, and never turns."
    takes_turns = False
    takes_alerts = True

    def build_headers(self, secrets: DestinationSecrets, batch: Batch) -> dict[str, str]:
        return {"Content-Type": "application/json"}

    def encode_alert(self, message: AlertMessage) -> bytes:
        text = f"{_escape_text(message.title)}\n{_escape_text(message.figures)}"
        link = _format_link(message.url)
        if len(link) > _MAX_ELEMENT_LENGTH:  # Slack would reject the message
            link = _format_link(message.url.partition("?")[0])
        blocks = [
            {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}},
            {"type": "context", "elements": [{"type": "mrkdwn", "text": link, "verbatim": True}]},
        ]
        return msgspec.json.encode(
            {
                "text": f"{text}\n{link}",  # for notifications
                "blocks": blocks,
                "unfurl_links": False,
                "unfurl_media": False,
            }
        )

    def send_test(self, context: Context, destination: Destination) -> Trial:
        body = msgspec.json.encode({"text": "This is a test from turnlog."})
        return self.send_probe(context, destination, body, "Slack accepted a test message.")

    def check_connection(self, context: Context, destination: Destination) -> Trial:
        probe = self.send_probe(context, destination, b"{}", "The URL accepted an empty message.")
        if _EMPTY_MESSAGE_ERROR_PATTERN.search(probe.detail):
            return Trial(True, "The Slack webhook URL is valid. Nothing was posted.")
        return probe


def _format_link(url: str) -> str:
    return f"<{html.escape(url, quote=False)}|Open in turnlog>"


def _escape_text(text: str) -> str:
    """Escape untrusted `text` so that Slack renders no mention or link in it."""
    line = " ".join(text.split())[:_MAX_LINE_LENGTH]
    return html.escape(_AUTOLINK_PATTERN.sub("\\g<0>\u200b", line), quote=False)
