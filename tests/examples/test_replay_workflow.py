"""Runs the example workflow's script against an empty server."""

import os
import shutil
import socket
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from tests.support.process import TURNLOG

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


def find_free_ports() -> list[str]:
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        return [str(item.getsockname()[1]) for item in (one, two)]


@pytest.mark.parametrize(("policy", "exit_code"), [("14 days", 0), ("30 days", 1)])
def test_workflow_passes_only_while_agent_is_right(
    tmp_path: Path, policy: str, exit_code: int
) -> None:
    shutil.copytree(EXAMPLES_DIRECTORY, tmp_path / "examples")
    agent = tmp_path / "examples" / "with_webhook.py"
    agent.write_text(agent.read_text().replace("14 days", policy))
    server_port, agent_port = find_free_ports()
    text = (EXAMPLES_DIRECTORY / "replay-workflow.yml").read_text()
    text = text.replace("8000", "AGENT_PORT").replace("4318", server_port)
    job = yaml.safe_load(text.replace("AGENT_PORT", agent_port))["jobs"]["replay"]
    (script,) = [step["run"] for step in job["steps"] if step.get("name") == "Replay the cases"]
    path = f"{Path(TURNLOG).parent}{os.pathsep}{os.environ['PATH']}"

    result = subprocess.run(
        ["bash", "-ec", script],
        cwd=tmp_path,
        env=os.environ | job["env"] | {"PATH": path, "RUNNER_TEMP": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=200,
    )

    assert result.returncode == exit_code, result.stdout + result.stderr
    assert "Refunding" not in result.stdout
    report = ElementTree.parse(tmp_path / "replay.xml").getroot()
    assert (report.get("tests"), report.get("failures")) == ("2", str(exit_code))
