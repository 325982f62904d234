"""Concurrent changes to one agent's settings."""

from typing import Any

import pytest

from tests.support.product import AppHarness

PATH = "/agents/support/settings"


def build_refund_settings(**fields: Any) -> Any:
    return {"tools": {"refund": fields}}


@pytest.mark.parametrize(
    ("patch", "expected", "status"),
    [
        (build_refund_settings(price_cents=7), build_refund_settings(price_cents=0), 200),
        (build_refund_settings(price_cents=7), build_refund_settings(price_cents=None), 409),
        (
            build_refund_settings(price_cents=0),
            build_refund_settings(price_cents=3),
            200,
        ),  # both made the same change
        (build_refund_settings(price_cents=7), {"tools": {"refund": None}}, 409),
        (
            {"tools": {"refund": None}},
            build_refund_settings(price_cents=0, requires_approval=False),
            409,
        ),
        (
            {"tools": {"refund": None}},
            build_refund_settings(price_cents=0, requires_approval=True),
            200,
        ),
        ({"webhook_url": "http://127.0.0.1/a"}, {"webhook_url": "http://127.0.0.1/b"}, 409),
    ],
)
def test_only_conflicting_change_is_rejected(
    product: AppHarness, patch: Any, expected: Any, status: int
) -> None:
    before = product.owner.call(
        "PATCH", PATH, build_refund_settings(price_cents=0, requires_approval=True)
    )
    answer = product.owner.request("PATCH", PATH, json={**patch, "expected": expected})

    assert answer.status_code == status
    assert product.owner.get(PATH) == (answer.json() if status == 200 else before)


def test_audit_entry_lists_changes_without_token(product: AppHarness) -> None:
    product.owner.call("PATCH", PATH, build_refund_settings(price_cents=3, requires_approval=True))
    patch = build_refund_settings(price_cents=3, requires_approval=False)
    product.owner.call("PATCH", PATH, {**patch, "webhook_url": "http://127.0.0.1/hook?token=t0p"})

    assert product.owner.get("/audit")["entries"][0]["details"] == {
        "fields": "webhook_url, tools",
        "tools.refund.requires_approval": "on → not set",
        "webhook_url": "not set → an address at 127.0.0.1",
        "webhook_secret": "replaced",
    }
