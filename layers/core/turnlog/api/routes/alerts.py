from fastapi import Request
from msgspec import Struct

from turnlog.api.dependencies import RequestContext
from turnlog.api.routing import Router
from turnlog.services.alerts import notifications, settings
from turnlog.services.push.types.base import Trial

router = Router("Alerts")


class AlertAnswer(Struct):
    alert: settings.AlertView


@router.route("GET", "/alerts")
def list_alerts(context: RequestContext) -> settings.AlertList:
    return settings.list_alerts(context)


@router.route("PUT", "/alerts/{name}")
def put_alert(
    name: str, body: settings.AlertRequest, request: Request, context: RequestContext
) -> AlertAnswer:
    """Save an alert. Without a `rule`, it reports each ongoing problem that is new or reopened."""
    url = str(request.base_url).rstrip("/") + request.scope.get("turnlog.base_path", "")
    return AlertAnswer(settings.save_alert(context, name, body, url))


@router.route("DELETE", "/alerts/{name}", 204)
def delete_alert(name: str, context: RequestContext, revision: int | None = None) -> None:
    """Delete an alert. With `revision`, returns 409 if the alert has another revision."""
    settings.delete_alert(context, name, revision)


@router.route("POST", "/alerts/{name}/test", calls_external_service=True)
def try_alert(name: str, context: RequestContext) -> Trial:
    """Send a test message to the alert's destination, and return the result."""
    return notifications.send_test(context, settings.find_alert(context, name))
