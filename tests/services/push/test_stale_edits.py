"""An edit based on a stale version does not overwrite a concurrent edit."""

from typing import Any

import pytest

from tests.support.product import AppHarness

PATH = "/destinations/main"
FIRST_URL, SECOND_URL, THIRD_URL = (
    f"http://127.0.0.1/{name}" for name in ("first", "second", "third")
)


def get_destination(product: AppHarness) -> Any:
    return product.owner.get("/destinations")["destinations"][0]


def save_destination(product: AppHarness, based_on: Any, **changes: Any) -> int:
    body = {name: based_on[name] for name in ("type", "url", "scheduled")} | changes
    return product.owner.request("PUT", PATH, json=body | {"based_on": based_on}).status_code


def create_destination(product: AppHarness) -> Any:
    product.owner.call("PUT", PATH, {"type": "otlp", "url": FIRST_URL, "headers": {"Old": "1"}})
    return get_destination(product)


@pytest.mark.parametrize("order", [1, -1])
def test_edits_of_different_settings_are_merged(product: AppHarness, order: int) -> None:
    based_on = create_destination(product)
    edits: list[Any] = [{"url": SECOND_URL, "headers": {"New": "2"}}, {"scheduled": True}]
    assert [save_destination(product, based_on, **edit) for edit in edits[::order]] == [200, 200]
    now = get_destination(product)
    assert (now["url"], now["header_names"], now["scheduled"]) == (SECOND_URL, ["New"], True)
    changed_fields = {
        entry["details"].get("changed") for entry in product.owner.get("/audit")["entries"]
    }
    assert changed_fields >= {"address, headers", "schedule on"}


@pytest.mark.parametrize("mine", [{"url": THIRD_URL}, {"headers": {"Mine": "3"}}])
@pytest.mark.parametrize("theirs", [{"url": SECOND_URL}, {"headers": {"Theirs": "2"}}])
def test_conflicting_edits_are_rejected(local: AppHarness, mine: Any, theirs: Any) -> None:
    based_on = create_destination(local)
    save_destination(local, based_on, **theirs)
    before = get_destination(local)
    assert (save_destination(local, based_on, **mine), get_destination(local)) == (409, before)


def test_stale_edit_cannot_replace_delete_or_recreate(local: AppHarness) -> None:
    based_on, owner = create_destination(local), local.owner
    new = {"type": "archive", "create_only": True}
    assert owner.request("PUT", PATH, json=new).status_code == 409
    save_destination(local, based_on, scheduled=True)
    assert owner.request("DELETE", f"{PATH}?revision={based_on['revision']}").status_code == 409
    owner.call("DELETE", PATH, revision=get_destination(local)["revision"])
    assert save_destination(local, based_on, scheduled=True) == 409
    assert owner.get("/destinations")["destinations"] == []
