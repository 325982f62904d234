"""Runs the installed `turnlog` command in subprocesses."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx

from tests.support.client import ApiClient

# The recorder's tests on Python 3.11 run the server from another virtual environment.
TURNLOG = os.environ.get("TEST_TURNLOG_COMMAND") or str(Path(sys.executable).with_name("turnlog"))


def run_turnlog(
    *arguments: object, client: ApiClient | None = None, **environment: str
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [TURNLOG, *map(str, arguments)],
        env={**os.environ, **(build_client_environment(client) if client else {}), **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )


def build_client_environment(client: ApiClient) -> dict[str, str]:
    return {"TURNLOG_URL": str(client.http.base_url), "TURNLOG_KEY": client.key}


def create_owner_key(data_directory: Path) -> str:
    return run_turnlog(
        "keys", "create", "--tenant", "acme", "--role", "owner", "--data", data_directory
    ).stdout.strip()


@contextmanager
def run_server_process(
    data_directory: Path, key: str, prefix: Sequence[str] = (), **options: Any
) -> Iterator[tuple[subprocess.Popen[str], ApiClient]]:
    """Run `turnlog serve` on a free port. On exit it is killed, without a graceful shutdown."""
    environment = {**os.environ, "TURNLOG_ALLOWED_PRIVATE_HOSTS": "127.0.0.1"}
    command = [*prefix, TURNLOG, "serve", "--data", str(data_directory), "--port", "0"]
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, text=True, **options
    ) as process:
        try:
            url = process.stdout.readline().split()[3].rstrip(",")
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
                yield process, ApiClient(http, key)
        finally:
            process.kill()
