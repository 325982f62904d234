"""Commands whose stdout is not UTF-8."""

import json
import os
import subprocess

import pytest

from tests.support.policy_agent import QUESTION, PolicyAgent
from tests.support.process import TURNLOG, build_client_environment
from tests.support.spans import build_simple_turn

TEXT = "café 退货 🙂"


def run_command(server, encoding, *arguments):
    environment = (
        os.environ | build_client_environment(server.owner) | {"PYTHONIOENCODING": encoding}
    )
    result = subprocess.run([TURNLOG, *arguments], env=environment, capture_output=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize(
    ("encoding", "expected"), [("ascii", rb"caf\u00e9"), ("cp1252", b"caf\xe9")]
)
def test_unencodable_text_is_escaped(server, encoding, expected):
    server.owner.send_spans(build_simple_turn(question=TEXT).spans)

    assert expected + rb" \u9000\u8d27 \ud83d\ude42" in run_command(server, encoding, "log", "conv")
    document = json.loads(run_command(server, encoding, "search", "support", "--json").decode())
    assert TEXT in str(document)


def test_passing_replay_exits_with_zero(server, receiver, tmp_path):
    PolicyAgent(server, receiver)
    case = {"input": f"{QUESTION} {TEXT}", "checks": {"contains": ["30 days"]}}
    (path := tmp_path / "cases.jsonl").write_text(json.dumps(case))

    assert run_command(server, "ascii", "replay", path, "--agent", "support", "--yes")
