"""Audit entries keep the actor's name."""

import gzip
import json
from pathlib import Path

from tests.support.client import ApiClient
from tests.support.product import AppHarness, run_in_process
from turnlog.services.common.context import Context
from turnlog.services.common.key_records import StoredKey, get_key_record_key
from turnlog.services.common.roles import create_system_caller

RELEASED_STORE = Path(__file__).parents[2] / "stores" / "format-1"


def test_revoked_key_keeps_its_name(product: AppHarness) -> None:
    owner = product.owner
    created = owner.call("POST", "/keys", {"role": "admin", "name": "Maria"})
    ApiClient(product.http, created["key"]).call("PATCH", "/agents/support/settings", {"tools": {}})
    owner.call("DELETE", f"/keys/{created['id']}")

    entries = owner.get("/audit")["entries"][:3]
    assert [(e["action"], e["actor_name"], e["subject_name"]) for e in entries] == [
        ("key.revoke", None, "Maria"),
        ("settings.update", "Maria", None),
        ("key.create", None, "Maria"),
    ]
    assert [key["role"] for key in owner.get_all_pages("/keys", "keys", limit=1)] == ["owner"]
    assert owner.request("DELETE", f"/keys/{created['id']}").status_code == 404


def test_entries_of_released_store_are_named_after_their_key_is_revoked(tmp_path: Path) -> None:
    record = json.loads((RELEASED_STORE / "expected.json").read_text())
    (tmp_path / "turnlog.db").write_bytes(
        gzip.decompress((RELEASED_STORE / "turnlog.db.gz").read_bytes())
    )
    (tmp_path / "encryption.key").write_bytes(bytes(32))
    key_id = record["answers"]["/keys"]["keys"][0]["id"]
    with run_in_process("sqlite", tmp_path) as product:
        product.advance_clock(record["written_at"] - product.clock())
        # The store's only key is unnamed, so name it first.
        context = Context(product.deployment, create_system_caller("acme", "test"))
        stored = context.store.get(get_key_record_key(context, key_id), StoredKey)
        assert stored
        stored.shown.name = "Maria"
        context.store.transact(
            lambda txn: txn.put(get_key_record_key(context, key_id), stored, None)
        )
        ApiClient(product.http, record["key"]).call("PATCH", "/agents/support/settings", {})
        product.owner.call("DELETE", f"/keys/{key_id}")

        entries = product.owner.get_all_pages("/audit", "entries")
    names = [entry["actor_name"] for entry in entries if entry["actor"] == key_id]
    assert len(names) > 1
    assert set(names) == {"Maria"}
