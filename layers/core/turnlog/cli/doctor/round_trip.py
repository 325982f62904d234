"""Checks a server by sending test turns, reading them back and deleting them."""

import gzip
import re
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import typer
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

from turnlog.cli.client import Client, build_agent_path, build_conversation_path, build_turn_path
from turnlog.cli.doctor.raw_requests import PROTOBUF_MEDIA_TYPE, send_raw_request
from turnlog.cli.doctor.report import (
    SERVER_LOG_FIX,
    CheckResult,
    DoctorReport,
    build_failure,
    build_ok,
    build_skipped,
    build_warning,
)
from turnlog.errors import NotFound, TurnlogError, Unavailable
from turnlog.ids import DOCTOR_AGENT
from turnlog.traces.otlp.span import write_attributes

_AGENT_PATH = build_agent_path(DOCTOR_AGENT)
_QUESTION, _ANSWER = "Is everything in order?", "Yes: café, 注文 and ✓ arrived whole."
_ID_WITH_RESERVED_CHARACTERS = "a/b%2Fc?d#e"
_NOTICE_SECONDS = 5
_MARGIN_SECONDS = 300
_PROXY_FIX = (
    "Configure any proxy in front of turnlog to forward bodies and headers unchanged. On AWS, the"
    " API's binary media types must be */*."
)
_MODEL_FIXES = {
    r"used up": "Run this again tomorrow, or raise that limit (on AWS, LlmDailyExplanations).",
    r"(?i)marketplace|subscri|use case": (
        "Call the model once in Bedrock's console, as an administrator. That subscribes the"
        " account. Then wait a few minutes."
    ),
    r"Bedrock answered AccessDenied": (
        "Allow bedrock:InvokeModel on this model. A stack's own role has that, so look for a"
        " policy of your organisation that denies it, in any region that the profile uses."
    ),
    r"Bedrock": (
        "Set TURNLOG_LLM_MODEL (on AWS, LlmModel) to an inference profile of this region:"
        " `aws bedrock list-inference-profiles` lists them."
    ),
    r"answered 40[13]": "Correct TURNLOG_LLM_API_KEY (on AWS, the secret in LlmApiKeySecretArn).",
    r"": "Check TURNLOG_LLM_BASE_URL and TURNLOG_LLM_MODEL (on AWS, LlmBaseUrl and LlmModel).",
}


