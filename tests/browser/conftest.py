"""A real browser, with a fresh profile for each test: Chromium, or `TEST_BROWSER=firefox`."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Locator, Page, Playwright, expect, sync_playwright

from tests.browser.dashboard_page import DashboardPage
from tests.browser.firefox import KNOWN_FAILURES, expect_saved_file, fill_input, launch_firefox
from tests.support.product import AppHarness

_BROWSER = os.environ.get("TEST_BROWSER", "chromium")
# The headless shell comes first, because it opens a context without building a browser window.
_EXECUTABLE_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
_NO_TELEMETRY_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]
_TIMEOUT_MS = 20_000

Launch = Callable[[Playwright], Browser]


def _find_executable(playwright: Playwright) -> str | None:
    if on_path := next(filter(None, map(shutil.which, _EXECUTABLE_NAMES)), None):
        return on_path
    bundled = Path(playwright.chromium.executable_path)
    if not bundled.exists():
        with suppress(subprocess.TimeoutExpired):
            install = [sys.executable, "-m", "playwright", "install", "chromium"]
            subprocess.run(install, capture_output=True, timeout=300, check=False)
    return str(bundled) if bundled.exists() else None


# Playwright runs an event loop in this thread, which would break tests that start their own, so the
# fixture is limited to this package.
@pytest.fixture(scope="package")
def browser(launch: Launch) -> Iterator[Browser]:
    expect.set_options(timeout=_TIMEOUT_MS)
    with sync_playwright() as playwright, launch(playwright) as launched:
        yield launched


@pytest.fixture(scope="session")
def downloads(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="session")
def launch(downloads: Path) -> Launch:
    if _BROWSER == "firefox":
        return partial(launch_firefox, downloads=downloads)
    assert _BROWSER == "chromium", "TEST_BROWSER is chromium or firefox"
    with sync_playwright() as playwright:
        path = _find_executable(playwright)
    if path is None:
        abort = pytest.fail if os.environ.get("CI") else pytest.skip
        abort("no Chromium on PATH, and `playwright install chromium` could not get one")
    return lambda playwright: playwright.chromium.launch(
        executable_path=path, args=["--disable-gpu", *_NO_TELEMETRY_FLAGS]
    )


@pytest.fixture
def page(
    browser: Browser,
    downloads: Path,
    request: pytest.FixtureRequest,
    monkeypatch: pytest.MonkeyPatch,
) -> Iterator[Page]:
    """Yield a page, and fail the test on any uncaught error or Content Security Policy
    violation.
    """
    context = browser.new_context(viewport={"width": 1440, "height": 900})
    context.set_default_timeout(_TIMEOUT_MS)
    errors: list[str] = []
    context.on("weberror", lambda error: errors.append(str(error.error)))
    context.on(
        "console",
        lambda message: (
            errors.append(message.text)
            if message.type == "error" and not message.text.startswith("Failed to load resource")
            else None
        ),
    )
    page = context.new_page()
    if _BROWSER == "firefox":
        page.expect_download = partial(expect_saved_file, page, downloads)
        monkeypatch.setattr(Locator, "fill", fill_input)
        if reason := KNOWN_FAILURES.get(request.node.originalname):
            request.applymarker(pytest.mark.xfail(reason=reason))
    yield page
    context.close()
    assert errors == []


@pytest.fixture
def visitor(server: AppHarness, page: Page) -> DashboardPage:
    return DashboardPage(page, server.url, server.owner.key)
