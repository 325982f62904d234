"""Runs each example with only the variables that `turnlog serve` prints, and checks its turn."""

import json
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

import httpx
import pytest

from tests.support.client import ApiClient
from tests.support.process import TURNLOG, run_turnlog

ROOT = Path(__file__).parents[2]
EXAMPLES_DIRECTORY = ROOT / "examples"
UV = Path(sys.executable).with_name("uv")
ANSWER = "Your order is delivered."
# 280 input and 30 output tokens, at $2.50 and $10 per million, or at $3 and $15.
CENTS_BY_MODEL = {"gpt-4o": 0.1, "claude-sonnet-4-6": 0.129}
VENDOR_TELEMETRY_OFF = {
    "DO_NOT_TRACK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "HAYSTACK_TELEMETRY_ENABLED": "false",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "MASTRA_TELEMETRY_DISABLED": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "TRACELOOP_TELEMETRY": "false",
}
# The manual's table of examples is the list of tests: its rows are (name, Python version).
PYTHON_VERSIONS = dict(
    re.findall(
        r"^\| \[.*?\]\(\.\./\.\./examples/with_(\w+)\.py\)[^|]*\| (3\.\d+) \|",
        (ROOT / "docs/getting-started/frameworks.md").read_text(),
        re.MULTILINE,
    )
)
IN_TOOLS_ENVIRONMENT = ["pydantic_ai", "langgraph", "openai_agents", "recorder"]

framework_tier = pytest.mark.skipif(
    not os.environ.get("FRAMEWORK_TESTS"), reason="Run by `make test-frameworks`."
)


@pytest.fixture
def server_variables(tmp_path_factory: pytest.TempPathFactory) -> Iterator[dict[str, str]]:
    command = [TURNLOG, "serve", "--data", str(tmp_path_factory.mktemp("data")), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            lines = []
            for line in process.stdout:
                lines.append(line)
                if "TURNLOG_KEY=" in line:
                    break
            yield dict(re.findall(r"export (\w+)=(\S+)", "".join(lines)))
        finally:
            process.terminate()


def create_environment(name: str) -> Path:
    """Install the inline dependencies of `examples/with_{name}.py`, and return the interpreter."""
    source = (EXAMPLES_DIRECTORY / f"with_{name}.py").read_text()
    metadata = tomllib.loads(re.sub(r"(?m)^# ", "", source.split("///")[1].removeprefix(" script")))
    directory = ROOT / ".build/frameworks" / name
    version = PYTHON_VERSIONS[name]
    uv = [UV, "--quiet", "--no-config"]
    subprocess.run(
        [*uv, "venv", "--allow-existing", "--no-project", "--python", version, directory],
        env=os.environ | {"PYENV_VERSION": version},  # pyenv exposes only the version that it names
        check=True,
    )
    install = [*uv, "pip", "install", "--python", directory]
    subprocess.run([*install, *metadata["dependencies"]], check=True)
    return directory / "bin/python"


def run_example(command: list[object], server_variables: dict[str, str], home: Path) -> str:
    """Run `command`, check the answer that it prints, and return its stderr."""
    variables = {key: value for key, value in server_variables.items() if key.startswith("OTEL_")}
    if Path(str(command[-1])).name == "with_langfuse.py":
        variables = {
            "LANGFUSE_BASE_URL": variables["OTEL_EXPORTER_OTLP_ENDPOINT"],
            "LANGFUSE_PUBLIC_KEY": "turnlog",
            "LANGFUSE_SECRET_KEY": variables["OTEL_EXPORTER_OTLP_HEADERS"].split("%20")[1],
        }
    # Nothing else is inherited, so no framework finds an account to send its own telemetry to.
    result = subprocess.run(
        list(map(str, command)),
        env={"PATH": os.environ["PATH"], "HOME": str(home), **VENDOR_TELEMETRY_OFF, **variables},
        cwd=home,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[-1] == ANSWER  # after any banner
    return result.stderr


def assert_turn_recorded(server_variables: dict[str, str], name: str) -> None:
    conversation_id = f"example-{name.replace('_', '-')}"
    log = run_turnlog("log", conversation_id, "--json", **server_variables)
    assert log.returncode == 0, log.stderr
    call = ("lookup_order", {"order_id": "A-10482"}, "delivered")
    expected_calls = {
        "semantic_kernel": [("Orders-lookup_order", *call[1:])],
        "smolagents": [call, ("final_answer", {"answer": ANSWER}, ANSWER)],
    }.get(name, [call])
    model = "claude-sonnet-4-6" if name == "anthropic_sdk" else "gpt-4o"
    [row] = json.loads(log.stdout)["turns"]
    expected = {
        "agent_id": "support",
        "status": "succeeded",
        "user_message": "Where is my order A-10482?",
        "model": model,
        "input_tokens": 280,
        "output_tokens": 30,
        "tokens_used": 310,
        "cost_cents": pytest.approx(CENTS_BY_MODEL[model]),
        "tool_call_count": len(expected_calls),
    }
    assert {field: row[field] for field in expected} == expected

    with httpx.Client(base_url=server_variables["TURNLOG_URL"], trust_env=False) as http:
        turn = ApiClient(http, server_variables["TURNLOG_KEY"]).get_turn(row["id"], conversation_id)
    assert turn["assistant_response"] == ANSWER
    calls = [(call["tool"], call["input"], call["output"]) for call in turn["tool_calls"]]
    assert calls == expected_calls


@pytest.mark.parametrize("name", IN_TOOLS_ENVIRONMENT)
def test_python_example_records_turn(server_variables, tmp_path: Path, name: str) -> None:
    command = [sys.executable, EXAMPLES_DIRECTORY / f"with_{name}.py"]
    assert run_example(command, server_variables, tmp_path) == ""
    assert_turn_recorded(server_variables, name)


@framework_tier
@pytest.mark.parametrize("name", sorted(PYTHON_VERSIONS.keys() - {"recorder"}))
def test_isolated_example_records_turn(server_variables, tmp_path: Path, name: str) -> None:
    command = [create_environment(name), EXAMPLES_DIRECTORY / f"with_{name}.py"]
    run_example(command, server_variables, tmp_path)
    assert_turn_recorded(server_variables, name)


@pytest.mark.parametrize("name", ["vercel_ai", pytest.param("mastra", marks=framework_tier)])
def test_node_example_records_turn(server_variables, tmp_path: Path, name: str) -> None:
    if not (EXAMPLES_DIRECTORY / name / "node_modules").exists():
        subprocess.run(
            ["npm", "ci", "--no-audit", "--no-fund"], cwd=EXAMPLES_DIRECTORY / name, check=True
        )
    command = [
        sys.executable,
        EXAMPLES_DIRECTORY / "scripted_model.py",
        "node",
        EXAMPLES_DIRECTORY / name / "agent.ts",
    ]
    assert run_example(command, server_variables, tmp_path) == ""
    assert_turn_recorded(server_variables, name)


def test_manual_lists_every_framework_example() -> None:
    names = {path.stem.removeprefix("with_") for path in EXAMPLES_DIRECTORY.glob("with_*.py")}
    assert names - {"webhook"} == PYTHON_VERSIONS.keys()


def test_manual_shows_vercel_example_verbatim() -> None:
    page = (ROOT / "docs/getting-started/frameworks.md").read_text()
    assert f"```ts\n{(EXAMPLES_DIRECTORY / 'vercel_ai/agent.ts').read_text()}```" in page
