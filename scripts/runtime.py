"""Runs a built function under Lambda's own runtime client, with only its layers to import."""

import json
import os
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

import psutil
import yaml

from scripts.emulator import Emulator
from scripts.tools import ROOT, get_tool_bin

# Ordered so that each example event finds the data that earlier ones create.
FUNCTIONS = (
    *("authorizer", "ingest", "list", "turn", "watch", "export", "push", "workbench", "admin"),
    *("site", "explain_task", "push_worker", "housekeeping", "schedule"),
    *("indexer", "index_worker", "query", "replay", "replay_worker"),
)
EXAMPLE_KEY = "tlk_example"
_INIT_TIMEOUT_SECONDS = 60
_POLL_INTERVAL_SECONDS = 0.1


@dataclass
class InvocationResult:
    response: Any = None
    outcome: str = ""  # the end of the path that the runtime posted to: "response" or "error"
    init_cpu_ms: float = 0  # from the start of the interpreter until it asks for an event
    first_event_cpu_ms: float = 0


def load_example_event(function: str, key: str = EXAMPLE_KEY) -> str:
    return (ROOT / "events" / f"{function}.json").read_text().replace(EXAMPLE_KEY, key)


def load_example_environment(emulator: Emulator) -> dict[str, str]:
    """Return the variables of events/env.json, with the emulator's URL as the host sees it."""
    text = (ROOT / "events" / "env.json").read_text()
    text = text.replace("http://host.docker.internal:4566", emulator.endpoint)
    return emulator.get_client_environment() | json.loads(text)["Parameters"]


def get_logical_id(function: str) -> str:
    return f"{function.title().replace('_', '')}Function"


def run_function(
    emulator: Emulator,
    function: str,
    event: str,
    *,
    log_output: int = subprocess.DEVNULL,
    environment: dict[str, str] | None = None,
) -> InvocationResult:
    """Invoke `function` once with the JSON `event`.

    `log_output` is a file descriptor. `environment` overrides variables of events/env.json.
    """
    build_directory, invocation = emulator.home / "build", InvocationResult()
    resource = get_logical_id(function)
    template = yaml.safe_load((build_directory / "template.yaml").read_text())
    defaults = template["Globals"]["Function"]
    properties = template["Resources"][resource]["Properties"]
    layers = [*defaults["Layers"], *properties.get("Layers", ())]
    timeout = properties.get("Timeout", defaults["Timeout"])
    deadline = time.time() + _INIT_TIMEOUT_SECONDS

    def get_cpu_ms() -> float:
        return 1000 * sum(process.cpu_times()[:2])

    def kill_runtime() -> None:
        with suppress(psutil.NoSuchProcess):
            process.kill()
        process.wait()

    class RuntimeApi(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            nonlocal deadline
            invocation.init_cpu_ms, deadline = get_cpu_ms(), time.time() + timeout
            self.send_response(200)
            self.send_header("Lambda-Runtime-Aws-Request-Id", "request-1")
            self.send_header("Lambda-Runtime-Deadline-Ms", str(int(deadline * 1000)))
            self.send_header("Lambda-Runtime-Invoked-Function-Arn", function)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(event.encode())

        def do_POST(self) -> None:
            invocation.first_event_cpu_ms = get_cpu_ms() - invocation.init_cpu_ms
            invocation.response = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            invocation.outcome = self.path.rpartition("/")[2]
            kill_runtime()  # before the connection closes, or it logs that as an error

        def log_message(self, *_: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), RuntimeApi) as server:
        server.timeout = _POLL_INTERVAL_SECONDS
        process = psutil.Popen(
            [get_tool_bin("runtime") / "python", "-m", "awslambdaric", "app.handler"],
            cwd=build_directory / resource,
            env=load_example_environment(emulator)
            | (environment or {})
            | {
                "AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{server.server_port}",
                "PYTHONPATH": os.pathsep.join(
                    str(build_directory / layer["Ref"] / "python") for layer in layers
                ),
                "PYTHONDONTWRITEBYTECODE": "1",
                "PYTHONUNBUFFERED": "1",
            },
            stdout=log_output,
            stderr=log_output,
        )
        try:
            while not invocation.outcome:
                server.handle_request()
                if not invocation.outcome and (
                    process.poll() is not None or time.time() > deadline
                ):
                    reason = "timed out" if process.poll() is None else "exited"
                    invocation.outcome = "error"
                    invocation.response = {
                        "errorMessage": f"{resource} {reason} without a response."
                    }
        finally:
            kill_runtime()
    return invocation
