"""An export that a tenant's rules scrubbed imports under its original ids."""

from pathlib import Path

from tests.cli.test_import_lossless import export_to_file
from tests.support.process import run_turnlog
from tests.support.product import AppHarness
from tests.support.spans import build_simple_turn


def test_name_rule_does_not_rename_agent(server: AppHarness, tmp_path: Path) -> None:
    server.owner.send_spans(build_simple_turn().spans)
    server.owner.call("PUT", "/guardrails", {"keys": ["name"]})
    other = server.create_client("owner", "globex")
    assert run_turnlog("import", export_to_file(server, tmp_path), client=other).returncode == 0
    assert [agent["id"] for agent in other.get("/agents")["agents"]] == ["support"]
