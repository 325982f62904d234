"""The manual's `sam local invoke` commands, run by the real SAM CLI up to container creation."""

import json
import shlex
import subprocess

import pytest

from scripts.runtime import run_function
from scripts.sam import prepare_sam_environment
from scripts.tools import ROOT, get_tool_bin
from tests.aws.support.deployed import DeployedStack

COMMANDS = [
    line
    for line in (ROOT / "docs/operations/emulator.md").read_text().replace("\\\n", "").splitlines()
    if line.startswith("sam local invoke")
]


@pytest.mark.parametrize(
    ("index", "expected_hosts"),
    [(0, None), (1, {"host.docker.internal": "host-gateway"})],
    ids=["macos", "linux"],
)
def test_documented_command_reaches_storage(
    stack: DeployedStack, index: int, expected_hosts
) -> None:
    template_path = stack.emulator.home / "build/template.yaml"
    result = subprocess.run(
        [
            *(
                get_tool_bin("sam") / "python",
                "-P",
                ROOT / "tests/aws/support/sam_without_docker.py",
            ),
            *shlex.split(COMMANDS[index])[1:],
            *("--template", template_path, "--config-env", "emulator"),
        ],
        cwd=ROOT,
        env=stack.emulator.get_process_environment() | prepare_sam_environment(),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    container = json.loads(result.stdout)
    assert (container["extra_hosts"] or None) == expected_hosts

    # Outside a container, localhost stands in for the host name that Docker provides.
    environment = {
        name: value.replace("host.docker.internal:4566", f"localhost:{stack.emulator.port}")
        for name, value in container["environment"].items()
    }
    run = run_function(stack.emulator, "ingest", container["event"], environment=environment)
    assert run.response.get("statusCode") == 200, run.response
