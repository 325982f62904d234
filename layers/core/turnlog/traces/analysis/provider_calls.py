"""Tool calls that the model provider executed, and their fees."""

from collections.abc import Callable

from msgspec import Struct

from turnlog.traces.conventions.messages import Message, RequestedCall
from turnlog.traces.conventions.provider_tools import get_billing_unit


class ProviderCall(Struct, array_like=True, omit_defaults=True, gc=False):
    failed: bool = False
    has_fee: bool = False
    cents: float | None = None  # None where the fee is not known
    web_searches: int = 0


def collect_provider_calls(
    requests: list[RequestedCall],
    outputs: list[Message],
    model: str,
    get_fee: Callable[[str, int], float | None] | None,
) -> dict[int, ProviderCall]:
    """Return the provider-executed `requests` by index.

    `get_fee` is None if the reported cost already includes the fees.
    """
    failed_ids = {message.tool_call_id or message.name for message in outputs if message.is_error}
    calls = {}
    for index, request in enumerate(requests):
        if request.run_by_provider:
            calls[index] = call = ProviderCall((request.id or request.name) in failed_ids)
            billing_unit = get_billing_unit(request.name, request.arguments, model)
            if get_fee and billing_unit and not call.failed:
                call.has_fee, call.cents = True, get_fee(*billing_unit)
                call.web_searches = billing_unit[1] if billing_unit[0] == "web_searches" else 0
    return calls
