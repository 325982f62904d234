"""The authorizer accepts Basic credentials only on the routes that exporters call."""

from tests.aws.support.lambdas import LambdaHarness
from tests.services.ingest.test_langfuse_routes import MEDIA_PATH, PNG, build_media_request
from tests.support.client import PROTOBUF_HEADERS
from tests.support.spans import build_simple_turn
from turnlog.api.access import LANGFUSE_PROJECTS, OTLP_PATHS


def test_key_works_as_password_only_for_exporters(lambdas: LambdaHarness) -> None:
    auth = ("pk-lf", lambdas.owner.key)
    for path in OTLP_PATHS:
        assert lambdas.http.post(path, headers=PROTOBUF_HEADERS, auth=auth).status_code == 200, path
        assert (
            lambdas.http.post(path, headers=PROTOBUF_HEADERS, auth=("pk", "no")).status_code == 401
        )
    assert lambdas.http.get(LANGFUSE_PROJECTS, auth=auth).status_code == 200
    assert lambdas.http.get("/agents", auth=auth).status_code == 401


def test_media_upload_url_works_without_credential(lambdas: LambdaHarness) -> None:
    request, auth = build_media_request(build_simple_turn()), ("pk-lf", lambdas.owner.key)
    upload = lambdas.http.post(MEDIA_PATH, json=request, auth=auth).json()
    assert lambdas.http.put(upload["uploadUrl"], content=PNG).status_code == 200
    report = lambdas.http.patch(f"{MEDIA_PATH}/{upload['mediaId']}", json={}, auth=auth)
    assert report.status_code == 204