class RoundTrip:
    def __init__(self, client: Client, key: str, wait_seconds: float) -> None:
        self._client, self._key, self._wait_seconds = client, key, wait_seconds
        # The id contains this run's deadline, so a later run can delete the turns of a killed run.
        deadline = int(time.time() + 2 * wait_seconds + _MARGIN_SECONDS)
        self._conversation = f"doctor-{deadline}-{secrets.token_hex(4)}"
        self._turn_id = ""

    def check(self, report: DoctorReport) -> None:
        try:
            if report.run("trace", self._check_trace):
                report.run("gzip", self._check_gzip, f"Send without compression, or: {_PROXY_FIX}")
                report.run("answers", self._check_protobuf_response)
                report.run("ids", self._check_ids)
                report.run("export", self._check_export)
                report.run("model", self._check_model)
                report.run("index", self._check_index)
        finally:
            path = build_conversation_path(self._conversation)
            report.run("clean-up", self._clean_up, f"Once the server works, send DELETE {path}.")

    def _check_trace(self) -> CheckResult:
        self._turn_id = self._send_and_read(lambda body: body, {})
        return build_ok("A turn was sent as protobuf, and read back intact.")

    def _check_gzip(self) -> CheckResult:
        self._send_and_read(gzip.compress, {"Content-Encoding": "gzip"})
        return build_ok("A gzipped turn was read back intact.")

    def _send_and_read(self, encode: Callable[[bytes], bytes], headers: dict[str, str]) -> str:
        trace_id = secrets.token_bytes(15) + b"\xff"  # 0xff is invalid in UTF-8
        headers = {"Content-Type": PROTOBUF_MEDIA_TYPE, "Accept": PROTOBUF_MEDIA_TYPE, **headers}
        body = encode(_build_request(trace_id, self._conversation))
        try:
            self._client.request("POST", "/v1/traces", content=body, headers=headers)
        except TurnlogError as error:
            hint = f" {_PROXY_FIX}" if "OTLP" in str(error) else ""
            raise TurnlogError(f"The trace was refused. {error}{hint}") from error
        try:
            turn = self._client.get(build_turn_path(self._conversation, trace_id.hex()))["turn"]
        except NotFound as error:
            raise TurnlogError("The trace was acknowledged, but cannot be read back.") from error
        # A tenant's guardrails may mask any part of the text as it arrives.
        if turn["assistant_response"] != _ANSWER and "[redacted]" not in turn["assistant_response"]:
            raise TurnlogError(f"The turn came back changed. {_PROXY_FIX}")
        return trace_id.hex()

    def _check_protobuf_response(self) -> CheckResult:
        """Check protobuf responses by exporting a metric, whose rejection always has a response
        body.
        """
        request = metrics.ExportMetricsServiceRequest()
        request.resource_metrics.add().scope_metrics.add().metrics.add().gauge.data_points.add()
        headers = {"Content-Type": PROTOBUF_MEDIA_TYPE, "Authorization": f"Bearer {self._key}"}
        url = f"{self._client.url}/v1/metrics"
        # A body that a gateway does not decode from base64 may not match its `Content-Length`,
        # which fails the read.
        with suppress(DecodeError, Unavailable):
            response = send_raw_request("POST", url, headers, request.SerializeToString())
            if not response.is_success:
                return build_failure(
                    f"/v1/metrics answered {response.status_code}.", SERVER_LOG_FIX
                )
            partial_success = metrics.ExportMetricsServiceResponse.FromString(
                response.content
            ).partial_success
            if partial_success.rejected_data_points == 1:
                return build_ok("A sender with no Accept header can read protobuf answers.")
        return build_warning(
            "A sender with no Accept header cannot read protobuf answers. Its spans are stored,"
            " but it cannot tell why some were refused.",
            f"Give your exporter or Collector the header `Accept: {PROTOBUF_MEDIA_TYPE}`.",
        )

    def _check_ids(self) -> CheckResult:
        turn = {"id": _ID_WITH_RESERVED_CHARACTERS, "user_message": _QUESTION}
        self._client.call(
            "POST", f"{build_agent_path(DOCTOR_AGENT, self._conversation)}/turns", json=turn
        )
        with suppress(TurnlogError):
            path = build_turn_path(self._conversation, _ID_WITH_RESERVED_CHARACTERS)
            if self._client.get(path)["turn"]["id"] == _ID_WITH_RESERVED_CHARACTERS:
                return build_ok("A posted turn opens by an id that contains /, %, ? and #.")
        return build_warning(
            "A turn does not open by an id that contains /, %, ? and #.",
            "Keep those out of your ids, or have the proxy before turnlog leave paths encoded.",
        )

    def _check_export(self) -> CheckResult:
        path = f"{build_agent_path(DOCTOR_AGENT, self._conversation)}/execution-trace/export"
        body = self._client.request("GET", path, params={"format": "otlp"}).content
        with suppress(DecodeError):
            if traces.ExportTraceServiceRequest.FromString(body).resource_spans:
                return build_ok("The conversation was exported as OTLP.")
        return build_failure("The exported file is not OTLP.", _PROXY_FIX)

    def _check_model(self) -> CheckResult:
        path = f"{build_turn_path(self._conversation, self._turn_id)}/explanation"
        self._client.call("POST", path)

        def get_result() -> Any:
            explanation = self._client.get(path)["explanation"]
            return None if explanation["status"] == "pending" else explanation

        if not (explanation := self._wait_until("an explanation", get_result)):
            return build_failure(
                f"No explanation was written within {self._wait_seconds:g} seconds.",
                f"The model may be slow, so try a longer --wait. Or else: {SERVER_LOG_FIX}",
            )
        if error := explanation["error"]:
            fix = next(fix for pattern, fix in _MODEL_FIXES.items() if re.search(pattern, error))
            return build_warning(error, fix) if "used up" in error else build_failure(error, fix)
        if explanation["source"] == "model":
            return build_ok(f"{explanation['model']} explained the turn.")
        return build_skipped("None is set, so the rules explained the turn. Background work runs.")

    def _check_index(self) -> CheckResult:
        def search_turn() -> Any:
            return self._client.get(f"{_AGENT_PATH}/turns", id=self._turn_id, text="arrived")[
                "turns"
            ]

        started_at = time.monotonic()
        if not self._wait_until("the index, which takes up to two minutes on AWS", search_turn):
            return build_failure(
                f"A search did not find the turn within {self._wait_seconds:g} seconds.",
                "Search the server's log for `tried again`. On AWS, look at the IndexerErrors and"
                " IndexerLag alarms. After a large import, try a longer --wait.",
            )
        return build_ok(f"A search found the turn after {time.monotonic() - started_at:.0f} s.")

    def _wait_until[T](self, description: str, read: Callable[[], T]) -> T:
        started_at, delay_seconds, has_notified = time.monotonic(), 0.05, False
        while (
            not (result := read())
            and (elapsed_seconds := time.monotonic() - started_at) < self._wait_seconds
        ):
            if elapsed_seconds > _NOTICE_SECONDS and not has_notified:
                typer.echo(f"{'':8}Waiting for {description}…", err=True)
                has_notified = True
            time.sleep(delay_seconds := min(delay_seconds * 2, 3))
        return result

    def _clean_up(self) -> CheckResult:
        self._delete(self._conversation)
        for conversation in list(
            self._client.iter_items(f"{_AGENT_PATH}/conversations", "conversations")
        ):
            deadline = re.fullmatch(r"doctor-(\d+)-\w+", conversation["id"])
            if deadline and int(deadline[1]) < time.time():
                self._delete(conversation["id"])
        return build_ok("No test turn is left.")

    def _delete(self, conversation_id: str) -> None:
        with suppress(NotFound):
            self._client.request("DELETE", build_conversation_path(conversation_id))


def _build_request(trace_id: bytes, conversation_id: str) -> bytes:
    def build_message(role: str, text: str) -> str:
        return f'[{{"role": "{role}", "parts": [{{"type": "text", "content": "{text}"}}]}}]'

    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.conversation.id": conversation_id,
        "gen_ai.input.messages": build_message("user", _QUESTION),
        "gen_ai.output.messages": build_message("assistant", _ANSWER),
    }
    request, now_ns = traces.ExportTraceServiceRequest(), time.time_ns()
    group = request.resource_spans.add()
    group.resource.attributes.extend(write_attributes({"service.name": DOCTOR_AGENT}))
    group.scope_spans.add().spans.add(
        trace_id=trace_id,
        span_id=secrets.token_bytes(8),
        name="invoke_agent",
        start_time_unix_nano=now_ns - 10**6,
        end_time_unix_nano=now_ns,
        attributes=write_attributes(attributes),
    )
    return request.SerializeToString()
