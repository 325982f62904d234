"""The demo's HTTP server: the knowledge base pages and the agent's webhook."""

from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from urllib.parse import parse_qs

from turnlog.demo import pages
from turnlog.demo.knowledge import Document, KnowledgeBase
from turnlog.recorder import ForkWebhook

HOST = "127.0.0.1"
_MAX_BODY_BYTES = 16 * 2**20
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'self'; img-src data:; frame-ancestors 'none'"
)


class DemoServer(ThreadingHTTPServer):
    def __init__(self, knowledge: KnowledgeBase) -> None:
        super().__init__((HOST, 0), _RequestHandler)
        self.knowledge = knowledge
        self.url = f"http://{HOST}:{self.server_port}"
        self.webhook: ForkWebhook | None = None  # set once turnlog returns the secret


class _RequestHandler(BaseHTTPRequestHandler):
    server: DemoServer

    def do_GET(self) -> None:
        if self.path == "/":
            self._send_body(
                HTTPStatus.OK, pages.render_index_page(self.server.knowledge.documents.values())
            )
        elif self.path == "/style.css":
            style = files("turnlog.demo").joinpath("style.css").read_text("utf-8")
            self._send_body(HTTPStatus.OK, style, "text/css")
        elif document := self._find_document():
            page = pages.render_document_page(document, saved=self.path.endswith("?saved"))
            self._send_body(HTTPStatus.OK, page)
        else:
            self._send_error_page(HTTPStatus.NOT_FOUND, "No such document")

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > _MAX_BODY_BYTES:
            return self._send_error_page(
                HTTPStatus.BAD_REQUEST, "The request is too large, or has no length"
            )
        body = self.rfile.read(int(length))
        if self.path == "/webhook" and self.server.webhook:
            return self._send_body(self.server.webhook.handle(body, dict(self.headers)), "")
        if document := self._find_document():
            return self._update_tag(document, body)
        return self._send_error_page(HTTPStatus.NOT_FOUND, "No such document")

    def _update_tag(self, document: Document, form: bytes) -> None:
        tag = parse_qs(form.decode(errors="replace")).get("tag", [""])[0].strip()
        if self.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
            self._send_error_page(
                HTTPStatus.FORBIDDEN, "A tag is changed from the document's own page"
            )
        elif not 0 < len(tag) <= pages.MAX_TAG_LENGTH:
            self._send_error_page(
                HTTPStatus.BAD_REQUEST, f"A tag has 1 to {pages.MAX_TAG_LENGTH} characters"
            )
        else:
            document.tag = tag
            self._send_body(HTTPStatus.SEE_OTHER, "", location=f"/documents/{document.id}?saved")

    def _find_document(self) -> Document | None:
        name = self.path.partition("?")[0].removeprefix("/documents/")
        return self.server.knowledge.documents.get(name)

    def _send_error_page(self, status: int, message: str) -> None:
        self._send_body(status, pages.render_notice_page(message))

    def _send_body(
        self, status: int, text: str, media_type: str = "text/html", location: str = ""
    ) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", f"{media_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", _CONTENT_SECURITY_POLICY)
        self.send_header("Cache-Control", "no-store")
        if location:
            self.send_header("Location", location)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass
