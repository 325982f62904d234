"""The shop's sample data."""

import tomllib
from importlib.resources import files
from typing import Any


def load_shop() -> dict[str, Any]:
    return tomllib.loads(files("turnlog.demo").joinpath("shop.toml").read_text("utf-8"))
