"""Runs blocking calls from async code."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

T = TypeVar("T")


async def run_in_thread(function: Callable[[], T]) -> T:
    """Run `function` in a new thread. `asyncio.to_thread` would exhaust the agent's executor."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def set_future() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    Thread(target=set_future, name="turnlog-wait", daemon=True).start()
    return await asyncio.wrap_future(future)


def is_event_loop_running() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False
