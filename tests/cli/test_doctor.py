"""`turnlog doctor` against a real server, with each fault that it can report."""

import base64
import json
import os
import socket
import subprocess
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import httpx
import pytest
from pydantic import SecretStr

from tests.aws.support.model import COMPLETION
from tests.support.client import build_agent_path
from tests.support.corruption import overwrite_pages
from tests.support.doctor import Diagnosis, Forward, run_doctor, run_proxy
from tests.support.process import TURNLOG, build_client_environment, run_turnlog
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver, MockReply, ReceivedRequest, decode_spans
from tests.support.spans import build_simple_turn
from tests.support.waiting import wait_until
from turnlog.ids import DOCTOR_AGENT
from turnlog.local import health
from turnlog.services.llm import client

DOCTOR_AGENT_PATH = f"/agents/{DOCTOR_AGENT}"


def run_server_doctor(server: AppHarness, *arguments: object) -> Diagnosis:
    result = run_doctor(*arguments, **build_client_environment(server.owner))
    if "clean-up" in result.filter_by_status("ok"):
        assert server.owner.get(f"{DOCTOR_AGENT_PATH}/conversations")["conversations"] == []
    return result


def configure_model(server: AppHarness, receiver: MockReceiver, reply: MockReply) -> None:
    settings = server.deployment.settings
    settings.llm_model, settings.llm_base_url = "narrator", receiver.url
    settings.llm_api_key = SecretStr("model-key-4471")
    receiver.set_replies(reply)


def test_healthy_server_passes_and_is_unchanged(server: AppHarness, receiver: MockReceiver) -> None:
    def reply(call: ReceivedRequest) -> MockReply:
        if call.path == "/slack":
            return MockReply(200 if call.json().get("text") else 400, b"no_text")
        if call.path == "/chat/completions":
            threading.Event().wait(3)  # long enough for an unintended push to start
            return COMPLETION
        return MockReply()

    owner, server.deployment.settings.push_quiet_seconds = server.owner, 0
    configure_model(server, receiver, COMPLETION)
    receiver.reply = reply
    owner.send_spans(build_simple_turn().spans)
    for kind in ("otlp", "slack", "archive"):
        url = None if kind == "archive" else f"{receiver.url}/{kind}"
        body = {"type": kind, "url": url, "scheduled": kind != "slack"}
        owner.call("PUT", f"/destinations/to {kind}", body)
    paths = ("/agents", "/agents/support/stats", "/arrivals", "/keys", f"{DOCTOR_AGENT_PATH}/stats")
    before = list(map(owner.get, paths))

    result = run_turnlog("doctor", client=owner)
    assert result.returncode == 0, result.stdout
    assert result.stdout.endswith("\nok: 15, skipped: 1\n")
    assert "ok      model: narrator explained the turn.\n" in result.stdout
    assert list(map(owner.get, paths)) == before
    assert DOCTOR_AGENT not in str(owner.get("/deliveries"))
    sent = {call.path: call.body for call in receiver.calls if call.path != "/chat/completions"}
    assert (sent.pop("/slack"), list(map(decode_spans, sent.values()))) == (b"{}", [[]])
    assert not list(server.data_directory.glob("archive/**/*.json"))


def test_broad_guardrails_do_not_fail_checks(server: AppHarness) -> None:
    server.owner.call("PUT", "/guardrails", {"patterns": ["café"], "mask_at_ingest": True})
    assert run_server_doctor(server).filter_by_status("failed", "warning") == {}


def test_reports_unreachable_url_without_its_password() -> None:
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        result = run_doctor(
            "--url", f"http://maria:Otter4471x@127.0.0.1:{reserved.getsockname()[1]}"
        )
    result.assert_only("server", "failed", "Cannot reach", "turnlog serve")
    assert "Otter4471x" not in str(result)


def test_reports_invalid_or_non_turnlog_url(server: AppHarness) -> None:
    run_doctor("--url", "localhost").assert_only("server", "failed", "Cannot reach")
    run_doctor("--url", f"{server.url}/v1").assert_only("server", "failed", "not as turnlog does")


def test_reports_corrupt_store(server: AppHarness) -> None:
    server.owner.send_spans(
        [span for n in range(100) for span in build_simple_turn(minute=n).spans]
    )
    overwrite_pages(server.data_directory)
    wait_until(lambda: server.http.get("/healthz").status_code == 503)
    run_server_doctor(server).assert_only("server", "failed", "damaged", "turnlog backup")


