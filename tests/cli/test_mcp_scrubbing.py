"""MCP results omit a secret that is detectable only in another turn."""

import asyncio
import os

import mcp

from tests.services.redaction.test_conversation_secrets import (
    SECRET,
    build_repeating_turn,
    build_revealing_turn,
)
from tests.support.process import TURNLOG, build_client_environment
from tests.support.product import AppHarness


def test_unlabelled_repeat_is_removed_from_turn(server: AppHarness) -> None:
    server.owner.send_spans(build_revealing_turn().spans + (later := build_repeating_turn()).spans)
    environment = {**os.environ, **build_client_environment(server.owner)}

    async def read() -> str:
        launch = mcp.StdioServerParameters(command=TURNLOG, args=["mcp"], env=environment)
        async with mcp.Client(launch) as client:
            arguments = {"conversation_id": "conv", "turn": later.id}
            return str((await client.call_tool("get_turn", arguments)).content)

    text = asyncio.run(read())
    assert (SECRET in text, "You said [redacted]" in text) == (False, True)
