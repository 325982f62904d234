"""An alert's link uses the base URL at which the alert was saved."""

import pytest

from tests.aws.support.lambdas import LambdaHarness
from tests.support.receiver import MockReceiver


@pytest.mark.parametrize(("base_path", "expected"), [("", "/Prod"), ("/ops/ai", "/ops/ai")])
def test_link_keeps_stage_or_custom_domains_path(
    lambdas: LambdaHarness, receiver: MockReceiver, base_path: str, expected: str
) -> None:
    owner, lambdas.base_path = lambdas.owner, base_path
    owner.call("PUT", "/destinations/ops", {"type": "webhook", "url": receiver.url})
    owner.call("PUT", "/alerts/a%2Fb", {"agent_id": "support", "destination": "ops"})
    owner.call("POST", "/alerts/a%2Fb/test")
    scheme, _, _, path = receiver.calls[0].json()["url"].split("/", 3)
    assert (scheme, f"/{path}") == ("https:", f"{expected}/agents/support/overview")
