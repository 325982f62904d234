"""Runs the manual's shell commands against the demo, and checks its links."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.process import TURNLOG, build_client_environment
from tests.support.product import AppHarness
from turnlog.demo.run import run_demo

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize(
    "page",
    [
        "guides/costs",
        "guides/explanations",
        "guides/export-and-push",
        "guides/scrubbing",
        "reference/api",
        "reference/command-line",
        "reference/roles",
    ],
)
def test_page_commands_succeed(server: AppHarness, tmp_path: Path, page: str) -> None:
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text(), re.DOTALL)
    home = tmp_path / "home"
    home.mkdir()
    environment = build_client_environment(server.owner) | {
        "TURNLOG_URL": server.url.rstrip("/"),
        "PATH": f"{Path(TURNLOG).parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(home),
        "TURN_ID": "turn_1",
    }
    script = 'curl() { command curl --fail-with-body "$@"; }\n' + "".join(blocks)
    with run_demo(server.url, server.owner.key, server.create_client("agent").key):
        result = subprocess.run(
            ["bash", "-ec", script], env=environment, cwd=home, capture_output=True, text=True
        )
    assert (result.returncode, result.stderr, bool(blocks)) == (0, "", True), result.stdout[-500:]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_page_links_resolve(page: Path) -> None:
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [
            re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
        ]


def test_readme_links_to_every_page() -> None:
    targets = re.findall(r"\]\((docs/[^)#]+\.md)", (ROOT / "README.md").read_text())
    assert {ROOT / target for target in targets} == set((ROOT / "docs").rglob("*.md"))
