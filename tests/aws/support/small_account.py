"""Simulates an AWS account with a Lambda concurrency limit of ten, on a loopback port.

Each request and worker uses one unit. Above the limit, the response is the template's gateway
error. The store is SQLite without change notifications, because moto is not thread-safe.
"""

import asyncio
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import uvicorn
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tests.aws.support.template import get_properties
from tests.support.product import AppHarness
from turnlog.local.data import open_deployment
from turnlog.local.server import create_local_app
from turnlog.services.common.context import ChangeNotifier, Deployment
from turnlog.services.common.settings import Settings

CONCURRENCY_LIMIT = 10
_INVOCATION_SECONDS = 0.04  # so that requests overlap as they do on AWS


@dataclass
class ObservedRequest:
    url: str
    received_at: float
    status: int | None = None  # None while the request is in progress
    was_throttled: bool = False


class SimulatedAccount:
    product: AppHarness

    def __init__(self, deployment: Deployment) -> None:
        self._app, self._lock = create_local_app(deployment), threading.Lock()
        self.active_count = self.peak_count = 0
        self.requests: list[ObservedRequest] = []
        # Whether to throttle a request although concurrency is available.
        self.should_throttle: Callable[[ObservedRequest], bool] = lambda request: False

    @property
    def throttled(self) -> list[str]:
        return [request.url for request in self.requests if request.was_throttled]

    @contextmanager
    def acquire_concurrency(self) -> Iterator[bool]:
        with self._lock:
            is_free = self.active_count < CONCURRENCY_LIMIT
            self.active_count += is_free
            self.peak_count = max(self.peak_count, self.active_count)
        try:
            yield is_free
        finally:
            with self._lock:
                self.active_count -= is_free

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = ObservedRequest(
            f"{scope['path']}?{scope['query_string'].decode()}", time.monotonic()
        )
        self.requests.append(request)
        messages: list[Any] = []

        async def buffer_message(message: Any) -> None:
            messages.append(message)

        with self.acquire_concurrency() as is_free:
            request.was_throttled = not is_free or self.should_throttle(request)
            if request.was_throttled:
                await _build_gateway_failure()(scope, receive, buffer_message)
            else:
                await asyncio.sleep(_INVOCATION_SECONDS)
                await self._app(scope, receive, buffer_message)
        request.status = messages[0]["status"]
        for message in messages:  # Lambda buffers the entire response
            await send(message)


def _build_gateway_failure() -> Response:
    gateway_response = get_properties("Api")["GatewayResponses"]["DEFAULT_5XX"]
    headers = {
        name: text.strip("'")
        for name, text in gateway_response["ResponseParameters"]["Headers"].items()
    }
    return Response(
        gateway_response["ResponseTemplates"]["application/json"],
        int(gateway_response["StatusCode"]),
        headers,
    )


@contextmanager
def run_small_account(data: Path) -> Iterator[SimulatedAccount]:
    deployment = open_deployment(data, Settings(lambda_concurrency=CONCURRENCY_LIMIT))
    deployment.changes = changes = ChangeNotifier()
    account = SimulatedAccount(deployment)
    config = uvicorn.Config(account, log_level="warning", lifespan="off", ws="none")
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            with httpx.Client(base_url=url, timeout=30, trust_env=False) as http:
                account.product = AppHarness(deployment, http, data)
                yield account
        finally:
            changes.is_closing = server.should_exit = True
            thread.join()
