"""The agent's tools, backed by the shop's sample data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from turnlog.demo.ranking import TfIdfIndex
from turnlog.recorder import ToolType


class ToolError(Exception):
    """An error that is returned to the model. Any other exception fails the turn."""


@dataclass(frozen=True)
class Tool:
    run: Callable[..., object]
    type: ToolType
    milliseconds: float
    approval: Literal["always", "if_required"] = "if_required"


class Toolbox:
    def __init__(self, shop: dict[str, Any]) -> None:
        self._orders, self._web, self._scans = shop["orders"], shop["web"], shop["last_scans"]
        self._web_index = TfIdfIndex([(page["keywords"], page["text"]) for page in self._web])

    def get_tools(self) -> dict[str, Tool]:
        return {
            "lookup_order": Tool(self.lookup_order, "api_call", 210),
            "track_parcel": Tool(self.track_parcel, "api_call", 240),
            "list_charges": Tool(self.list_charges, "api_call", 120),
            "search_web": Tool(self.search_web, "api_call", 190),
            "issue_refund": Tool(self.issue_refund, "connector_action", 260, "always"),
        }

    def lookup_order(self, order_id: str) -> dict[str, Any]:
        order = self._get_order(order_id)
        return {name: order[name] for name in ("item", "status", "eligible")}

    def track_parcel(self, order_id: str) -> dict[str, Any]:
        carrier = self._get_order(order_id)["carrier"]
        if carrier not in self._scans:
            raise ConnectionError(f"{carrier}'s tracking service answered 503")
        return {"carrier": carrier, "last_scan": self._scans[carrier]}

    def list_charges(self, order_id: str) -> dict[str, Any]:
        order = self._get_order(order_id)
        return {"captured_usd": order["total_usd"], "holds": order.get("holds", 0)}

    def search_web(self, query: str) -> dict[str, Any]:
        pages = (self._web[index] for index, _ in self._web_index.rank_entries(query))
        return {"results": [{key: page[key] for key in ("title", "url", "text")} for page in pages]}

    def issue_refund(self, order_id: str) -> dict[str, Any]:
        order = self._get_order(order_id)
        if not order["eligible"]:
            raise ToolError(f"order {order_id} cannot be refunded, as it is {order['status']}")
        order.update(status="refunded", eligible=False)
        return {"refunded_usd": order["total_usd"]}

    def _get_order(self, order_id: str) -> dict[str, Any]:
        if order_id not in self._orders:
            raise ToolError(f"there is no order {order_id}")
        order: dict[str, Any] = self._orders[order_id]
        return order
