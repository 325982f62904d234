"""Submits a file's cases as replays, and polls them until they end."""

import json
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from msgspec import Struct
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from turnlog.batching import batch_by_size
from turnlog.cli.client import Client, build_agent_path
from turnlog.cli.replay.case_file import MAX_REQUEST_BYTES, Entry
from turnlog.errors import TurnlogError, Unavailable

_MAX_CASES_PER_REPLAY = 1000
_POLL_SECONDS = (0.03, 1.0)  # initial and maximum interval
_LOG_SECONDS = 10
_RESTART_SECONDS = 60


class ReplayResult(Struct):
    """The result of replaying a file.

    `cases` are in file order and in the API's format, with each case's file location in `place`.
    """

    cases: list[dict[str, Any]]
    summary: list[dict[str, str]]
    addresses: list[str]  # the replays' URLs; `--json` prints this field name
    seconds: float

    def count(self, status: str) -> int:
        return sum(case["status"] == status for case in self.cases)


class ReplayRunner:
    def __init__(self, agent_id: str, entries: Sequence[Entry], options: dict[str, Any]) -> None:
        self._client, self._path = Client(), f"{build_agent_path(agent_id)}/replays"
        self._page_url = f"{self._client.url}{build_agent_path(agent_id)}/replay"
        self._entries, self._options = entries, options
        valid_indexes = (index for index, entry in enumerate(entries) if not entry.error)
        min_case_bytes = MAX_REQUEST_BYTES // _MAX_CASES_PER_REPLAY
        self._batches = list(
            batch_by_size(
                valid_indexes,
                lambda n: max(len(entries[n].case), min_case_bytes),
                MAX_REQUEST_BYTES,
            )
        )

    def fetch_estimates(self) -> list[Any]:
        return [self._post(f"{self._path}/estimate", batch)["estimate"] for batch in self._batches]

    def run(self, *, allow_unguarded_tools: bool) -> ReplayResult:
        started_at = time.monotonic()
        cases: list[dict[str, Any]] = [
            {"place": entry.location, "status": "error", "passed": False, "error": entry.error}
            for entry in self._entries
        ]
        outcome, done_count = (
            ReplayResult(cases, [], [], 0),
            len(cases) - sum(map(len, self._batches)),
        )
        with _show_progress(len(cases)) as update_progress:
            for batch in self._batches:
                started = self._post(self._path, batch, allow_unguarded_tools=allow_unguarded_tools)
                replay_id = started["replay"]["id"]
                outcome.addresses.append(f"{self._page_url}/{replay_id}")
                with self._cancel_on_interrupt(replay_id):
                    for counts in self._poll_counts(replay_id, len(batch)):
                        ended = sum(counts[s] for s in ("passed", "failed", "unchecked", "error"))
                        update_progress(done_count + ended, counts["awaiting_approval"])
                # CI logs and reports must not contain the trace's secrets.
                replay = self._get(replay_id, scrub=True)
                for index, case in zip(batch, replay["cases"], strict=True):
                    cases[index] |= case
                outcome.summary += replay["summary"]
                done_count += len(batch)
        outcome.seconds = time.monotonic() - started_at
        return outcome

    def _post(self, path: str, batch: list[int], **fields: bool) -> Any:
        cases = b",".join(self._entries[index].case for index in batch)
        body = b'{"cases":[%b],%b' % (cases, json.dumps(self._options | fields).encode()[1:])
        return self._client.call("POST", path, content=body)

    def _poll_counts(self, replay_id: str, size: int) -> Iterator[dict[str, int]]:
        delay_seconds, max_delay_seconds = _POLL_SECONDS
        while True:
            replay = self._get(replay_id, start=size)
            yield (counts := replay["counts"])
            if (
                replay["status"] != "running"
                and not counts["running"] + counts["awaiting_approval"]
            ):
                return
            time.sleep(delay_seconds)
            delay_seconds = min(
                delay_seconds * 1.2,
                max_delay_seconds if counts["pending"] else max_delay_seconds / 4,
            )

    # A replay survives a server restart, so polling retries during the outage.
    @retry(
        retry=retry_if_exception_type(Unavailable),
        stop=stop_after_delay(_RESTART_SECONDS),
        wait=wait_fixed(1),
        reraise=True,
    )
    def _get(self, replay_id: str, **query: Any) -> Any:
        return self._client.get(f"/replays/{replay_id}", **query)["replay"]

    @contextmanager
    def _cancel_on_interrupt(self, replay_id: str) -> Iterator[None]:
        """Cancel `replay_id` on SIGINT or SIGTERM, so that the agent incurs no further cost."""
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            yield
        except KeyboardInterrupt:
            with suppress(TurnlogError):
                self._client.call("POST", f"/replays/{replay_id}/cancel")
                print("The replay was cancelled.", file=sys.stderr)
            raise


@contextmanager
def _show_progress(total: int) -> Iterator[Callable[[int, int], None]]:
    """Show a progress bar on a terminal, and otherwise log a line periodically."""
    console, logged_at = Console(stderr=True), time.monotonic()
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn()
    with Progress(
        *columns,
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as progress:
        bar = progress.add_task("Replaying", total=total)

        def update(done: int, paused: int) -> None:
            nonlocal logged_at
            description = f"Replaying ({paused} waiting in the inbox)" if paused else "Replaying"
            progress.update(bar, completed=done, description=description)
            if not console.is_terminal and time.monotonic() - logged_at > _LOG_SECONDS:
                logged_at = time.monotonic()
                print(f"{description}: {done:,} of {total:,}", file=sys.stderr, flush=True)

        yield update