def test_reports_pending_integrity_check(
    server: AppHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(health, "check_integrity", lambda path: may_end.wait())
    may_end = threading.Event()
    run_server_doctor(server).assert_only("server", "warning", "still checking")
    may_end.set()


def test_reports_missing_unknown_or_underprivileged_key(server: AppHarness) -> None:
    for key, substring in (
        ("", "Set TURNLOG_KEY"),
        ("tlk_" + "0" * 64, "unknown or revoked"),
        (server.create_client("agent").key, "role agent"),
    ):
        result = run_doctor(TURNLOG_URL=server.url, TURNLOG_KEY=key)
        result.assert_only("key", "failed", substring, "turnlog keys create")
        assert "trace" not in result


def test_reports_unreachable_sign_in_provider(server: AppHarness, receiver: MockReceiver) -> None:
    settings = server.deployment.settings
    settings.oidc_issuer, settings.oidc_client_id = receiver.url, "dashboard"
    run_server_doctor(server).assert_only("sign-in", "failed", "TURNLOG_OIDC_ISSUER")


def test_reports_read_only_store(server: AppHarness) -> None:
    server.deployment.store.table._writer.execute("PRAGMA query_only = ON")
    run_server_doctor(server).assert_only("trace", "failed", "cannot be written", "log")


def modify_request(request: httpx.Request, **changes: Any) -> httpx.Request:
    headers = {name: value for name, value in request.headers.items() if name != "content-length"}
    parts = {"url": request.url, "content": request.content} | changes
    return httpx.Request(request.method, headers=headers, **parts)


def reencode_as_text(body: bytes) -> bytes:
    return body.decode(errors="replace").encode()


def encode_response_as_base64(answer: httpx.Response) -> httpx.Response:
    return httpx.Response(200, content=base64.b64encode(answer.content))


ProxyFault = Callable[[httpx.Request, Forward], httpx.Response]
# Per fault: the request substring that it targets, the fault, and the expected report.
PROXY_FAULTS: dict[str, tuple[str, ProxyFault, tuple[str, ...]]] = {
    "bodies as text": (
        "/v1/traces",
        lambda request, send: send(
            modify_request(request, content=reencode_as_text(request.content))
        ),
        ("trace", "failed", "binary media types"),
    ),
    "changed text": (
        "/v1/traces",
        lambda request, send: send(
            modify_request(request, content=request.content.replace("é".encode(), b"??"))
        ),
        ("trace", "failed", "came back changed"),
    ),
    "swallowed": (
        "/v1/traces",
        lambda request, send: httpx.Response(200),
        ("trace", "failed", "cannot be read back"),
    ),
    "no gzip": (
        "gzip",
        lambda request, send: httpx.Response(415),
        ("gzip", "failed", "without compression"),
    ),
    "base64 answers": (
        "/v1/metrics",
        lambda request, send: encode_response_as_base64(send(request)),
        ("answers", "warning", "Accept: application/x-protobuf"),
    ),
    "no metrics": (
        "/v1/metrics",
        lambda request, send: httpx.Response(404),
        ("answers", "failed", "404"),
    ),
    "decoded paths": (
        "%2F",
        lambda request, send: send(
            modify_request(request, url=str(request.url).replace("%2F", "/"))
        ),
        ("ids", "warning", "leave paths encoded"),
    ),
    "base64 files": (
        "/export",
        lambda request, send: encode_response_as_base64(send(request)),
        ("export", "failed", "not OTLP"),
    ),
    "no pages": (
        "text/html",
        lambda request, send: httpx.Response(404),
        ("dashboard", "failed", "every path"),
    ),
    "another version": (
        "/destinations",
        lambda request, send: httpx.Response(200, json={}),
        ("destinations", "failed", "same version"),
    ),
    "no deletions": (
        "DELETE",
        lambda request, send: httpx.Response(405),
        ("clean-up", "failed", "send DELETE /agents/conversations/doctor-"),
    ),
}


@pytest.mark.parametrize("name", PROXY_FAULTS)
def test_reports_proxy_fault(server: AppHarness, name: str) -> None:
    substring, inject_fault, expected = PROXY_FAULTS[name]

    def forward(request: httpx.Request) -> httpx.Response:
        is_targeted = (
            substring in f"{request.method} {request.url} {list(request.headers.values())}"
        )
        return inject_fault(request, server.http.send) if is_targeted else server.http.send(request)

    with run_proxy(server.url, forward) as url:
        run_server_doctor(server, "--url", url).assert_only(*expected)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (MockReply(401, b"bad key model-key-4471"), "TURNLOG_LLM_API_KEY"),
        (MockReply(404, b"no such model"), "TURNLOG_LLM_MODEL"),
        (MockReply(200, b"<html>"), "TURNLOG_LLM_BASE_URL"),
    ],
)
def test_reports_llm_rejection(
    server: AppHarness, receiver: MockReceiver, reply: MockReply, words: str
) -> None:
    configure_model(server, receiver, reply)
    result = run_server_doctor(server)
    result.assert_only("model", "failed", words)
    assert "model-key-4471" not in str(result)


