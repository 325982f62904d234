"""Tests `turnlog replay`, `turnlog cases` and `turnlog webhook`."""

import json
import os
import pty
import signal
import subprocess
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pytest

from tests.support.incidents import send_traces
from tests.support.policy_agent import QUESTION, REPLAYS_PATH, PolicyAgent, build_policy_turn
from tests.support.process import TURNLOG, build_client_environment, run_turnlog
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver
from tests.support.spans import TraceBuilder
from tests.support.waiting import wait_until
from turnlog.cli.replay.case_file import read_cases

PASSING_CASE = json.dumps({"input": QUESTION, "checks": {"contains": ["30 days"]}})
FAILING = json.dumps({"input": QUESTION, "checks": {"contains": ["14 days"]}})


@pytest.fixture
def agent(server: AppHarness, receiver: MockReceiver) -> PolicyAgent:
    return PolicyAgent(server, receiver)


def run_replay_command(
    server: AppHarness, file: Path, *options: Any
) -> subprocess.CompletedProcess[str]:
    return run_turnlog("replay", file, "--agent", "support", *options, client=server.owner)


def start_replay_process(
    server: AppHarness, file: Path, *flags: str, **options: Any
) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [TURNLOG, "replay", str(file), "--agent", "support", *flags],
        env=os.environ | build_client_environment(server.owner),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def test_saved_cases_fail_before_fix_and_pass_after_it(
    server: AppHarness, agent: PolicyAgent, tmp_path: Path
) -> None:
    send_traces(
        server.owner,
        [build_policy_turn(TraceBuilder(f"c{n}", n), is_fixed=False) for n in range(3)],
    )
    file = tmp_path / "cases.jsonl"
    save_arguments = (
        "cases",
        "support",
        "--document",
        "returns-2023.pdf",
        "--followed",
        "--output",
        file,
    )
    assert run_turnlog(*save_arguments, client=server.owner).returncode == 0

    before = run_replay_command(server, file)
    agent.is_fixed = True
    after = run_replay_command(server, file)

    assert (before.returncode, after.returncode) == (1, 0)
    assert before.stdout.splitlines()[:3] == [
        f"FAIL  line 1: {QUESTION}",
        "      not_follows: the answer is based on returns-2023.pdf",
        "      Answer: Returns are accepted within 30 days of delivery, for a refund.",
    ]
    assert "3 of 3 are no longer based on returns-2023.pdf" in after.stdout
    assert "This should cost about 1.05¢." in after.stderr
    assert server.http.get(after.stdout.split()[-1]).status_code == 200


def test_malformed_case_names_its_line_and_rest_run(
    server: AppHarness, agent: PolicyAgent, tmp_path: Path
) -> None:
    lines = [
        PASSING_CASE,
        "",
        PASSING_CASE[:-1],
        '{"input": "Hi", "checks": {"smells_right": ["x"]}}',
        '{"input": "Hi", "checks": {"contains": ["14"], "contains": ["30"]}}',
        '{"input": "Hi", "checks": {"max_cost_cents": NaN}}',
        '{"input": "Caf\udce9"}',
        '{"input": "Hi", "x": %s}' % ("[" * 500 + "]" * 500),
        FAILING.replace(QUESTION, r"</testcase> \u001b[2J\u0000\uffff"),
        PASSING_CASE,
    ]
    file, report = tmp_path / "cases.jsonl", tmp_path / "report.xml"
    file.write_bytes("\n".join(lines).encode(errors="surrogateescape"))

    result = run_replay_command(server, file, "--junit", report)

    marks = [
        line.partition(":")[0].split() for line in result.stdout.splitlines() if line[:1].isalpha()
    ]
    assert [(mark, int(line)) for mark, _, line in marks[:9]] == [
        ("ok", 1),
        *(("ERROR", line) for line in range(3, 9)),
        ("FAIL", 9),
        ("ok", 10),
    ]
    for expected_text in (
        "not valid JSON",
        "is not a known check",
        "contains twice",
        "a number",
        "UTF-8",
        "nests",
    ):
        assert expected_text in result.stdout
    assert (result.returncode, "\x1b" in result.stdout) == (1, False)
    suite = ElementTree.parse(report).getroot()[0]
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["9", "1", "6"]
    assert [case[0].tag for case in suite] == [
        "system-out",
        *["error"] * 6,
        "failure",
        "system-out",
    ]


