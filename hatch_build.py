"""Builds the dashboard into the package, so that an installed wheel needs no Node."""

import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class DashboardBuildHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return  # `make dashboard` rebuilds the files whenever their source changes
        npm = shutil.which("npm")
        if npm is None:
            raise SystemExit(
                "Installing turnlog from source builds its dashboard, which needs Node 26 and npm"
                " on PATH. Install Node 26, or install a wheel that was built elsewhere."
            )
        for arguments in (["ci", "--include=dev"], ["run", "build"]):
            subprocess.run([npm, *arguments], cwd=Path(self.root, "dashboard"), check=True)
