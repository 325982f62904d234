"""Reads the dashboard's HTML shell."""

import json
import re


def get_initial_urls(shell_html):
    """Return the relative URLs of the stylesheet and the entry module that `shell_html` loads."""
    config = json.loads(re.search(r'id="config">(.*?)</script>', shell_html)[1])
    return [f"{config['root']}static/{file}" for file in config["files"]]
