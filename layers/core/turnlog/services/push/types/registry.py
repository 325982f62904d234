"""The destination types, in the dashboard's display order."""

from turnlog.services.push.types.archive import ArchiveDestination
from turnlog.services.push.types.base import DestinationType
from turnlog.services.push.types.otlp import OtlpDestination
from turnlog.services.push.types.slack import SlackDestination
from turnlog.services.push.types.webhook import WebhookDestination

DESTINATION_TYPES: dict[str, DestinationType] = {
    kind.name: kind
    for kind in (OtlpDestination(), WebhookDestination(), ArchiveDestination(), SlackDestination())
}
