"""Runs `turnlog doctor`, and a proxy that can alter requests and responses."""

import json
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from unittest import mock

import httpx
from typer.testing import CliRunner

from turnlog.cli.client import Client
from turnlog.cli.main import app

Forward = Callable[[httpx.Request], httpx.Response]


class Diagnosis(dict[str, Any]):
    """The doctor's checks, by name."""

    def filter_by_status(self, *statuses: str) -> dict[str, str]:
        return {
            name: f"{check['detail']} {check['fix']}"
            for name, check in self.items()
            if check["status"] in statuses
        }

    def assert_only(self, name: str, status: str, *words: str) -> None:
        assert list(self.filter_by_status("failed", "warning")) == [name], self.filter_by_status(
            "failed", "warning"
        )
        assert all(word in self.filter_by_status(status)[name] for word in words), self[name]


def run_doctor(*arguments: object, **environment: str) -> Diagnosis:
    """Run the doctor in this process, so that moto applies, and without retry delays."""
    with mock.patch.object(Client.request.retry, "sleep"), mock.patch.object(signal, "signal"):
        command = ["doctor", "--json", *map(str, arguments)]
        result = CliRunner().invoke(app, command, env=environment, catch_exceptions=False)
    report = json.loads(result.stdout)
    diagnosis = Diagnosis({check["name"]: check for check in report["checks"]})
    assert (result.exit_code, report["ok"]) == (
        (1, False) if diagnosis.filter_by_status("failed") else (0, True)
    )
    assert all(diagnosis[name]["fix"] for name in diagnosis.filter_by_status("failed", "warning"))
    assert "tlk_" not in result.output
    return diagnosis


@contextmanager
def run_proxy(base_url: str, forward: Forward) -> Iterator[str]:
    """Yield the proxy's URL. `forward` receives each request, rewritten to `base_url`."""

    class Handler(BaseHTTPRequestHandler):
        def relay(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            dropped = ("host", "content-length", "accept-encoding")
            headers = {k: v for k, v in self.headers.items() if k.lower() not in dropped}
            url = base_url.rstrip("/") + self.path
            answer = forward(httpx.Request(self.command, url, headers=headers, content=body))
            self.send_response(answer.status_code)
            self.send_header("Content-Type", answer.headers.get("content-type", "text/plain"))
            self.send_header("Content-Length", str(len(answer.read())))
            self.end_headers()
            self.wfile.write(answer.content)

        do_GET = do_POST = do_DELETE = relay  # noqa: N815

        def log_message(self, *arguments: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
