"""A page object for the dashboard, and a base for mock HTTP servers."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from playwright.sync_api import Locator, Page

from tests.support.client import build_agent_path


class DashboardPage:
    def __init__(self, page: Page, url: str, key: str) -> None:
        self.page, self.url, self.key = page, url.rstrip("/"), key
        self.requested_urls: list[str] = []
        self._last_clicked = ""
        page.on("request", lambda request: self.requested_urls.append(request.url))

    def open(self, path: str, key: str | None = None) -> Page:
        self.page.goto(f"{self.url}{path}#key={key or self.key}")
        return self.page

    def open_debug_view(
        self, conversation: str = "conv", query: str = "", agent: str = "support"
    ) -> Page:
        return self.open(f"{build_agent_path(conversation, agent)}/debug{query}")

    @property
    def cards(self) -> Locator:
        return self.page.locator("article.turn")

    def get_card(self, index: int) -> Locator:
        return self.page.get_by_role("article", name=f"Turn {index}", exact=True)

    def open_card(self, index: int) -> Locator:
        self.get_card(index).locator(".turn-summary").click()
        return self.get_card(index)

    def click_button(self, name: str, within: Locator | None = None) -> None:
        if name == self._last_clicked:
            # the page ignores an earlier click as part of a double-click
            self.page.wait_for_timeout(650)
        self._last_clicked = name
        (within or self.page).get_by_role("button", name=name, exact=True).click()


class MockRequestHandler(BaseHTTPRequestHandler):
    """Base request handler for mock servers. Subclasses implement `respond`."""

    respond: Callable[[], None]

    def do_GET(self) -> None:
        self.respond()

    def do_POST(self) -> None:
        self.respond()

    def read_body(self) -> bytes:
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def send_body(
        self, status: int, body: bytes = b"", headers: dict[str, str] | None = None
    ) -> None:
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


class _QuietServer(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, *_: Any) -> None:
        """Ignore errors: a browser closes its long polls when it navigates."""


@contextmanager
def run_mock_server(handler: type[MockRequestHandler]) -> Iterator[str]:
    with _QuietServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
