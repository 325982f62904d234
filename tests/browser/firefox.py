"""The installed Firefox, driven through WebDriver BiDi."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from playwright.sync_api import Browser, Locator, Page, Playwright

_fill = Locator.fill

KNOWN_FAILURES = {
    "test_debug_link_opens_although_any_request_may_be_throttled": (
        "Firefox shows its own error page for application/problem+json, and so ignores Refresh"
    ),
}

_NO_TELEMETRY_PREFERENCES: dict[str, str | float | bool] = {
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.region.network.url": "",
    "browser.safebrowsing.downloads.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,  # loopback needs no look-up
    "network.trr.mode": 5,
    "toolkit.telemetry.enabled": False,
}


def launch_firefox(playwright: Playwright, downloads: Path) -> Browser:
    path = shutil.which("firefox") or shutil.which("firefox-esr")
    assert path, "TEST_BROWSER=firefox needs firefox or firefox-esr on PATH"
    return playwright.firefox.launch(
        channel="moz-firefox",
        executable_path=path,
        downloads_path=downloads,
        firefox_user_prefs=_NO_TELEMETRY_PREFERENCES,
    )


@contextmanager
def expect_saved_file(page: Page, downloads: Path) -> Iterator[Any]:
    """Replace `page.expect_download`, which receives no event when Firefox saves a blob."""
    for earlier in downloads.iterdir():
        earlier.unlink()
    yield (saving := SimpleNamespace())
    for _ in range(200):
        # An incomplete download is an empty file with a temporary file next to it.
        if (
            len(files := list(downloads.iterdir())) == 1
            and files[0].suffix != ".part"
            and files[0].stat().st_size
        ):
            break
        page.wait_for_timeout(100)
    (file,) = files
    saving.value = SimpleNamespace(
        suggested_filename=file.name, path=lambda: file, save_as=partial(shutil.copy, file)
    )


def fill_input(box: Locator, value: str) -> None:
    """Set `box` to `value`. Over BiDi, `Locator.fill` appends to a number input's value."""
    if box.get_attribute("type") == "number":
        _fill(box, "")
    _fill(box, value)
