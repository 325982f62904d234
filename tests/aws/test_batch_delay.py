"""On AWS each request is billed, so the server sends clients a batching delay."""

from tests.aws.support.lambdas import LambdaHarness


def test_otlp_response_has_batch_delay_header(lambdas: LambdaHarness) -> None:
    answer = lambdas.owner.request("POST", "/v1/traces", json={})
    assert (answer.status_code, answer.headers["Turnlog-Gather-Seconds"]) == (200, "2")
