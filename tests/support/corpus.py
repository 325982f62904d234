"""Captures from real frameworks."""

from pathlib import Path

from tests.support.client import PROTOBUF_HEADERS, ApiClient

_CAPTURES_DIRECTORY = Path(__file__).parents[1] / "captures"

CAPTURES = sorted(path.parent for path in _CAPTURES_DIRECTORY.glob("*/expected.json"))


def send_capture(client: ApiClient, capture: Path, *, reverse: bool = False) -> None:
    for path in sorted(capture.glob("0*"), reverse=reverse):
        headers = PROTOBUF_HEADERS if path.suffix == ".pb" else {"Content-Type": "application/json"}
        response = client.request("POST", "/v1/traces", content=path.read_bytes(), headers=headers)
        assert (response.status_code, response.content.strip(b"{}")) == (200, b"")
