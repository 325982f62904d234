"""Requests approvals from the server. Every outcome other than an approval is a denial."""

import asyncio
import atexit
import math
import os
import random
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal
from urllib.parse import quote

from turnlog.recorder.connection import Connection, TransientError, logger
from turnlog.recorder.span_processor import BatchingSpanProcessor
from turnlog.recorder.threads import run_in_thread
from turnlog.recorder.values import to_json

_REQUEST_TIMEOUT_SECONDS = 3
_LONG_POLL_SECONDS = 20
_RETRY_DELAY_SECONDS = 0.5
_MAX_RETRY_DELAY_SECONDS = 10
_TIMEOUT_REASON = "Nobody decided in time."


@dataclass(frozen=True)
class Decision:
    """The outcome of an approval request. Truthy only if the call is approved."""

    status: Literal["approved", "rejected", "expired", "unavailable"]
    reason: str | None = None
    by_person: bool = field(default=False, compare=False, repr=False)
    """False if no decision was required, or none was made."""

    def __bool__(self) -> bool:
        return self.status == "approved"


@dataclass(frozen=True)
class ApprovalRequest:
    conversation_id: str
    body: dict[str, object]
    timeout: float | None


class _PermanentError(Exception):
    pass


@dataclass(eq=False)
class _PendingRequest:
    """The state of one approval request, until it is decided or withdrawn."""

    approvals: "Approvals"
    cancelled: threading.Event = field(default_factory=threading.Event)
    # Held while the request is sent, so that a withdrawal cannot precede it.
    send_lock: threading.Lock = field(default_factory=threading.Lock)
    approval_id: str | None = None


# This process's requests that may still be pending on the server.
_pending_requests: set[_PendingRequest] = set()