@pytest.mark.parametrize(
    ("status", "code", "message", "words"),
    [
        (403, "AccessDenied", "not authorized to perform aws-marketplace:Subscribe", "console"),
        (403, "AccessDenied", "not authorized to perform bedrock:InvokeModel", "organisation"),
        (400, "Validation", "The provided model identifier is invalid.", "inference profile"),
    ],
)
def test_reports_bedrock_rejection(
    server: AppHarness,
    receiver: MockReceiver,
    monkeypatch: pytest.MonkeyPatch,
    status: int,
    code: str,
    message: str,
    words: str,
) -> None:
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", receiver.url)
    client._create_bedrock_client.cache_clear()
    server.deployment.settings.llm_model = "narrator"
    body = json.dumps({"message": message}).encode()
    receiver.set_replies(MockReply(status, body, {"x-amzn-ErrorType": f"{code}Exception"}))
    result = run_server_doctor(server)
    client._create_bedrock_client.cache_clear()
    result.assert_only("model", "failed", message)
    assert words in result["model"]["fix"]


def test_reports_exhausted_llm_quota(server: AppHarness, receiver: MockReceiver) -> None:
    configure_model(server, receiver, COMPLETION)
    server.deployment.settings.llm_daily_explanations = 0
    run_server_doctor(server).assert_only("model", "warning", "tomorrow")


def run_proxy_without_worker(local: AppHarness) -> AbstractContextManager[str]:
    def forward(request: httpx.Request) -> Any:
        parts = {"headers": dict(request.headers), "content": request.content}
        return local.http.request(request.method, str(request.url), **parts)

    return run_proxy(local.url, forward)


def test_reports_stopped_worker(local: AppHarness) -> None:
    with run_proxy_without_worker(local) as url:
        run_server_doctor(local, "--url", url, "--wait", 0).assert_only("model", "failed", "--wait")


def test_reports_unwritable_index(server: AppHarness) -> None:
    (server.data_directory / "index").write_text("a file, where the directory belongs")
    run_server_doctor(server, "--wait", 3).assert_only(
        "index", "failed", "did not find", "tried again"
    )


def test_reports_rejecting_destinations(server: AppHarness, receiver: MockReceiver) -> None:
    headers = {"x-api-key": "Otter4471x"}
    hook = {"type": "webhook", "url": f"{receiver.url}/hook/T0123456789", "headers": headers}
    server.owner.call("PUT", "/destinations/a%2Fb", hook)
    server.owner.call("PUT", "/destinations/chat", {"type": "slack", "url": receiver.url})
    server.owner.call("PUT", "/destinations/box", {"type": "archive"})
    (server.data_directory / "archive").write_text("a file, where the directory belongs")
    receiver.set_replies(MockReply(403, b"\x1b[2Jinvalid_token Otter4471x at T0123456789"))
    failures = run_server_doctor(server).filter_by_status("failed")
    assert failures.keys() == {"destination a/b", "destination chat", "destination box"}
    assert "Make room" in failures["destination box"]
    assert "403" in failures["destination a/b"]
    assert not {"\x1b", "Otter4471x", "T0123456789"} & set(failures["destination a/b"].split())


def test_reports_earlier_failed_deliveries(server: AppHarness, receiver: MockReceiver) -> None:
    owner = server.owner
    owner.send_spans(build_simple_turn().spans)
    owner.call("PUT", "/destinations/main", {"type": "otlp", "url": receiver.url})
    receiver.set_replies(MockReply(400), MockReply(200))
    owner.call("POST", f"{build_agent_path('conv')}/execution-trace/push")
    wait_until(lambda: owner.get("/deliveries", status="failed")["deliveries"])
    run_server_doctor(server).assert_only("destination main", "warning", "Retry them")


def test_interrupted_run_deletes_its_test_data(local: AppHarness) -> None:
    def list_conversations() -> list[Any]:
        return local.owner.get(f"{DOCTOR_AGENT_PATH}/conversations")["conversations"]

    with run_proxy_without_worker(local) as url:
        environment = os.environ | {"TURNLOG_URL": url, "TURNLOG_KEY": local.owner.key}
        with subprocess.Popen([TURNLOG, "doctor"], env=environment, stdout=subprocess.PIPE) as run:
            wait_until(list_conversations)
            run.terminate()
            assert (b"No test turn is left" in run.stdout.read(), run.wait()) == (True, 143)
    assert list_conversations() == []


def test_deletes_data_of_killed_run_but_not_of_concurrent_run(server: AppHarness) -> None:
    for name in ("doctor-1-killed", "doctor-9999999999-running"):
        server.owner.send_spans(build_simple_turn(name).spans, DOCTOR_AGENT)
    run_doctor(**build_client_environment(server.owner))
    (remaining,) = server.owner.get(f"{DOCTOR_AGENT_PATH}/conversations")["conversations"]
    assert remaining["id"] == "doctor-9999999999-running"


def test_stack_options_require_stack() -> None:
    assert run_turnlog("doctor", "--refusals").returncode == 2
