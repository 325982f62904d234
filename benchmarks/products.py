"""turnlog, MLflow and Phoenix as local servers, behind one interface."""

import http.client
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import psutil

from benchmarks.workload import AGENT

ROOT = Path(__file__).parents[1]
ENVIRONMENTS = ROOT / ".build" / "bench"


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class BenchmarkServer:
    name: str
    packages: tuple[str, ...]
    health: str

    def __init__(self, data: Path) -> None:
        self.data, self.port = data, find_free_port()
        self.headers: dict[str, str] = {}
        self.bin = ENVIRONMENTS / self.name / "bin"

    @classmethod
    def install(cls) -> None:
        """Install into a separate, byte-compiled environment, as a user would."""
        uv, home = Path(sys.executable).with_name("uv"), ENVIRONMENTS / cls.name
        subprocess.run(
            [uv, "venv", "-q", "--allow-existing", "-p", sys.executable, home], check=True
        )
        subprocess.run(
            [uv, "pip", "install", "-q", "--compile-bytecode", "-p", home, *cls.packages],
            check=True,
        )

    def build_command(self) -> tuple[list[Any], dict[str, str]]:
        raise NotImplementedError

    def start(self) -> float:
        """Start the server, and return the seconds until it responds."""
        command, settings = self.build_command()
        no_telemetry = {"DO_NOT_TRACK": "true", "AWS_EC2_METADATA_DISABLED": "true"}
        environment = {
            "PATH": f"{self.bin}:/usr/bin:/bin",
            "HOME": str(self.data),
            **no_telemetry,
            **settings,
        }
        started_at = time.perf_counter()
        with (ENVIRONMENTS / f"{self.name}.log").open("wb") as log:
            self.process = psutil.Popen(
                command, env=environment, cwd=self.data, stdout=log, stderr=log
            )
        while self.process.poll() is None and time.perf_counter() - started_at < 300:
            with suppress(OSError):
                if self.request("GET", self.health)[0] == 200:
                    return time.perf_counter() - started_at
            time.sleep(0.02)
        raise RuntimeError(f"{self.name} did not start; see {log.name}")

    def list_processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def stop(self) -> None:
        if self.process.poll() is None:
            processes = self.list_processes()
            self.process.terminate()
            for survivor in psutil.wait_procs(processes, timeout=15)[1]:
                survivor.kill()

    def request(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        content_type: str = "application/json",
    ) -> tuple[int, bytes]:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)) as connection:
            connection.request(method, path, body, {**self.headers, "Content-Type": content_type})
            response = connection.getresponse()
            return response.status, response.read()

    def call(self, path: str, body: object = None, method: str | None = None) -> Any:
        """Return the parsed response, or None for a 404."""
        encoded = None if body is None else json.dumps(body).encode()
        status, content = self.request(method or ("POST" if encoded else "GET"), path, encoded)
        if status >= 300 and status != 404:
            raise RuntimeError(f"{self.name}: {status} from {path[:80]}: {content[:200]!r}")
        return json.loads(content) if status != 404 and content else None

    def send(self, body: bytes, content_type: str = "application/x-protobuf") -> None:
        while (response := self.request("POST", "/v1/traces", body, content_type))[0] in (429, 503):
            time.sleep(0.2)
        if response[0] != 200:
            raise RuntimeError(f"{self.name}: {response}")

    def list_turns(self, conversation: str, limit: int) -> list[Any]:
        """List turns with their message, tokens, cost and latency."""
        raise NotImplementedError

    def open_turn(self, conversation: str, trace_id: str) -> list[Any]:
        """Return the turn's spans, with payloads."""
        raise NotImplementedError

    def export(self, conversation: str) -> list[Any]:
        """Return every span of the conversation, with unscrubbed payloads."""
        raise NotImplementedError

    def get_page_path(self, conversation: str) -> str:
        raise NotImplementedError

    def get_turn_page(self, agent: str, conversation: str, trace_id: str) -> tuple[str, str]:
        """Return a turn's page path, and a text that many of its steps show."""
        raise NotImplementedError


class Turnlog(BenchmarkServer):
    name, health = "turnlog", "/healthz"
    packages = (
        "--reinstall-package",
        "turnlog",
        "-r",
        str(ROOT / "requirements/product.txt"),
        str(ROOT),
    )

    def build_command(self) -> tuple[list[Any], dict[str, str]]:
        program, data = self.bin / "turnlog", ["--data", self.data]
        self.key = subprocess.check_output(
            [program, "keys", "create", "--role", "owner", *data], text=True
        ).strip()
        self.headers = {"Authorization": f"Bearer {self.key}"}
        return [program, "serve", "--port", str(self.port), *data], {}

    def list_turns(self, conversation: str, limit: int) -> list[Any]:
        response = self.call(f"/agents/conversations/{conversation}/debug-log?limit={limit}")
        return response["turns"] if response else []

    def open_turn(self, conversation: str, trace_id: str) -> list[Any]:
        response = self.call(f"/agents/conversations/{conversation}/debug-log/{trace_id}")
        return response["turn"]["steps"] if response else []

    def export(self, conversation: str, query: str = "scrub=false") -> list[Any]:
        response = self.call(
            f"/agents/{AGENT}/conversations/{conversation}/execution-trace/export?{query}"
        )
        return [step for turn in response["turns"] for step in turn["steps"]]

    def get_page_path(self, conversation: str) -> str:
        return f"/agents/{AGENT}/conversations/{conversation}/debug#key={self.key}"

    def get_turn_page(self, agent: str, conversation: str, trace_id: str) -> tuple[str, str]:
        page = f"/agents/{agent}/conversations/{conversation}/debug"
        return f"{page}?turn={trace_id}#key={self.key}", "bash"


