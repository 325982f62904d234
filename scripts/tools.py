"""Installs each tool in its own virtual environment, because their pinned dependencies conflict."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
BUILD = ROOT / ".build"

_UV = ROOT / ".venv" / "bin" / "uv"
_PACKAGES = {
    "sam": ["aws-sam-cli==1.170.0"],
    "ministack": ["ministack==1.6.4", "aws-sam-translator==1.118.0", "boto3"],
    # Nothing else, so that a package missing from the layer fails to import.
    "runtime": ["awslambdaric==4.2.3"],
}


def get_tool_bin(name: str) -> Path:
    """Return the bin directory of tool `name`.

    Install it on first use, with the functions' Python.
    """
    home, packages = BUILD / "tools" / name, _PACKAGES[name]
    stamp = home / "installed.txt"
    if not stamp.exists() or stamp.read_text().split() != packages:
        print(f"Installing {packages[0]}", file=sys.stderr)
        _run_uv("venv", "--clear", "--no-project", "--python", "3.14", str(home))
        _run_uv("pip", "install", "--python", str(home), *packages)
        if name == "runtime":  # it is timed, and may not write .pyc as it runs
            subprocess.run(
                [home / "bin/python", "-m", "compileall", "-q", home / "lib"], check=True
            )
        stamp.write_text("\n".join(packages))
    return home / "bin"


def _run_uv(*arguments: str) -> None:
    # uv uses any 3.14 on PATH, or downloads one. pyenv exposes one only through PYENV_VERSION.
    environment = os.environ | {"PYENV_VERSION": "3.14"}
    subprocess.run([_UV, "-q", *arguments], env=environment, check=True)
