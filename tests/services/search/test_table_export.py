"""Exporting the matching turns as one scrubbed table."""

import csv
import io
import json
from pathlib import Path
from typing import Any

import duckdb
import pytest

from tests.support.client import ApiClient, build_conversation_path
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_simple_turn
from turnlog.services.common import storage_keys
from turnlog.services.export import turn_table

EXPORT_PATH = "/agents/support/turns/export"
SECRET = "otter-Plum-4417"
FORMATS = ("parquet", "csv", "jsonl")


def read_exported_table(
    client: ApiClient, directory: Path, export_format: str, **filters: Any
) -> list[dict[str, Any]]:
    response = client.request("GET", EXPORT_PATH, params={"format": export_format, **filters})
    assert response.status_code == 200, response.text
    assert response.headers["turnlog-pending"] == "0"
    if export_format == "csv":
        return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"), newline="")))
    if export_format == "jsonl":
        return [json.loads(line) for line in response.content.splitlines()]
    (directory / "table.parquet").write_bytes(response.content)
    with duckdb.connect() as database:
        result = database.execute(
            "SELECT to_json(t) FROM read_parquet(?) t", [str(directory / "table.parquet")]
        )
        return [json.loads(row) for (row,) in result.fetchall()]


@pytest.mark.parametrize("form", FORMATS)
def test_table_has_full_texts_without_conversation_secrets(
    product: AppHarness, tmp_path: Path, form: str
) -> None:
    login, later = TraceBuilder(), TraceBuilder(minute=1)
    login.add_tool_call("login", arguments={"password": SECRET})
    login.add_agent()
    later.add_retrieval([("returns.md", 0, 0.9, "14 days")])
    later.add_tool_call(error="down")
    later.add_agent("ü" * 3000 + f" {SECRET}", 'Line one\n"two", ' + "b" * 3000)
    product.owner.send_spans(login.spans + later.spans)

    (row,) = read_exported_table(product.owner, tmp_path, form, tool="lookup_order")

    assert row["user_message"] == "ü" * 3000 + " [redacted]"
    assert row["assistant_response"] == 'Line one\n"two", ' + "b" * 3000
    assert (row["id"], int(row["turn_index"])) == (later.id, 1)
    lists = [row[name] for name in ("tools", "documents", "findings")]
    lists = [json.loads(item) for item in lists] if form == "csv" else lists
    assert lists == [["lookup_order"], ["returns.md"], ["tool_error"]]
    assert read_exported_table(product.owner, tmp_path, form, tool="none") == []


def test_parts_are_concatenated_in_order_and_deleted(
    local: AppHarness, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(turn_table, "_MAX_BYTES_PER_PART", 8000)
    turns = [
        build_simple_turn(f"c{n % 7}", n, attributes={"metadata": {"n": n}}) for n in range(130)
    ]
    local.owner.send_spans([span for turn in turns for span in turn.spans])
    local.owner.call("DELETE", build_conversation_path("c0"))

    rows = read_exported_table(local.owner, tmp_path, "parquet")

    assert [(row["id"], row["turn_index"], json.loads(row["metadata"])) for row in rows] == [
        (turn.id, n // 7, {"n": n}) for n, turn in enumerate(turns) if n % 7
    ]
    assert not list(local.deployment.files.get_scratch_directory().rglob("*.parquet"))


def test_no_cell_is_a_formula(local: AppHarness, tmp_path: Path) -> None:
    local.owner.send_spans(
        build_simple_turn("=c", question="=1+1", attributes={"user.id": "@u"}).spans
    )
    (row,) = read_exported_table(local.owner, tmp_path, "csv")
    assert [row["conversation_id"], row["user_message"], row["user_id"]] == ["'=c", "'=1+1", "'@u"]


def test_export_rejects_members_and_invalid_parameters(local: AppHarness) -> None:
    assert local.create_client("member").request("GET", EXPORT_PATH).status_code == 403
    for name in ("format", "colour"):
        response = local.owner.request("GET", EXPORT_PATH, params={name: "red"})
        assert (response.status_code, name in response.text) == (422, True)


def test_deletion_erases_pending_downloads(product: AppHarness) -> None:
    product.owner.send_spans(build_simple_turn().spans)
    files, directory = product.deployment.files, storage_keys.get_download_prefix("acme", "")
    files.write(f"{directory}/table", [b"Where is my order?"])
    product.owner.call("DELETE", build_conversation_path("conv"))
    assert files.list_files(directory) == []