class Mlflow(BenchmarkServer):
    """MLflow in its smallest configuration: one worker, and no job runner."""

    name, health, packages = "mlflow", "/health", ("mlflow",)

    def build_command(self) -> tuple[list[Any], dict[str, str]]:
        self.headers = {"x-mlflow-experiment-id": "0"}
        options = [
            "--host=127.0.0.1",
            f"--port={self.port}",
            "--workers=1",
            f"--backend-store-uri=sqlite:///{self.data}/mlflow.db",
        ]
        return [self.bin / "mlflow", "server", *options], {
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }

    def list_turns(self, conversation: str, limit: int) -> list[Any]:
        search = {
            "locations": [
                {"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": "0"}}
            ],
            "filter": f"metadata.`mlflow.trace.session` = '{conversation}'",
            "order_by": ["timestamp_ms ASC"],
            "max_results": limit,
        }
        return self.call("/api/3.0/mlflow/traces/search", search).get("traces", [])

    def open_turn(self, conversation: str, trace_id: str) -> list[Any]:
        response = self.call(
            f"/api/3.0/mlflow/traces/get?trace_id=tr-{trace_id}&allow_partial=true"
        )
        return response["trace"].get("spans", []) if response else []

    def export(self, conversation: str) -> list[Any]:
        queries = _batch_query_strings("trace_ids", self.list_turns(conversation, 500))
        responses = (self.call(f"/api/3.0/mlflow/traces/batchGet?{query}") for query in queries)
        return [
            span
            for response in responses
            for trace in response["traces"]
            for span in trace["spans"]
        ]

    def get_page_path(self, conversation: str) -> str:
        return f"/#/experiments/0/chat-sessions/{conversation}"

    def get_turn_page(self, agent: str, conversation: str, trace_id: str) -> tuple[str, str]:
        return f"/#/experiments/0/traces?selectedEvaluationId=tr-{trace_id}", "execute_tool bash"


class Phoenix(BenchmarkServer):
    name, health, packages = "phoenix", "/readyz", ("arize-phoenix", "opentelemetry-sdk<1.46")

    def build_command(self) -> tuple[list[Any], dict[str, str]]:
        return [self.bin / "phoenix", "serve"], {
            "PHOENIX_WORKING_DIR": str(self.data),
            "PHOENIX_HOST": "127.0.0.1",
            "PHOENIX_PORT": str(self.port),
            "PHOENIX_GRPC_PORT": str(find_free_port()),
            "PHOENIX_TELEMETRY_ENABLED": "false",
            "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
            "PHOENIX_AGENTS_DISABLE_WEB_ACCESS": "true",
            "PHOENIX_AGENTS_DISABLE_GITHUB": "true",
            "FASTMCP_CHECK_FOR_UPDATES": "off",
        }

    def query_session(self, conversation: str, fields: str) -> Any:
        lookup = f"getProjectSessionById(sessionId: {json.dumps(conversation)})"
        query = f"{{ found: {lookup} {{ {fields} }} }}"
        return self.call("/graphql", {"query": query})["data"]["found"]

    def list_turns(self, conversation: str, limit: int) -> list[Any]:
        fields = "latencyMs costSummary { total { cost tokens } } rootSpan { input { value } }"
        session = self.query_session(
            conversation, f"traces(first: {limit}) {{ edges {{ node {{ {fields} }} }} }}"
        )
        return session["traces"]["edges"] if session else []

    def open_turn(self, conversation: str, trace_id: str) -> list[Any]:
        response = self.call(f"/v1/projects/default/spans?trace_id={trace_id}")
        return response["data"] if response else []

    def export(self, conversation: str) -> list[Any]:
        traces = self.call(
            f"/v1/projects/default/traces?session_identifier={conversation}&limit=1000"
        )
        queries = _batch_query_strings("trace_id", traces["data"])
        return [
            span
            for query in queries
            for span in self.call(f"/v1/projects/default/spans?limit=1000&{query}")["data"]
        ]

    def get_page_path(self, conversation: str) -> str:
        session = self.query_session(conversation, "id project { id }")
        return f"/projects/{session['project']['id']}/sessions/{session['id']}"

    def get_turn_page(self, agent: str, conversation: str, trace_id: str) -> tuple[str, str]:
        project = self.call("/v1/projects/default")["data"]["id"]
        return f"/projects/{project}/traces/{trace_id}", "execute_tool bash"


def _batch_query_strings(parameter: str, traces: list[Any]) -> Iterator[str]:
    for start in range(0, len(traces), 100):
        yield urlencode([(parameter, trace["trace_id"]) for trace in traces[start : start + 100]])


@contextmanager
def run_product(kind: type[BenchmarkServer]) -> Iterator[Any]:
    """Yield a running server with an empty store."""
    with tempfile.TemporaryDirectory(dir=ENVIRONMENTS) as data:
        product = kind(Path(data))
        try:
            product.start_seconds = product.start()
            yield product
        finally:
            product.stop()