class Approvals:
    def __init__(
        self,
        connection: Connection,
        sender: BatchingSpanProcessor,
        agent_id: str,
        outage_seconds: float,
    ) -> None:
        self._connection, self._sender = connection, sender
        self._agent_id, self._outage_seconds = agent_id, outage_seconds
        self._closed = threading.Event()

    def close(self) -> None:
        self._closed.set()
        with suppress(
            TransientError
        ):  # the remaining withdrawals would time out on the same server
            for pending in _pending_requests.copy():
                if pending.approvals is self:
                    self._withdraw_approval(pending, "The agent shut down.")
        _pending_requests.difference_update(
            pending for pending in _pending_requests.copy() if pending.approvals is self
        )

    def request_decision(self, request: ApprovalRequest | None) -> Decision:
        pending = _PendingRequest(self)
        try:
            return self._resolve_decision(request, pending)
        except BaseException:
            self._cancel_request(pending, "The agent was interrupted.")
            raise

    async def request_decision_async(self, request: ApprovalRequest | None) -> Decision:
        pending = _PendingRequest(self)
        try:
            return await run_in_thread(partial(self._resolve_decision, request, pending))
        except asyncio.CancelledError:
            pending.cancelled.set()
            await run_in_thread(
                partial(self._cancel_request, pending, "The agent's run was cancelled.")
            )
            raise

    def _resolve_decision(
        self, request: ApprovalRequest | None, pending: _PendingRequest
    ) -> Decision:
        try:
            if request is None:
                raise _PermanentError("there is no turn in progress")
            approval = self._poll_approval(request, pending)
        except Exception as error:
            cause = (
                str(error)
                if isinstance(error, TransientError | _PermanentError)
                else type(error).__name__
            )
            if not self._closed.is_set():
                logger.warning("No approval could be obtained (%s); that is a refusal.", cause)
            reason = f"No approval could be obtained: {cause}."
            self._withdraw_in_background(pending, reason)
            return Decision("unavailable", reason)
        if approval is None:
            return Decision("unavailable", _TIMEOUT_REASON)
        _pending_requests.discard(pending)
        status: Any = "unavailable" if approval["status"] == "withdrawn" else approval["status"]
        by_person = status in ("approved", "rejected") and bool(approval.get("decided_at"))
        return Decision(status, approval.get("reason"), by_person)

    def _poll_approval(self, request: ApprovalRequest, pending: _PendingRequest) -> Any:
        """Poll until the approval is no longer pending and return it, or None if `pending` is
        cancelled.
        """
        if not self._connection.key:
            raise _PermanentError("no key is set")
        deadline = time.monotonic() + (math.inf if request.timeout is None else request.timeout)
        self._sender.flush()  # the approver must see the preceding steps
        agent, conversation = (quote(id, "") for id in (self._agent_id, request.conversation_id))
        path = f"/agents/{agent}/conversations/{conversation}/approvals"
        approval = self._create_approval(path, to_json(request.body).encode(), pending, deadline)
        failing_since = None
        while approval and approval["status"] == "pending":
            if pending.cancelled.is_set():
                return None
            poll_seconds = min(_LONG_POLL_SECONDS, deadline - time.monotonic())
            if poll_seconds <= 0 or self._closed.is_set():
                # The withdrawal returns a decision that was made concurrently, and that decision
                # applies.
                return self._cancel_request(pending, _TIMEOUT_REASON)
            try:
                poll_path = f"/approvals/{pending.approval_id}?wait={poll_seconds:.3f}&poll=true"
                approval, delay_seconds = self._send_request("GET", poll_path, poll_seconds)
                failing_since = None
                pending.cancelled.wait(min(delay_seconds, max(0, deadline - time.monotonic())))
            except TransientError:
                # The request is stored, so it survives a server restart.
                failing_since = failing_since or time.monotonic()
                if time.monotonic() - failing_since >= self._outage_seconds:
                    raise
                pending.cancelled.wait(_RETRY_DELAY_SECONDS)
        return approval

    def _create_approval(
        self, path: str, body: bytes, pending: _PendingRequest, deadline: float
    ) -> Any:
        """Create the approval.

        Retry after a gateway error: the call id makes the POST idempotent.
        """
        retry_deadline = min(deadline, time.monotonic() + self._outage_seconds)
        while True:
            try:
                with pending.send_lock:
                    if pending.cancelled.is_set():
                        return None
                    _pending_requests.add(pending)
                    approval, _ = self._send_request("POST", path, 0, body)
                    pending.approval_id = approval["id"]
                    return approval
            except TransientError as error:
                if not error.by_gateway or time.monotonic() >= retry_deadline:
                    raise
            pending.cancelled.wait(_RETRY_DELAY_SECONDS * random.uniform(0.5, 1.5))

    def _cancel_request(self, pending: _PendingRequest, reason: str) -> Any:
        try:
            return self._withdraw_approval(pending, reason)
        except TransientError:
            self._withdraw_in_background(pending, reason)
            return None

    def _withdraw_approval(self, pending: _PendingRequest, reason: str) -> Any:
        """Withdraw the approval and return its final state, or None if none was created."""
        pending.cancelled.set()
        with pending.send_lock:
            approval_id = pending.approval_id
        approval = None
        if approval_id:
            body = to_json({"reason": reason}).encode()
            # A 4xx status or a malformed response would recur on a retry.
            with suppress(_PermanentError, ValueError, LookupError, TypeError):
                approval, _ = self._send_request(
                    "POST", f"/approvals/{approval_id}/withdraw", 0, body
                )
        _pending_requests.discard(pending)
        return approval

    def _withdraw_in_background(self, pending: _PendingRequest, reason: str) -> None:
        """Retry the withdrawal in a thread until the server is reachable."""

        def retry_withdrawal() -> None:
            delay_seconds = _RETRY_DELAY_SECONDS
            while pending in _pending_requests and not self._closed.wait(delay_seconds):
                with suppress(TransientError):
                    self._withdraw_approval(pending, reason)
                delay_seconds = min(2 * delay_seconds, _MAX_RETRY_DELAY_SECONDS)

        if pending.approval_id:
            threading.Thread(target=retry_withdrawal, name="turnlog-withdraw", daemon=True).start()
        else:
            _pending_requests.discard(pending)

    def _send_request(
        self, method: str, path: str, poll_seconds: float, body: bytes | None = None
    ) -> tuple[Any, float]:
        """Send a request, and return the approval and the `Retry-After` seconds.

        Only a host without long polling sets that header.
        """
        headers = {"Content-Type": "application/json"}
        response = self._connection.request(
            method, path, poll_seconds + _REQUEST_TIMEOUT_SECONDS, body, headers
        )
        if response.status not in (200, 201):
            raise (TransientError if response.status >= 500 else _PermanentError)(
                f"HTTP {response.status}"
            )
        return response.json()["approval"], float(response.headers.get("Retry-After", 0))


@atexit.register
def _withdraw_at_exit() -> None:
    for approvals in {pending.approvals for pending in _pending_requests.copy()}:
        approvals.close()


if hasattr(os, "register_at_fork"):
    # A forked child must not withdraw its parent's requests.
    os.register_at_fork(after_in_child=_pending_requests.clear)
