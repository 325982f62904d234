"""Settings that `sam local` depends on."""

import pytest

from scripts.stack import check_bridge_address
from tests.aws.support.lambdas import LambdaHarness
from turnlog.storage.aws_clients import get_aws_client


def test_emulator_endpoint_uses_path_style_urls(
    lambdas: LambdaHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("TURNLOG_AWS_ENDPOINT", "http://host.docker.internal:4566")
    client = get_aws_client.__wrapped__("s3")
    url = client.generate_presigned_url("get_object", {"Bucket": "turnlog-files", "Key": "a"})
    assert url.startswith("http://host.docker.internal:4566/turnlog-files/a?")


@pytest.mark.parametrize("address", ["0.0.0.0", "8.8.8.8", "docker0", "172.17.0.1/16"])
def test_bridge_address_must_be_private(address: str) -> None:
    check_bridge_address("172.17.0.1")
    with pytest.raises(SystemExit, match="expected Docker's bridge address"):
        check_bridge_address(address)
