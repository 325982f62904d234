import socket
from collections.abc import Iterator

import pytest

from turnlog.recorder import Recorder


@pytest.fixture
def recorder(server) -> Iterator[Recorder]:
    key = server.create_client("agent").key
    with Recorder("support", url=server.url, key=key, flush_seconds=60) as created:
        yield created


@pytest.fixture(params=["refuses", "hangs"])
def dead_url(request: pytest.FixtureRequest) -> Iterator[str]:
    """Yield the URL of a port that refuses connections, or accepts them and never responds."""
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        if request.param == "hangs":
            reserved_socket.listen()
        yield f"http://127.0.0.1:{reserved_socket.getsockname()[1]}"
