"""`make invoke` runs each built function on its file in events/, under awslambdaric."""

import json
import subprocess
from pathlib import Path

import pytest

from scripts.runtime import FUNCTIONS
from scripts.tools import ROOT
from tests.aws.support import template
from tests.aws.support.deployed import DeployedStack


def run_make_invoke(stack_directory: Path, *variables: str) -> subprocess.CompletedProcess[str]:
    command = ["make", "--no-print-directory", "invoke", f"STACK_DIR={stack_directory}"]
    return subprocess.run([*command, *variables], cwd=ROOT, capture_output=True, text=True)


def test_invoke_succeeds_for_every_event(stack: DeployedStack) -> None:
    assert set(FUNCTIONS) == {path.stem for path in ROOT.glob("events/*.json")} - {"env"}
    responses = {}
    for name in FUNCTIONS:
        variables = (f"FUNCTION={name}", f"EVENT=events/{name}.json")
        result = run_make_invoke(stack.emulator.home, *variables)
        assert result.returncode == 0, (name, result.stdout, result.stderr)
        assert "Where is my order?" not in result.stderr
        responses[name] = json.loads(result.stdout)

    statuses = {
        name: responses[name]["statusCode"] for name in set(template.FUNCTION_BY_ROUTE.values())
    }
    assert statuses == dict.fromkeys(statuses, 200) | {"workbench": 202}
    assert responses["authorizer"]["context"]["role"] == "owner"
    (row,) = json.loads(responses["list"]["body"])["turns"]
    assert (row["user_message"], row["cost_cents"]) == ("Where is my order?", 0.35)
    assert [group["turns"] for group in json.loads(responses["query"]["body"])["groups"]] == [1]
    for name in ("push_worker", "housekeeping", "indexer", "index_worker", "replay_worker"):
        assert responses[name] == {"batchItemFailures": []}


def test_invoke_accepts_logical_id_and_logs_json_to_stderr(stack: DeployedStack) -> None:
    result = run_make_invoke(stack.emulator.home, "FUNCTION=SiteFunction")
    assert json.loads(result.stdout)["statusCode"] == 200
    (log_record,) = map(json.loads, result.stderr.splitlines())
    assert (log_record["message"], log_record["status"]) == ("Answered", 200)


def test_invoke_fails_when_handler_raises(stack: DeployedStack, tmp_path: Path) -> None:
    event_path = tmp_path / "empty event.json"
    event_path.write_text("{}", encoding="utf-8-sig")
    result = run_make_invoke(stack.emulator.home, "FUNCTION=list", f"EVENT={event_path}")
    assert result.returncode != 0
    assert json.loads(result.stdout)["errorType"] == "KeyError"


@pytest.mark.parametrize(
    ("variables", "expected_message"),
    [
        ((), "expected one of: admin, authorizer"),
        (("FUNCTION=list", "EVENT=README.md"), "EVENT=README.md is not a readable JSON file"),
        (("FUNCTION=list",), "Run `make stack` first"),
    ],
)
def test_invoke_reports_usage_errors(
    tmp_path: Path, variables: tuple[str, ...], expected_message: str
) -> None:
    result = run_make_invoke(tmp_path, *variables)
    assert result.returncode != 0
    assert expected_message in result.stderr
