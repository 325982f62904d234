from msgspec import Struct

from turnlog.api.access import AGENT_CONVERSATION
from turnlog.api.dependencies import AgentId, ConversationId, ItemId, Paging, RequestContext
from turnlog.api.fields import Body, Id
from turnlog.api.routing import Router
from turnlog.services.push import deliveries, delivery_log, destinations
from turnlog.services.push.records import Delivery, DeliveryStatus
from turnlog.services.push.types.base import Trial

router = Router("Push")


class PushRequest(Body):
    destination: Id | None = None


class DeliveryAnswer(Struct):
    delivery: Delivery


@router.route("POST", f"{AGENT_CONVERSATION}/execution-trace/push", 202)
def push_execution_trace(
    agent_id: AgentId,
    conversation_id: ConversationId,
    context: RequestContext,
    body: PushRequest | None = None,
) -> DeliveryAnswer:
    """Push the scrubbed conversation. `destination` is optional if the tenant has only one."""
    name = body.destination if body else None
    return DeliveryAnswer(deliveries.push_conversation(context, agent_id, conversation_id, name))


@router.route("GET", "/deliveries")
def list_deliveries(
    page: Paging,
    context: RequestContext,
    status: DeliveryStatus | None = None,
    destination: str | None = None,
) -> delivery_log.DeliveryPage:
    """List the last 7 days' deliveries, newest first.

    With a filter, a short page may not be last.
    """
    return delivery_log.list_deliveries(context, page, status, destination)


@router.route("GET", "/deliveries/{id}")
def get_delivery(delivery_id: ItemId, context: RequestContext) -> DeliveryAnswer:
    return DeliveryAnswer(delivery_log.get_delivery(context, delivery_id))


@router.route("POST", "/deliveries/{id}/retry", 202)
def retry_delivery(delivery_id: ItemId, context: RequestContext) -> DeliveryAnswer:
    """Resend the unsent part of a failed delivery. Other deliveries are unchanged."""
    deliveries.retry_delivery(context, delivery_id)
    return DeliveryAnswer(delivery_log.get_delivery(context, delivery_id))


@router.route("GET", "/destinations")
def list_destinations(context: RequestContext) -> destinations.DestinationList:
    return destinations.list_destinations(context)


@router.route("PUT", "/destinations/{name}", calls_external_service=True)
def put_destination(
    name: str, body: destinations.DestinationRequest, context: RequestContext
) -> destinations.SavedDestination:
    """Save a destination. Header values are encrypted and never returned."""
    return destinations.save_destination(context, name, body)


@router.route("DELETE", "/destinations/{name}", 204)
def delete_destination(name: str, context: RequestContext, revision: int | None = None) -> None:
    """Delete a destination. With `revision`, returns 409 if it has another revision."""
    destinations.delete_destination(context, name, revision)


@router.route("POST", "/destinations/{name}/test", calls_external_service=True)
def try_destination(name: str, context: RequestContext, quiet: bool = False) -> Trial:
    """Send the destination a request with no turns, and return the result.

    With `quiet`, Slack shows no message and an archive keeps no file.
    """
    return destinations.probe_destination(context, name, is_silent=quiet)
