"""Masking at ingest, across functions that may not read the encryption key."""

from tests.aws.support.lambdas import LambdaHarness
from tests.aws.support.permissions import IamRequest, is_allowed, record_requests
from tests.services.redaction.test_conversation_secrets import (
    EXPORT_PATH,
    build_repeating_turn,
    build_revealing_turn,
)
from tests.support.client import build_conversation_path


def test_pin_masked_at_ingest_is_detected_by_readers(lambdas: LambdaHarness) -> None:
    requests, owner = record_requests(lambdas), lambdas.owner
    owner.call("PUT", "/guardrails", {"mask_at_ingest": True})
    owner.send_spans(build_revealing_turn(value="4471").spans)
    owner.send_spans(build_repeating_turn(value="4471").spans)

    for path in (EXPORT_PATH, f"{build_conversation_path('conv')}/transcript"):
        assert "You said [redacted] earlier" in owner.request("GET", path).text
    assert [request for request in requests if not is_allowed(request)] == []
    decrypting = IamRequest("ingest", "secretsmanager:GetSecretValue", "${EncryptionSecret.Id}")
    assert not is_allowed(decrypting)
