"""On AWS a slow export responds 202, and is fetched from its `Location` URL."""

from tests.browser.dashboard_page import MockRequestHandler, run_mock_server
from tests.support.process import run_turnlog


def test_export_follows_download_until_it_is_ready() -> None:
    requested: list[str] = []

    class Stack(MockRequestHandler):
        def respond(self) -> None:
            requested.append(self.path)
            location_headers = {
                "Location": f"export?download={len(requested)}&poll=true",
                "Retry-After": "0",
            }
            self.send_body(202, b"", location_headers) if len(requested) < 3 else self.send_body(
                200, b"# Ready"
            )

    with run_mock_server(Stack) as url:
        result = run_turnlog(
            "export", "c", "--format", "md", TURNLOG_URL=f"{url}/Prod", TURNLOG_KEY="k"
        )
    assert result.stdout == "# Ready"
    queries = ["format=md&poll=true", "download=1&poll=true", "download=2&poll=true"]
    assert requested == [f"/Prod/agents/conversations/c/export?{query}" for query in queries]