@pytest.mark.parametrize("text", ["", "\ufeff\n \n", "[]"])
def test_empty_file_fails_and_removes_stale_report(
    server: AppHarness, agent: PolicyAgent, tmp_path: Path, text: str
) -> None:
    file, report = tmp_path / "cases.jsonl", tmp_path / "report.xml"
    file.write_text(text)
    report.write_text('<testsuites errors="0"/>')

    result = run_replay_command(server, file, "--junit", report)

    assert (result.returncode, "holds no cases" in result.stderr) == (1, True)
    assert ElementTree.parse(report).getroot().get("errors") == "1"


@pytest.mark.parametrize(
    "data",
    [
        f"\ufeff{PASSING_CASE}\r\n\r\n{FAILING}\r\n".encode(),
        f"{PASSING_CASE}\n{FAILING}".encode("utf-16"),
        f"[{PASSING_CASE},\n {FAILING}]".encode(),
        "\n".join(
            json.dumps(json.loads(case), indent=2) for case in (PASSING_CASE, FAILING)
        ).encode(),
    ],
)
def test_case_file_is_independent_of_encoding(tmp_path: Path, data: bytes) -> None:
    (file := tmp_path / "cases").write_bytes(data)
    assert [entry.case.decode() for entry in read_cases(file)] == [PASSING_CASE, FAILING]


def test_file_larger_than_one_request_runs_completely(
    server: AppHarness, agent: PolicyAgent, tmp_path: Path
) -> None:
    history = [{"role": "user", "content": "word " * 500_000}]
    large = json.dumps(json.loads(PASSING_CASE) | {"additional_metadata": {"history": history}})
    (file := tmp_path / "cases.jsonl").write_text(f"{large}\n{large}\n{FAILING}\n")

    outcome = json.loads(run_replay_command(server, file, "--json").stdout)

    assert [case["status"] for case in outcome["cases"]] == ["passed", "passed", "failed"]
    assert len(outcome["addresses"]) == 2


def test_missing_webhook_error_names_setup_command(server: AppHarness, tmp_path: Path) -> None:
    (file := tmp_path / "cases.jsonl").write_text(PASSING_CASE)
    result = run_replay_command(server, file)
    assert (result.returncode, "turnlog webhook support URL" in result.stderr) == (1, True)

    setting = ("webhook", "support", "http://127.0.0.1:1/", "--safe", "lookup")
    assert run_turnlog(*setting, client=server.owner).stdout.startswith("whsec_")
    assert server.owner.get("/agents/support/settings")["tools"]["lookup"]["safe_in_what_if"]


def test_terminal_prompts_before_unguarded_tools_run(
    server: AppHarness, agent: PolicyAgent, tmp_path: Path
) -> None:
    trace = TraceBuilder()
    trace.add_tool_call("issue_refund")
    send_traces(server.owner, [build_policy_turn(trace, is_fixed=False)])
    file = tmp_path / "cases.jsonl"
    run_turnlog("cases", "support", "--output", file, client=server.owner)

    controller, terminal = pty.openpty()
    with start_replay_process(server, file, stdin=terminal) as process:
        os.write(controller, b"n\n")
        output = process.communicate(timeout=60)[0]
    os.close(controller), os.close(terminal)

    assert "not guarded, and will run for real: issue_refund" in output
    assert (process.returncode, agent.messages) == (1, [])


def test_stopping_command_cancels_its_replay(
    server: AppHarness, agent: PolicyAgent, tmp_path: Path
) -> None:
    agent.run = lambda asked, call: None
    (file := tmp_path / "cases.jsonl").write_text(f"{PASSING_CASE}\n" * 9)

    with start_replay_process(server, file, stdin=subprocess.DEVNULL) as process:
        wait_until(lambda: len(agent.messages) == 4)
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=60)

    (listed,) = server.owner.get(REPLAYS_PATH)["replays"]
    assert (process.returncode != 0, listed["counts"]["cancelled"]) == (True, 5)


@pytest.mark.parametrize(
    ("checks", "exit_code", "junit_tag"),
    [({}, 1, "failure"), ({"contains": ["days"]}, 0, "skipped")],
)
def test_file_fails_only_if_no_case_has_check(
    server, receiver, tmp_path, checks, exit_code, junit_tag
):
    PolicyAgent(server, receiver)
    case_file, junit_file = tmp_path / "cases.jsonl", tmp_path / "junit.xml"
    cases = [{"input": QUESTION}, {"input": QUESTION, "checks": checks}]
    case_file.write_text("\n".join(map(json.dumps, cases)))

    arguments = ["--agent", "support", "--junit", junit_file]
    result = run_turnlog("replay", case_file, *arguments, client=server.owner)

    assert result.returncode == exit_code
    assert ("No case has a check" in result.stdout) == bool(exit_code)
    assert f'<{junit_tag} message="Unchecked' in junit_file.read_text()
