"""A recorder that waits for an approval while the server restarts."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from copy import copy

import pytest

from tests.recorder.test_approvals import decide_approval, request_refund, wait_for_pending_approval
from tests.support.product import AppHarness
from tests.support.waiting import wait_until
from turnlog.local.server import LocalServer
from turnlog.recorder import Recorder


@contextmanager
def run_second_server(server: AppHarness, port: int) -> Iterator[str]:
    """Run a second server on `port` with the data directory of `server`, to test restarts."""
    second = LocalServer(copy(server.deployment), "127.0.0.1", port)
    with ThreadPoolExecutor() as threads:
        threads.submit(second.run)
        try:
            yield second.url
        finally:
            second.stop()


@pytest.mark.parametrize(("outage_seconds", "status"), [(60, "approved"), (0, "unavailable")])
def test_pending_approval_survives_only_short_outage(
    server: AppHarness, outage_seconds: float, status: str
) -> None:
    key = server.create_client("agent").key
    with ThreadPoolExecutor() as threads:
        with run_second_server(server, 0) as url:
            recorder = Recorder("support", url=url, key=key, outage_seconds=outage_seconds)
            run = threads.submit(request_refund, recorder)
            wait_for_pending_approval(server)
        wait([run], timeout=0.6 if outage_seconds else 60)
        decide_approval(server, "approve")
        with run_second_server(server, int(url.rpartition(":")[2])), recorder:
            assert run.result().status == status


def test_request_abandoned_during_outage_is_withdrawn_afterwards(server) -> None:
    with ThreadPoolExecutor() as threads:
        with run_second_server(server, 0) as url:
            recorder = Recorder(
                "support", url=url, key=server.create_client("agent").key, outage_seconds=0
            )
            run = threads.submit(request_refund, recorder)
            wait_for_pending_approval(server)
        assert run.result().status == "unavailable"
    with run_second_server(server, int(url.rpartition(":")[2])), recorder:
        assert wait_until(lambda: server.owner.get("/approvals", status="withdrawn")["approvals"])
