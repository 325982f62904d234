"""`turnlog doctor --stack`, against the real template."""

import json

from scripts.sam import STACK_NAME
from tests.aws.support.deployed import DeployedStack
from tests.support.client import ApiClient
from tests.support.process import run_turnlog


def test_doctor_reports_only_emulator_limitations(
    stack: DeployedStack, owner: ApiClient, tenant: str
) -> None:
    owner.call("PUT", "/destinations/box", {"type": "archive"})
    # The `Url` output names an AWS host, so pass the emulator's URL.
    options = ("--stack", STACK_NAME, "--tenant", tenant, "--url", stack.url)
    result = run_turnlog("doctor", *options, "--refusals", "--json")
    print(result.stdout, result.stderr)
    checks = {check["name"]: check["status"] for check in json.loads(result.stdout)["checks"]}
    passed = {name for name, status in checks.items() if status == "ok"}
    assert passed >= {"functions", "triggers", "gzip", "model", "index", "destination box"}
    assert (result.returncode, owner.get("/agents")["agents"]) == (0, [])
    assert len(owner.get("/keys")["keys"]) == 1
