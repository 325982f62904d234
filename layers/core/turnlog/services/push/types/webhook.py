"""Sends JSON exports and alerts, signed as Standard Webhooks."""

from turnlog.services.common import webhook_signing
from turnlog.services.push.batches import Batch
from turnlog.services.push.records import DestinationSecrets
from turnlog.services.push.types.http import HttpDestination


class WebhookDestination(HttpDestination):
    name = "webhook"
    title = "Signed webhook"
    hint = "A program of your own, which is sent whole turns, or alerts, as JSON."
    is_signed = True
    takes_alerts = True

    def build_headers(self, secrets: DestinationSecrets, batch: Batch) -> dict[str, str]:
        return webhook_signing.build_signed_headers(
            secrets.signing or "", f"msg_{batch.id}", batch.body
        )
