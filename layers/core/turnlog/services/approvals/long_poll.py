"""Long polling for an approval's decision, which may take up to a day."""

from contextlib import ExitStack
from datetime import datetime
from functools import partial

from anyio.to_thread import run_sync

from turnlog.errors import Unavailable
from turnlog.services.approvals.requests import Approval, build_approval_key, get_approval
from turnlog.services.common import polling
from turnlog.services.common.concurrency_leases import acquire_concurrency_lease
from turnlog.services.common.context import Context
from turnlog.services.conversations.live_stream import MAX_WAIT_SECONDS, wait_until


async def wait_for_decision(
    context: Context, approval_id: str, timeout_seconds: float, *, can_poll: bool
) -> tuple[Approval, int | None]:
    """Wait up to `timeout_seconds` for a decision on `approval_id`.

    Return the approval and a retry delay, which is None unless the client must poll.
    """
    read = partial(get_approval, context, approval_id)
    approval = await run_sync(read)
    if _is_decided(approval):
        return approval, None
    if polling.must_poll(context, client_can_poll=can_poll):
        asked_at = datetime.fromisoformat(approval.created_at).timestamp()
        return approval, polling.get_poll_interval(context, asked_at)
    if not timeout_seconds:
        return approval, None
    with ExitStack() as stack:
        lease = acquire_concurrency_lease(context.deployment, "long poll", MAX_WAIT_SECONDS + 10)
        if await run_sync(stack.enter_context, lease):
            partition, _ = build_approval_key(context, approval_id)
            return await wait_until(context, partition, read, _is_decided, timeout_seconds), None
    raise Unavailable(
        "The approval is still pending, and no function is free to wait for it. "
        "Add poll=true to the request."
    )


def _is_decided(approval: Approval) -> bool:
    return approval.status != "pending"
