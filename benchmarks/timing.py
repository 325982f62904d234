"""Timing, and a browser to time pages in."""

import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright


def measure_ms(operation: Callable[[], object]) -> float:
    started_at = time.perf_counter()
    operation()
    return (time.perf_counter() - started_at) * 1000


def measure_median_ms(operation: Callable[[], object], repeats: int = 15) -> float:
    operation()
    return statistics.median(measure_ms(operation) for _ in range(repeats))


@contextmanager
def launch_chromium() -> Iterator[Browser]:
    # Only loopback resolves, so no page can wait on, or report to, anything outside.
    flags = [
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


def measure_first_screen(browser: Browser, url: str, *texts: str) -> tuple[float, float]:
    """From a cold cache: milliseconds until one of `texts` shows, and kilobytes loaded by then."""
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    try:
        page.goto(url, wait_until="commit")
        shown = """texts => {
            const written = document.body?.textContent ?? "";
            return texts.some(text => written.includes(text)) && [
                performance.now(),
                performance.getEntries().reduce((sum, e) => sum + (e.transferSize ?? 0), 0) / 1000,
            ];
        }"""
        return tuple(page.wait_for_function(shown, arg=texts, timeout=120_000).json_value())
    finally:
        page.close()
